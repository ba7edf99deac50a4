"""What a gate needs before it looks: a site that it can trust, a state directory, and its deadline."""

import os
import re
from pathlib import Path
from typing import Literal

import msgspec

from pantheon_accept.model.errors import SiteError
from pantheon_accept.node.state import State
from pantheon_accept.site.file import Gates, Paths, Site, find_site_file, load_site
from pantheon_accept.system.files import read_attribute
from pantheon_accept.system.trust import why_untrusted

Hook = Literal["prolog", "epilog", "health", "nhc"]
SHARE_OF_CALLERS_TIME = 0.75


def trusted_site(site_file: str | Path | None, node: str) -> Site:
    path = find_site_file(site_file)
    if path and (reason := why_untrusted(path)):
        raise SiteError(f"site file {path} cannot be trusted: {reason}")
    return _with_trusted_paths(load_site(path), node)


def _with_trusted_paths(site: Site, node: str) -> Site:
    paths = site.paths.of_node(node)
    for name in ("nvml", "kernel_log", "sysfs", "proc"):
        chosen = getattr(paths, name)
        if chosen != getattr(Paths(), name) and (reason := why_untrusted(chosen)):
            raise SiteError(f"paths.{name} cannot be trusted: {reason}")
    return site


def fallback_site(fallback: Path | None, node: str) -> Site:
    """The site as it was when the hooks were installed, or else the defaults."""
    try:
        if fallback and not why_untrusted(fallback):
            return _with_trusted_paths(msgspec.json.decode(fallback.read_bytes(), type=Site), node)
    except (OSError, msgspec.DecodeError):
        pass
    return Site()


def trusted_state(paths: Paths, node: str, lock_seconds: float) -> tuple[State, str | None]:
    if reason := why_untrusted(Path(paths.state, node)):
        return State(None, 0), f"the state directory cannot be trusted: {reason}"
    return State(Path(paths.state, node), lock_seconds), None


def gate_seconds(hook: Hook, gates: Gates, callers_seconds: float | None) -> float:
    """Our own limit, shortened if the caller's is near it."""
    if hook in ("prolog", "epilog"):
        text = read_attribute(os.environ.get("SLURM_CONF") or "/etc/slurm/slurm.conf") or ""
        limits = dict(re.findall(r"^ *(\w+timeout) *= *(\d{1,9})", text.lower(), re.MULTILINE))
        callers_seconds = int(limits.get(f"{hook}timeout") or limits.get("prologepilogtimeout") or 0)
    ours = gates.seconds(f"{hook}_deadline")
    return min(ours, SHARE_OF_CALLERS_TIME * callers_seconds) if callers_seconds else ours
