"""A live node: what is wrong with it now, and what has happened since it was last looked at."""

from collections.abc import Mapping, Sequence

from pantheon_accept.model.evidence import Baseline, Evidence
from pantheon_accept.model.findings import Finding, Gap, finding
from pantheon_accept.model.parts import HOST
from pantheon_accept.verdict import inventory, links
from pantheon_accept.verdict.gpu import judge_gpu
from pantheon_accept.verdict.growth import judge_growth
from pantheon_accept.verdict.log import discount_old, judge_log
from pantheon_accept.verdict.terms import Outcomes, Terms


def judge_present(evidence: Evidence, terms: Terms, skipped: Sequence[str] = ()) -> Outcomes:
    yield from inventory.gpu_inventory(evidence, terms.order)
    yield from inventory.host_inventory(evidence.host, terms.order)
    yield from links.infiniband(evidence.ports, terms.order)
    if terms.order and terms.order.gpus == 0:
        yield Gap("GPUs and their kernel log", "the site file declares none")
        return

    cards = {card.link.pci: card for card in evidence.bus or []}
    for gpu in evidence.gpus:
        yield from judge_gpu(gpu, terms, evidence.host.uptime_seconds)
        if gpu.pci in cards and not gpu.lost:
            yield from links.pcie_path(gpu, cards[gpu.pci], terms)
    for name in skipped:
        yield Gap(name, "skipped by name")
    if evidence.bus is None and "pci-bus" not in skipped:
        yield finding("bus.unreadable", HOST, "so GPUs that the driver has lost cannot be counted")
    if evidence.log and evidence.log.error:
        yield finding("log.unreadable", HOST, evidence.log.error)


def judge_events(
    evidence: Evidence, terms: Terms, baselines: Mapping[str, Baseline], present: Sequence[Finding] = ()
) -> list[Finding]:
    """These findings come once: the next look has a new cursor and new baselines."""
    grown = list(judge_growth(evidence, baselines, terms.order))
    if evidence.log is None or (terms.order and terms.order.gpus == 0):
        return grown
    logged = judge_log(evidence.log, evidence.gpus, evidence.bus)
    return grown + (discount_old(logged, [*present, *grown]) if evidence.log.predates_checks else logged)


def baselines_of(evidence: Evidence) -> dict[str, Baseline]:
    return {key: Baseline(evidence.time, counters) for key, counters in evidence.counters().items() if counters}
