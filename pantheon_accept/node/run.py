"""A run of workloads on this node, with a passive look before and after each step."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import inf
from pathlib import Path

from msgspec import structs

from pantheon_accept.model.errors import InputError
from pantheon_accept.model.evidence import Gpu
from pantheon_accept.model.findings import Finding, Gap, finding
from pantheon_accept.model.parts import HOST
from pantheon_accept.model.records import NodeReport
from pantheon_accept.model.results import Result
from pantheon_accept.node.check import Checker, Look
from pantheon_accept.node.request import Request, backend_for, check_pass_marks
from pantheon_accept.node.run_directory import new_run_directory
from pantheon_accept.node.run_record import RunRecord
from pantheon_accept.node.selection import select_gpus, why_not_loadable
from pantheon_accept.node.step import StepRunner
from pantheon_accept.verdict.conclude import findings_in
from pantheon_accept.verdict.terms import Outcome, gap
from pantheon_accept.verdict.workloads import is_slow, judge_cuda_start, judge_peers
from pantheon_accept.workloads.build import find_or_build, find_prebuilt
from pantheon_accept.workloads.presets import Step
from pantheon_accept.workloads.runner import Settings, part_of
from pantheon_accept.workloads.toolchain import blas_candidates

Tick = Callable[[], None]


class Run:
    """Creating it refuses what cannot be done. `execute` then always leaves a record."""

    def __init__(self, checker: Checker, request: Request) -> None:
        check_pass_marks(checker.site)
        self._request, self._checker = request, checker
        look = self._checker.look()
        present, paths = look.evidence.gpus, self._checker.paths
        self._backend = backend = request.backend or backend_for(present)

        usable = [gpu for gpu in present if backend in ("cpu", backend_for([gpu]))]
        self._gpus = select_gpus(usable, request.gpus, request.environment)
        self._cpu_alone = backend == "cpu" and not present and self._has_no_gpus_by_design(look)
        if self._cpu_alone:
            self._gpus = [Gpu()]
        # Built before any load. A card with no binary is skipped, and the rest of the node is still judged.
        binaries: dict[str | None, Path] = {}
        self._unbuilt: dict[str | None, str] = {}
        find = find_prebuilt if request.prebuilt_only else find_or_build
        for name in {gpu.architecture for gpu in self._gpus if self._cpu_alone or (gpu.uuid and not gpu.lost)}:
            try:
                binaries[name] = find(backend, "host" if backend == "cpu" else name or "unknown", Path(paths.builds))
            except InputError as error:
                self._unbuilt[name] = str(error)

        directory = new_run_directory(request.out, self._checker.node)
        self.record = RunRecord(self._checker, directory, look.evidence, backend == "cpu" or bool(request.inject))
        self.record.outcomes += self._in_scope(look)
        self.record.outcomes += (gap(gpu, "workloads", "not selected") for gpu in present if gpu not in self._gpus)
        if request.whole_node and backend == "cpu" and not look.evidence.driver.simulated:
            self.record.outcomes.append(finding("workload.skipped", HOST, "the CPU back end tests no card"))
        settings = Settings(
            backend=backend,
            seed=random.getrandbits(32) if request.seed is None else request.seed,
            inject=request.inject,
            blas=blas_candidates(backend, paths.blas),
            silence_seconds=min(checker.site.limits.workload_silence_seconds, request.silence_seconds or inf),
        )
        self._runner = StepRunner(directory, binaries, settings, paths.nvml, checker.driver_seconds)

    def execute(self, progress: Callable[[str], None]) -> NodeReport:
        """`progress` is called often, with the step under way."""
        record, steps = self.record, self._request.steps
        if not self._gpus:
            record.outcomes.append(finding("workload.skipped", HOST, f"the {self._backend} back end can see no GPU"))
            return record.save()
        for number, step in enumerate(steps, 1):
            where = f"{step.name}, step {number} of {len(steps)}"
            try:
                record.unfinished = f"it was killed or is still running in {where}"
                record.save()
                self._run_step(step, partial(progress, where))
            except KeyboardInterrupt:
                record.unfinished = f"it was interrupted in {where}"
                return record.save()
        record.unfinished = None
        return record.save()

    def _run_step(self, step: Step, tick: Tick) -> None:
        results = self._attempt(step, self._gpus, tick)
        self.record.outcomes += judge_peers(results, self._gpus)
        self.record.outcomes += judge_cuda_start(results, self.record.evidence.host.uptime_seconds)
        for preset in step.presets:
            if slow := [result for result in results if result.workload == preset.name and is_slow(result)]:
                self._confirm(slow, structs.replace(step, name=f"{preset.name}-rerun", presets=(preset,)), tick)

    def _confirm(self, slow: list[Result], step: Step, tick: Tick) -> None:
        """A slow result fails a card only if a rerun is slow too. The rerun takes its place."""
        first = {result.part: result for result in slow}
        for result in slow:
            result.status, result.reason = "incomplete", "it was under the pass mark, and the rerun did not finish"
        for rerun in self._attempt(step, [gpu for gpu in self._gpus if part_of(gpu) in first], tick):
            self.record.results.remove(first[rerun.part])
            rerun.slow_first_rate = first[rerun.part].rate
            if is_slow(rerun):
                rerun.status = "failed"

    def _attempt(self, step: Step, gpus: Sequence[Gpu], tick: Tick) -> list[Result]:
        record, start = self.record, len(self.record.results)
        loadable = []
        for gpu in gpus:
            unfit = not self._cpu_alone and why_not_loadable(gpu, record.evidence.gpu(gpu.part))
            if reason := unfit or self._unbuilt.get(gpu.architecture):
                for preset in step.presets:
                    record.add(Result(preset.name, part_of(gpu), "skipped", self._backend, reason))
            else:
                loadable.append(gpu)
        ran = len(record.results)
        if loadable:
            self._runner.run(step, loadable, record.add, tick)
            record.save()
        if not self._cpu_alone:
            look = self._checker.look()
            record.outcomes += self._in_scope(look)
            record.add_counters(record.results[ran:], look.evidence)
        return record.results[start:]

    def _has_no_gpus_by_design(self, look: Look) -> bool:
        order = self._checker.terms.order
        return order.gpus == 0 if order else any(found.code == "gpu.none" for found in findings_in(look.outcomes))

    def _in_scope(self, look: Look) -> Iterator[Outcome]:
        if self._cpu_alone:
            yield Gap("the node", "it has no GPU, so only the CPU back end ran")
            return
        for outcome in look.outcomes:
            # A job may test its own cards. Only "all" asks for the whole node.
            if isinstance(outcome, Finding) and outcome.code == "gpu.hidden" and not self._request.whole_node:
                yield Gap("some of the node's GPUs", "they are hidden from this job or container")
            else:
                yield outcome
