"""One step on all its cards at once, with telemetry."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from pantheon_accept.model.evidence import THROTTLE_NAMES, Gpu, Readings
from pantheon_accept.model.results import Result
from pantheon_accept.node.check import Checker
from pantheon_accept.node.telemetry import Telemetry, summarise
from pantheon_accept.system.files import write_atomically
from pantheon_accept.system.process import wait_for_output
from pantheon_accept.workloads.presets import Step
from pantheon_accept.workloads.runner import Settings, Workload

TICK_SECONDS = 0.2


class StepRunner:
    def __init__(self, checker: Checker, binaries: Mapping[str | None, Path], settings: Settings) -> None:
        self._binaries, self._settings = binaries, settings
        self._paths, self._driver_seconds = checker.paths, checker.driver_seconds

    def run(
        self, step: Step, gpus: Sequence[Gpu], stem: Path, deliver: Callable[[Result], None], tick: Callable[[], None]
    ) -> None:
        """Each result is delivered as it arrives, so that one card's fault need not wait for the others."""
        series = stem.with_name(f"{stem.name}-telemetry.csv")
        with ExitStack() as stack:
            telemetry = self._start_telemetry(stack, step, gpus, series)
            since = dict.fromkeys((gpu.part for gpu in gpus), time.monotonic())
            results: list[Result] = []

            def measured(result: Result) -> None:
                if telemetry:
                    _add_readings(result, summarise(telemetry.since(result.part.id, since[result.part])))
                    result.telemetry = series.name
                    since[result.part] = time.monotonic()
                results.append(result)
                deliver(result)

            workloads: list[Workload] = []
            for gpu in gpus:
                log = Path(f"{stem}.log" if gpu.index is None else f"{stem}-gpu{gpu.index}.log")
                workloads.append(Workload(self._binaries[gpu.architecture], step, gpu, self._settings, log, measured))
                stack.callback(workloads[-1].stop, "the run was interrupted")
            sources: list[Workload | Telemetry] = [*([telemetry] if telemetry else []), *workloads]
            while not all(workload.finished for workload in workloads):
                wait_for_output((source.child for source in sources), TICK_SECONDS)
                for source in sources:
                    source.pump()
                tick()
            if telemetry:
                telemetry.wait_for_every_card(self._driver_seconds)
                for result in results:
                    result.telemetry_trouble = telemetry.trouble.get(result.part.id or "")

    def _start_telemetry(self, stack: ExitStack, step: Step, gpus: Sequence[Gpu], series: Path) -> Telemetry | None:
        cards = [gpu for gpu in gpus if gpu.uuid and gpu.vendor == gpus[0].vendor]
        if not cards:
            return None
        telemetry = Telemetry(self._paths, cards, step.seconds * len(step.presets))
        stack.callback(lambda: write_atomically(series, telemetry.as_csv()))
        stack.enter_context(telemetry.child)
        telemetry.wait_for_every_card(self._driver_seconds)
        return telemetry


def _add_readings(result: Result, readings: Readings | None) -> None:
    result.readings = readings
    if readings is None:
        return
    result.throttle_reasons = [name for bit, name in THROTTLE_NAMES.items() if bit & (readings.clock_events or 0)]
    if readings.loaded and readings.power_w and result.rate and result.unit in ("GB/s", "TFLOPS"):
        result.rate_per_watt = result.rate / readings.power_w
