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
from pantheon_accept.verdict.terms import Outcome, Terms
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
    if run.cut_off and not findings_in(outcomes):  # an excerpt can show what is wrong, but not that nothing is
        outcomes.append(finding("dcgm.untested", HOST, "the table is cut off"))
    elif run.cut_off:
        outcomes.append(Gap("the rest of DCGM's table", "it is cut off"))
    return outcomes, []


def nvbandwidth(text: str, terms: Terms) -> Judged:
    run = parse_nvbandwidth(text)
    columns = statistics.mode([len(matrix[0]) for matrix in run.matrices.values()] or [0])
    devices = (run.devices or [("", None)] * columns)[:_MOST_COLUMNS]
    gpus = [Gpu(index=index, name=name, pci=pci) for index, (name, pci) in enumerate(devices)]
    return list(judge_bandwidth(run, gpus, terms)), []


def nccl_tests(text: str, terms: Terms) -> Judged:
    run = parse_nccl_tests(text)
    outcomes = list(judge_collective(run))
    result = Result(run.name, HOST, "passed", "cuda", rate=run.bus_gbps, unit="GB/s", errors=sum(run.wrong.values()))
    for found in findings_in(outcomes):
        result.status, result.reason = "failed" if found.code == "collective.wrong" else "incomplete", found.title
    return outcomes, [] if run.bus_gbps is None else [result]
