"""A card's present state, however it was read. A new rule for one card goes in RULES."""

from pantheon_accept.model.evidence import DriverReport, Gpu
from pantheon_accept.model.findings import finding
from pantheon_accept.model.parts import HOST
from pantheon_accept.verdict import amd, links, memory, thermal
from pantheon_accept.verdict.recovery import recovery_action
from pantheon_accept.verdict.terms import Outcomes, Terms, gap

STUCK_SECONDS = 300


def _recovery(gpu: Gpu, terms: Terms) -> Outcomes:
    if gpu.recovery_action is None:
        yield gap(gpu, "recovery action")
    elif gpu.recovery_action:
        name, verdict, action = recovery_action(gpu.recovery_action)
        yield finding("gpu.recovery", gpu.part, f"it asks for: {name}", verdict, action)


def _query_errors(gpu: Gpu, terms: Terms) -> Outcomes:
    if gpu.errors:
        yield finding("gpu.unreadable", gpu.part, "; ".join(f"{signal}: {text}" for signal, text in gpu.errors.items()))


def _persistence(gpu: Gpu, terms: Terms) -> Outcomes:
    if gpu.persistence is False:
        yield finding("driver.persistence", HOST, f"{gpu.part}: off")


def _model(gpu: Gpu, terms: Terms) -> Outcomes:
    ordered = terms.order.gpu_model if terms.order else None
    if ordered and gpu.name and not same_model(gpu.name, ordered):
        yield finding("order.model", gpu.part, f"{gpu.name}; ordered {ordered}")


def same_model(one: str, other: str) -> bool:
    """Whole names, since H200 is inside GH200. Case, spacing and the vendor's name do not matter."""
    first, second = ("".join(name.lower().split()).removeprefix("nvidia") for name in (one, other))
    return first == second


READING_RULES = (thermal.temperatures, thermal.clock_events, links.pcie)
_FOR_ALL = (_query_errors, _model, *READING_RULES)
RULES = {
    "nvidia": (_recovery, _persistence, memory.ecc, memory.row_remapping, memory.repairs, links.nvlink, *_FOR_ALL),
    "amd": (amd.ras, amd.bad_pages, amd.xgmi, *_FOR_ALL),
}


def judge_gpu(gpu: Gpu, terms: Terms, uptime_seconds: float | None = None) -> Outcomes:
    if gpu.lost:
        yield finding("gpu.lost", gpu.part, gpu.lost)
        return
    for rule in RULES[gpu.vendor]:
        yield from rule(gpu, terms)
    if gpu.vendor == "nvidia":
        yield from links.fabric(gpu, uptime_seconds)


def judge_driver(driver: DriverReport) -> Outcomes:
    if driver.stuck_seconds >= STUCK_SECONDS:
        yield finding("driver.stuck", HOST, driver.failure_text)
    elif driver.failure:
        yield finding(f"driver.{driver.failure}", HOST, driver.failure_text)
