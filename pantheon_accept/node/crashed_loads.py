"""Loads that took this host down, which a run repeats only on request."""

from collections.abc import Iterable, Sequence

from pantheon_accept.model.evidence import Gpu
from pantheon_accept.model.results import Result
from pantheon_accept.node.check import Checker
from pantheon_accept.workloads.presets import Step

NOT_AGAIN = "this load took the host down before, and is not repeated without --rerun-crashed"
_STEPS_WITH_NVBANDWIDTH = ("dcgm_3", "dcgm_4")


def includes_a_crash(checker: Checker, step: Step, gpus: Sequence[Gpu]) -> bool:
    steps = {step.name, *(["nvbandwidth"] if step.name in _STEPS_WITH_NVBANDWIDTH else [])}
    uuids = {gpu.uuid for gpu in gpus}
    return any(crash.step in steps and uuids.issuperset(crash.gpus) for crash in checker.state.history.read().crashes)


def forget_survived(checker: Checker, step: Step, results: Iterable[Result]) -> None:
    survived = {result.part.id for result in results if result.status == "passed"}
    with checker.state.history.editing() as history:
        history.crashes = [
            crash for crash in history.crashes if crash.step != step.name or not survived.issuperset(crash.gpus)
        ]
