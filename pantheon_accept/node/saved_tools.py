"""Saved output of the vendors' test programs, through the parsers and rules of a live run."""

import statistics
from collections.abc import Callable
from pathlib import Path

from pantheon_accept.model.evidence import Gpu
from pantheon_accept.model.findings import Gap, finding
from pantheon_accept.model.parts import HOST, Part
from pantheon_accept.model.results import Result
from pantheon_accept.system.files import read_saved_text
from pantheon_accept.verdict.bandwidth import judge_bandwidth
from pantheon_accept.verdict.collectives import judge_collective
from pantheon_accept.verdict.conclude import findings_in
from pantheon_accept.verdict.dcgm import judge_dcgm, skipped_core_tests
from pantheon_accept.verdict.terms import Outcome, Outcomes, Terms
from pantheon_accept.workloads.dcgm import parse_diag
from pantheon_accept.workloads.nccl_tests import parse_nccl_tests
from pantheon_accept.workloads.nvbandwidth import parse_nvbandwidth

Judged = tuple[list[Outcome], list[Result]]
_MOST_COLUMNS = 128


def judge_file(path: Path, judge_text: Callable[[str, Terms], Judged], terms: Terms) -> Judged:
    try:
        return judge_text(read_saved_text(path), terms)
    except OSError as error:
        return [finding("file.unusable", HOST, f"{path}: {error.strerror}")], []


def dcgm(text: str, terms: Terms) -> Judged:
    run = parse_diag(text)

    def gpu_part(id: int) -> Part:
        return Part("gpu", index=id, serial=run.serials.get(id))

    outcomes: list[Outcome] = [*judge_dcgm(run, gpu_part), *skipped_core_tests(run, gpu_part)]
    # An excerpt can show what is wrong, but not that nothing is.
    if run.cut_off and all(found.code == "dcgm.configuration" for found in findings_in(outcomes)):
        outcomes.append(finding("dcgm.untested", HOST, "the table is cut off"))
    elif run.cut_off:
        outcomes.append(Gap("the rest of DCGM's table", "it is cut off"))
    named = {gpu for test in run.tests for gpu in test.statuses} - {None}
    return [*outcomes, *_short_of_order("dcgm.untested", len(named), terms)], []


def nvbandwidth(text: str, terms: Terms) -> Judged:
    run = parse_nvbandwidth(text)
    columns = statistics.mode([len(matrix[0]) for matrix in run.matrices.values()] or [0])
    devices = (run.devices or [("", None)] * columns)[:_MOST_COLUMNS]
    gpus = [Gpu(index=index, name=name, pci=pci) for index, (name, pci) in enumerate(devices)]
    return [*judge_bandwidth(run, gpus, terms), *_short_of_order("bandwidth.untested", len(gpus), terms)], []


def _short_of_order(code: str, covered: int, terms: Terms) -> Outcomes:
    if terms.order and 0 < covered < terms.order.gpus:
        seen = f"it covers {covered} of the {terms.order.gpus} GPUs ordered"
        yield finding(code, HOST, seen, step="Run it again on every card.")


def nccl_tests(text: str, terms: Terms) -> Judged:
    run = parse_nccl_tests(text)
    outcomes = list(judge_collective(run))
    result = Result(run.name, HOST, "passed", "cuda", rate=run.bus_gbps, unit="GB/s", errors=sum(run.wrong.values()))
    for found in findings_in(outcomes):
        result.status, result.reason = "failed" if found.code == "collective.wrong" else "incomplete", found.title
    return outcomes, [] if run.bus_gbps is None else [result]
