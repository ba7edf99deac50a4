"""DCGM's diagnostic, decided by error id. Its statuses and severities mislead."""

import re
from collections.abc import Callable, Collection, Iterator

from pantheon_accept.model.codes import FAULT, INSPECT
from pantheon_accept.model.findings import Finding, Gap, finding
from pantheon_accept.model.parts import HOST, Part
from pantheon_accept.model.tools import DcgmError, DcgmRun, DcgmTest
from pantheon_accept.verdict.terms import Outcomes

# The ids are those of dcgmlib/dcgm_errors.h.
_PEER_COPY = (86, 87, *range(113, 117))
_GROUPS = {
    "dcgm.memory": (7, 8, 52, 58, 79, 80, 95, 111, 118, 132),
    "dcgm.reset": (4, 6, 9, 57, 81, 83, 84, 85, 102, 103, 105, 106, 120, *range(125, 129)),
    "dcgm.link": (3, 13, 14, 15, 16, 17, 30, 31, 45, 46, 70, 71, 88, 98, 99, 100, 104, 107, 109, 119, 121, *_PEER_COPY),
    "dcgm.cooling": (10, 12, 40, 41, 42, 43),
    "dcgm.limit": (5, *range(33, 40), 50, 62, 63, 101, 110, 131),
    "dcgm.configuration": (18, 20, 22, 23, 24, 25, 28, 29, 48, 55, 60, 61, 68, 72, 74, 82, 96, 108, 112, 117,
                           122, 123, 124),
    "dcgm.untested": (19, 21, 26, 27, 32, 44, 47, 49, 51, 53, 54, 56, 59, 64, 65, 66, 67, 73, *range(89, 95), 97, 130),
}  # fmt: skip
_CODES = {id: code for code, ids in _GROUPS.items() for id in ids}
_BY_SEVERITY = {1: "dcgm.limit", 2: "dcgm.reset", 5: "dcgm.configuration", 6: "dcgm.reset"}  # never a return
# The table and JSON before 3.2 give no id, so the message stands in for one.
_WORDINGS = {
    r"memory mismatch|faulty memory|row remapping failed|miscompare|or more retired pages|excess of \d+ retired": 58,
    r"double.bit ecc|pending retired|pending page|were remapped|remappings are pending|uncontained|corrupt inforom": 4,
    r"unsuccessfully (?:written|wrote)": 86,
    r"error using|internal error": 44,
    r"pcie replay|pci link|required bandwidth|allowed latency|nvlink|nvswitch": 30,
    r"thermal violation|power violation|allowed temperature|clocks event|being throttled": 41,
    r"did not reach|only achieved|threshold": 50,
    r"persistence|graphics context|environment variable|denylist|blacklist|permission|ecc.*(?:not|pending)|skip": 29,
}
_HARDWARE_CHECKS = ("page_retirement", "inforom")  # of the deployment ones
# Tests that must run for a card to count as tested. The others are off for many products.
CORE_TESTS = ("memory", "pcie", "diagnostic", "targeted_stress", "targeted_power", "memtest")
REQUIRED_BY_LEVEL = {"1": (), "2": CORE_TESTS[:2], "3": CORE_TESTS[:5], "4": CORE_TESTS}


def _id_of(error: DcgmError) -> int | None:
    by_wording = (id for pattern, id in _WORDINGS.items() if re.search(pattern, error.text, re.IGNORECASE))
    return error.id or next(by_wording, None)


def judge_dcgm(run: DcgmRun, gpu_part: Callable[[int], Part]) -> Outcomes:
    if run.failure:
        yield finding("dcgm.untested", HOST, run.failure)
    for error in run.errors:
        yield _judge_error(error, gpu_part)
    yield from _unexplained_failures(run)
    yield from _stopped_by_settings(run)
    if skipped := [test.name for test in run.tests if set(test.statuses.values()) <= {"skip"}]:
        yield Gap(f"DCGM's {', '.join(skipped)}", "DCGM skipped them")
    if run.tests and all(test.deployment for test in run.tests):
        yield Gap("the hardware, by DCGM", "only its deployment checks ran")


def _code_of(error: DcgmError) -> str:
    return _CODES.get(_id_of(error) or 0) or _BY_SEVERITY.get(error.severity or 0, "dcgm.untested")


def _judge_error(error: DcgmError, gpu_part: Callable[[int], Part]) -> Finding:
    id, code = _id_of(error), _code_of(error)
    seen = f"{error.test}{f', error {error.id}' if error.id else ''}: {error.text}"
    if code in ("dcgm.configuration", "dcgm.untested"):
        return finding(code, HOST, seen)
    if id in _PEER_COPY:
        ends = sorted({str(gpu_part(int(number))) for number in re.findall(r"GPU (\d{1,4})", error.text)})
        return finding(code, Part("link", " to ".join(ends) or None), seen)
    if error.gpu is not None:
        return finding(code, gpu_part(error.gpu), seen)
    unnamed = finding(code, HOST, seen)
    step = "DCGM names no GPU. Run the same test on one GPU at a time."
    return finding(code, HOST, seen, action=INSPECT, step=step) if unnamed.verdict is FAULT else unnamed


def _unexplained_failures(run: DcgmRun) -> Iterator[Finding]:
    """A Fail with no message is no evidence against a GPU."""
    explained = {error.test for error in run.errors}
    deployment_failed = False
    for test in run.tests:
        if "fail" not in test.statuses.values():
            continue
        # After one deployment check fails, old versions show those that never ran as failed too.
        first_setting = test.deployment and not deployment_failed and not test.name.startswith(_HARDWARE_CHECKS)
        deployment_failed |= test.deployment
        if test.name not in explained:
            code = "dcgm.configuration" if first_setting and test.name != "software" else "dcgm.untested"
            yield finding(code, HOST, f"{test.name} failed with no message")


def _stopped_by_settings(run: DcgmRun) -> Iterator[Finding]:
    """A hardware test that failed on a setting blames no card, and has cleared none either."""
    objecting = {error.test for error in run.errors if _code_of(error) == "dcgm.configuration"}
    failed = (test.name for test in run.tests if not test.deployment and "fail" in test.statuses.values())
    if stopped := [name for name in failed if name in objecting]:
        yield finding("dcgm.untested", HOST, f"a setting stopped {', '.join(stopped)}")


def not_run(run: DcgmRun, required: Collection[str], gpu: int | None) -> list[str]:
    """The required tests that gave this GPU no result."""

    def ran(test: DcgmTest) -> bool:
        by_gpu = test.statuses.keys() - {None}
        return test.statuses.get(gpu if by_gpu and gpu is not None else None, "skip") != "skip"

    return [name for name in required if not any(test.name == name and ran(test) for test in run.tests)]


def skipped_core_tests(run: DcgmRun, gpu_part: Callable[[int], Part]) -> Iterator[Finding]:
    """For saved output, where the level that was asked for is not known."""
    asked = [test.name for test in run.tests if test.name in CORE_TESTS] or [
        test.name for test in run.tests if not test.deployment
    ]
    gpus = dict.fromkeys(gpu for test in run.tests for gpu in test.statuses if gpu is not None)
    for gpu in gpus or (None,):
        if missing := not_run(run, asked, gpu):
            yield finding("dcgm.skipped", HOST if gpu is None else gpu_part(gpu), f"it skipped {', '.join(missing)}")
