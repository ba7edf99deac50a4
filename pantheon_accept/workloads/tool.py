"""Runs a vendor's program to a deadline."""

import signal
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pantheon_accept.system.process import Child, Finished, begin_log

# DCGM's engine may take 65 s to stop its load, and goes on loading if dcgmi is simply killed.
STOP_SECONDS = 70


def run_tool(
    argv: Sequence[str], environment: Mapping[str, str], log: Path, seconds: float, tick: Callable[[], None]
) -> Finished:
    """Each piece of output is on the disk before the next is read, so that a host crash leaves the log."""
    begin_log(log, argv, environment)
    deadline = time.monotonic() + seconds
    lines: list[str] = []
    with Child(argv, env=environment, log=log, stop_signal=signal.SIGTERM, stop_seconds=STOP_SECONDS) as child:
        while not child.at_end and time.monotonic() < deadline:
            lines += child.lines_within(0.2)
            tick()
        return Finished(child.wait(5) if child.at_end else None, "\n".join(lines))
