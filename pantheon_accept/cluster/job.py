"""The job that tests one node: its command, its time limit, and whether its record passes."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from pantheon_accept.model.errors import InputError
from pantheon_accept.model.records import NodeReport
from pantheon_accept.node.request import check_pass_marks
from pantheon_accept.site.file import Plan, Site
from pantheon_accept.verdict.conclude import passes
from pantheon_accept.workloads.presets import Step, longest_seconds, plan_steps

NODES_VARIABLE = "PANTHEON_ACCEPT_NODES"
UNPINNED = "(any)"  # how ReFrame shows the node of a job that is not pinned
PENDING_SECONDS = 3600
_BUILD_AND_CHECK_SECONDS = 900


class Job(Struct, frozen=True):
    plan_name: str
    plan: Plan
    skip: Sequence[str]

    @classmethod
    def of(
        cls,
        site: Site,
        plan_name: str,
        workloads: Sequence[str] = (),
        duration: str | None = None,
        backend: str | None = None,
        skip: Sequence[str] = (),
        optional: Sequence[str] = (),
    ) -> "Job":
        """A plan, with any of its values replaced."""
        check_pass_marks(site)
        values = structs.asdict(site.plan(plan_name))
        if workloads or optional:
            values |= {"workloads": list(workloads), "optional": list(optional)}
        values |= {key: value for key, value in (("duration", duration), ("backend", backend)) if value}
        try:
            return cls(plan_name, msgspec.convert(values, Plan), skip)
        except msgspec.ValidationError as error:
            raise InputError(str(error)) from None

    @property
    def steps(self) -> list[Step]:
        return plan_steps(self.plan.workloads, self.plan.seconds_each, self.plan.mem, self.plan.optional)

    @property
    def time_limit_seconds(self) -> int:
        return round(longest_seconds(self.steps)) + _BUILD_AND_CHECK_SECONDS

    def arguments(self, site_file: Path | None, out: Path) -> list[str]:
        plan = self.plan
        options = {"site": site_file, "out": out, "duration": plan.duration, "mem": plan.mem, "backend": plan.backend}
        given = [f"--{name}={value}" for name, value in options.items() if value is not None]
        given += [*(f"--skip={name}" for name in self.skip), *(f"--optional={name}" for name in plan.optional)]
        return ["run", "--gpu=all", "--json", *given, *plan.workloads]


def refusal(report: NodeReport, node: str | None, watch_passes: bool) -> str | None:
    """Why this record does not pass `node`, or None if it does."""
    if node and report.node != node:
        return f"the job for {node} ran on {report.node}"
    if passes(report, watch_passes):
        return None
    reasons = [f"{found.part}: {found.title}" for found in report.serious]
    return f"{report.node} is {report.verdict.value}: {'; '.join(reasons) or 'nothing was tested'}"
