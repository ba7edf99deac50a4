"""One step on all its cards at once, with telemetry."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from pantheon_accept.model.evidence import THROTTLE_NAMES, Gpu, Readings
from pantheon_accept.model.results import Result
from pantheon_accept.node.telemetry import Telemetry, summarise
from pantheon_accept.system.files import write_atomically
from pantheon_accept.system.process import wait_for_output
from pantheon_accept.workloads.presets import Step
from pantheon_accept.workloads.runner import Settings, Workload

TICK_SECONDS = 0.2


class StepRunner:
    def __init__(
        self, directory: Path, binaries: Mapping[str | None, Path], settings: Settings, nvml: str, driver_seconds: float
    ) -> None:
        self._directory, self._binaries, self._settings = directory, binaries, settings
        self._nvml, self._driver_seconds = nvml, driver_seconds
        self._count = 0

    def run(self, step: Step, gpus: Sequence[Gpu], deliver: Callable[[Result], None], tick: Callable[[], None]) -> None:
        """Each result is delivered as it arrives, so that one card's fault need not wait for the others."""
        self._count += 1
        stem = f"{self._count:02}-{step.name}"
        with ExitStack() as stack:
            telemetry = self._start_telemetry(stack, step, gpus, self._directory / f"{stem}-telemetry.csv")
            since = dict.fromkeys((gpu.part for gpu in gpus), time.monotonic())
            results: list[Result] = []

            def measured(result: Result) -> None:
                if telemetry:
                    _add_readings(result, summarise(telemetry.since(result.part.id, since[result.part])))
                    result.telemetry = f"{stem}-telemetry.csv"
                    since[result.part] = time.monotonic()
                results.append(result)
                deliver(result)

            workloads: list[Workload] = []
            for gpu in gpus:
                log = self._directory / (f"{stem}.log" if gpu.index is None else f"{stem}-gpu{gpu.index}.log")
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
        uuids = [gpu.uuid for gpu in gpus if gpu.uuid and gpu.vendor == "nvidia"]
        if not uuids:
            return None
        telemetry = Telemetry(self._nvml, uuids, step.seconds * len(step.presets))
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
