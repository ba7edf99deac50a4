"""Our drains: their reasons, the cap on them, and leaving everyone else's alone."""

import re
import time
from collections.abc import Callable

from pantheon_accept.cluster.slurm import NodeState, Slurm
from pantheon_accept.model.holds import Hold, kind_of
from pantheon_accept.model.parts import HOST

PREFIX = "accept:"
NHC_PREFIX = "NHC: "
_OURS = re.compile(rf"(?P<nhc>{NHC_PREFIX})?{PREFIX}(?P<code>[\w.]*)")
# Slurm stamps a reason to the second. After this long, every rival of the same second is visible.
_SETTLE_SECONDS = 1.1


def reason_for(hold: Hold) -> str:
    """`sinfo -R` shows 20 characters, so the code comes first. NHC passes the text through eval."""
    found = hold.finding
    where = "" if found.part == HOST else f" {found.part}"
    end = "fix it, then run pantheon-accept release" if hold.latched else "clears by itself once fixed"
    text = f"{PREFIX}{found.code}{where}: {found.title}"[:150].replace("'", "")
    return " ".join(re.sub(r"[^A-Za-z0-9.,:_-]", " ", f"{text} - {end}").split()).replace(" :", ":")


def our_code(state: NodeState) -> str | None:
    """The finding code, if the node is drained for a reason of ours, directly or through NHC."""
    match = _OURS.match(state.reason or "")
    return match["code"] if match and state.drained else None


def drain(slurm: Slurm, node: str, hold: Hold) -> None:
    state = slurm.node(node)
    replaceable = state.reason is None or state.reason.startswith(PREFIX)
    if replaceable and our_code(state) != hold.finding.code:
        slurm.drain(node, reason_for(hold))


def drain_within_cap(slurm: Slurm, node: str, reason: str | None, cap: Callable[[int], int]) -> bool:
    """False if the cap is reached. `cap` gets the number of nodes that Slurm has. With no reason, only counts.

    Gates that fire together all see room. So each drains, waits, and backs out unless it was among the first.
    """
    states = slurm.nodes()
    own, limit = states.get(node) or slurm.node(node), cap(len(states))
    queue = _capped(states)
    if node in queue:
        return True
    ours = (own.reason or "").startswith(PREFIX)  # from a hold that was not capped, and has ended
    if len(queue) >= limit:
        if ours:
            slurm.undrain(node)
        return False
    if reason is None or (own.reason and not ours):
        return True
    if slurm.seconds_left < 1.5 * _SETTLE_SECONDS:  # there would be no time to back out
        return False
    slurm.drain(node, reason)
    time.sleep(_SETTLE_SECONDS)
    queue = _capped(slurm.nodes())
    if node in queue[limit:]:
        slurm.undrain(node)
        return False
    return True


def _capped(states: dict[str, NodeState]) -> list[str]:
    """In the order that they were drained."""
    ours = [state for state in states.values() if (code := our_code(state)) and kind_of(code) == "environment"]
    return [state.name for state in sorted(ours, key=lambda state: (state.reason_time, state.name))]


def undrain(slurm: Slurm, node: str) -> str:
    """Says what became of the node."""
    state = slurm.node(node)
    if state.reason is None:
        return "it was not drained"
    if state.reason.startswith(PREFIX):
        slurm.undrain(node)
        return "undrained" + (", but Slurm still has it down" if "down" in state.flags else "")
    if our_code(state) is not None:
        return "NHC will resume it on its next run"
    return f"left as it is in Slurm, since this reason is not ours: {state.reason}"
