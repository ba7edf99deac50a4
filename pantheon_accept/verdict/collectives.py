"""A collective's result describes its whole group, so it never blames one GPU."""

from pantheon_accept.model.codes import CONFIGURE
from pantheon_accept.model.findings import Gap, finding
from pantheon_accept.model.parts import HOST
from pantheon_accept.model.tools import CollectiveRun
from pantheon_accept.verdict.terms import Outcomes


def judge_collective(run: CollectiveRun) -> Outcomes:
    if run.wrong or run.failed_checks:
        sizes = ", ".join(f"{count} elements at {size} bytes" for size, count in run.wrong.items())
        yield finding("collective.wrong", HOST, f"{run.ranks} ranks: {sizes or f'{run.failed_checks} failed checks'}")
    elif run.complaint and "system not yet initialized" in run.complaint:
        step = "Start the fabric manager, then run it again."
        yield finding("collective.untested", HOST, run.complaint, action=CONFIGURE, step=step)
    elif run.bus_gbps is None or run.failed_checks is None or run.complaint:
        why = "the test did not start" if run.bus_gbps is None else "the run did not finish"
        yield finding("collective.untested", HOST, ": ".join(filter(None, (why, run.complaint))))
    elif not run.validated:
        yield finding("collective.untested", HOST, "checking was off, so its 0 OK proves nothing; run it with -c 1")
    if run.bus_gbps is not None:
        yield Gap("the collective's rate", "it depends on the fabric, and has no pass mark")
