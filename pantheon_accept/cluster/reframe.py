"""Runs our test through ReFrame. Its console and exit status prove nothing, so neither is read."""

import json
import shlex
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec import Struct

from pantheon_accept.cluster.job import NODES_VARIABLE, PENDING_SECONDS, UNPINNED, Job
from pantheon_accept.cluster.slurm import Slurm, SlurmError
from pantheon_accept.model.errors import InputError
from pantheon_accept.site.file import Site
from pantheon_accept.site.hosts import fold_hosts
from pantheon_accept.system.bundled import bundled
from pantheon_accept.system.files import write_atomically
from pantheon_accept.system.process import Child

LOG = "reframe.log"
_SLURM_SECONDS = 60
_SYSTEM = "pantheon-accept"
_LAUNCH = "import sys; from reframe.frontend.cli import main; sys.exit(main())"


class Placement(Struct):
    """Where ReFrame runs the jobs."""

    partitions: list[dict[str, object]]
    pinned_nodes: Sequence[str] = ()
    left_out: dict[str, str] = {}  # nodes that can start no job, and why


def partition(name: str, scheduler: str = "local", **more: object) -> dict[str, object]:
    return {"name": name, "scheduler": scheduler, "launcher": "local", "environs": ["builtin"], **more}


def on_this_machine() -> Placement:
    return Placement([partition("local")])


def through_slurm(site: Site, nodes: Sequence[str]) -> Placement:
    try:
        states = Slurm(time.monotonic() + _SLURM_SECONDS).nodes()
    except SlurmError as error:
        raise InputError(f"Slurm cannot be asked about the nodes: {error}") from None
    left_out = {node: "Slurm has no such node" for node in nodes if node not in states}
    for node in nodes:
        if node in states and (flags := states[node].flags & {"drain", "down", "fail", "future"}):
            left_out[node] = f"Slurm has it as {'+'.join(sorted(flags))}: {states[node].reason}"
    pinned = [node for node in nodes if node not in left_out]
    # ReFrame would cancel a job whose node is merely finishing another.
    options = {"access": site.reframe.access, "max_jobs": len(nodes), "sched_options": {"slurm_job_cancel_reasons": []}}
    return Placement([partition("slurm", site.reframe.scheduler, **options)] if pinned else [], pinned, left_out)


def run_reframe(
    job: Job, site_file: Path | None, placement: Placement, directory: Path, results: Path, tick: Callable[[], None]
) -> None:
    work = directory / "reframe"
    work.mkdir()
    settings = {
        "systems": [{"name": _SYSTEM, "hostnames": [".*"], "partitions": placement.partitions}],
        "logging": [{"handlers": [{"type": "file", "name": str(work / "debug.log"), "level": "debug"}]}],
        "general": [{"topology_prefix": str(work / "topology"), "poll_rate_min": 0.5, "colorize": False}],
    }
    write_atomically(work / "settings.json", json.dumps(settings, indent=1).encode())
    variables = {
        "site": site_file,
        "plan": job.plan_name,
        "duration": job.plan.duration,
        "backend": job.plan.backend,
        "skipped_checks": ",".join(job.skip) or None,
        "results": results,
    }
    argv = [sys.executable, "-u", "-c", _LAUNCH, "--config-file=:settings.json", f"--system={_SYSTEM}", "--prefix=."]
    argv += [
        f"--checkpath={bundled('reframe_tests')}",
        "--tag=acceptance",
        "--report-file=report.json",
        "--performance-report",
        "--run",
    ]
    argv += [f"--setvar={name}={value}" for name, value in variables.items() if value is not None]
    environment = {NODES_VARIABLE: fold_hosts(placement.pinned_nodes) if placement.pinned_nodes else ""}

    deadline = time.monotonic() + PENDING_SECONDS + job.time_limit_seconds
    with ExitStack() as stack:
        # ReFrame's local scheduler splits a script's path like a command line.
        if not placement.pinned_nodes and shlex.quote(str(work)) != str(work):
            argv.append(f"--stage={stack.enter_context(TemporaryDirectory())}")
        # On SIGTERM, ReFrame cancels its jobs.
        child = Child(argv, env=environment, cwd=work, log=directory / LOG, stop_signal=signal.SIGTERM)
        stack.enter_context(child)
        while not child.at_end and time.monotonic() < deadline:
            for _ in child.lines_within(0.5):
                pass
            tick()
        child.wait(5)


class _Case(Struct):
    node: str = UNPINNED
    fail_reason: str | None = None


class _Run(Struct):
    testcases: list[_Case]


class _Report(Struct):
    runs: list[_Run]


def failure_reasons(directory: Path) -> dict[str, str | None]:
    """ReFrame's own words on each node's job."""
    try:
        report = msgspec.json.decode((directory / "reframe" / "report.json").read_bytes(), type=_Report)
    except (OSError, msgspec.DecodeError):
        return {}
    return {case.node: case.fail_reason for run in report.runs for case in run.testcases}
