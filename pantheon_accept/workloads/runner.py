"""One step of our binary on one card."""

import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from pantheon_accept.model.evidence import Gpu
from pantheon_accept.model.parts import HOST, Part
from pantheon_accept.model.results import Backend, Result, WrongValue
from pantheon_accept.system.process import Child, begin_log, describe_exit
from pantheon_accept.workloads import events
from pantheon_accept.workloads.presets import Preset, Step

# Enough to find a coupling fault that one pass misses a quarter of the time.
PASSES_WITH_A_PLANTED_FAULT = 8
EXIT_SECONDS = 30  # freeing a large card's memory takes a while


class Settings(Struct, frozen=True):
    backend: Backend
    seed: int  # the same on every card, so that their products can be compared
    inject: str | None
    blas: list[str]
    silence_seconds: float


def part_of(gpu: Gpu) -> Part:
    """The CPU back end on a machine with no GPU stands for no card."""
    return gpu.part if gpu.pci or gpu.index is not None else HOST


def command_words(step: Step, settings: Settings) -> list[str]:
    words = [f"seed={settings.seed}", f"seconds={step.seconds}", f"percent={step.percent}"]
    for preset in step.presets:
        words += preset.task
        if preset.limit == "bf16":
            words.append(f"library={':'.join(settings.blas)}")
        if settings.inject and preset.takes(settings.inject):
            words += [f"inject={settings.inject}", f"passes={PASSES_WITH_A_PLANTED_FAULT}"]
    return words


def _visibility(gpu: Gpu) -> dict[str, str]:
    """Only this card. HIP applies its own variable to what ROCr leaves."""
    if gpu.vendor == "amd":
        return {"ROCR_VISIBLE_DEVICES": gpu.uuid or "", "HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0"}
    return {"CUDA_VISIBLE_DEVICES": gpu.uuid or ""}


class Workload:
    """A running process. Call `pump` until `finished`; `deliver` gets one result for each preset."""

    def __init__(
        self, binary: Path, step: Step, gpu: Gpu, settings: Settings, log: Path, deliver: Callable[[Result], None]
    ) -> None:
        self._gpu, self._deliver = gpu, deliver
        self._awaited = list(step.presets)
        self._settings, self._log = settings, log
        self._backend, self._simulated = settings.backend, settings.backend == "cpu"  # until it says otherwise
        self._device_open = self.finished = False
        self._latest: Result | None = None
        self._failure: events.Failure | None = None
        self._last_words = ""
        # Silence catches a hang. This catches a process that talks and never ends.
        allowed = 2 * step.seconds * len(step.presets) + 5 * settings.silence_seconds
        self._deadline = time.monotonic() + allowed
        argv = [str(binary), *command_words(step, settings)]
        environment = _visibility(gpu)
        begin_log(log, argv, environment)
        self.child = Child(argv, env=environment, log=log)

    def pump(self) -> None:
        if self.finished:
            return
        for line in self.child.read_lines():
            self._take(line)
        silence = time.monotonic() - self.child.last_heard
        if self.child.at_end:
            status = self.child.wait(EXIT_SECONDS)
            if self._awaited or status not in (0, 1):
                self.stop(
                    f"it {describe_exit(status)}{' without a result' * bool(self._awaited)}{self._last_words}",
                    status is None,
                )
            self.finished = True
        elif silence > self._settings.silence_seconds:
            self.stop(f"it hung: nothing was heard from it for {silence:.0f} s", hung=True)
        elif time.monotonic() > self._deadline:
            self.stop("it ran far past its duration")

    def stop(self, reason: str, hung: bool = False) -> None:
        """Ends the process. What it has not reported by now is incomplete, for this reason."""
        self.child.stop()
        if not self.finished and not self._awaited and self._latest and self._latest.status == "passed":
            # A card that cannot be closed is not well, whatever it computed.
            self._latest.status, self._latest.reason, self._latest.hung = (
                "incomplete",
                f"after its result, {reason}",
                hung,
            )
        self.finished = True
        while self._awaited:
            result = self._begin_result(self._awaited.pop(0))
            result.hung = hung
            result.reason = self._failure.message if self._failure else reason
            result.failure_code = self._failure.code if self._failure and not self._device_open else None
            self._deliver(result)

    def _take(self, line: str) -> None:
        match events.parse_event(line):
            case events.Start(backend=backend, simulated=simulated):
                self._backend, self._simulated = backend, simulated
            case events.Device(uuid=uuid):
                self._device_open = True
                if uuid and uuid != self._gpu.uuid:
                    self.stop(f"it was given card {uuid} instead")
            case events.Failure() as failure:
                self._failure = failure
            case events.Measurement() as measured if self._awaited:
                self._latest = self._result_of(self._awaited.pop(0), measured)
                self._deliver(self._latest)
            case None:
                self._last_words = f"; its last line: {line[:200]}"

    def _begin_result(self, preset: Preset) -> Result:
        backend, part = self._backend, part_of(self._gpu)
        return Result(preset.name, part, "incomplete", backend, simulated=self._simulated, log=self._log.name)

    def _result_of(self, preset: Preset, measured: events.Measurement) -> Result:
        result = self._begin_result(preset)
        copied = ("work", "verified", "errors", "seconds", "passes", "bytes_covered", "engine", "signature")
        for name in copied:
            setattr(result, name, getattr(measured, name))
        if measured.unit:
            result.rate, result.unit, result.spread = measured.rate, measured.unit, measured.spread
        result.first_errors = [WrongValue(*error) for error in dict.fromkeys(measured.first_errors)]
        result.simulated |= measured.injected
        result.injected = measured.injected and self._settings.inject is not None
        if measured.errors:
            result.status = "failed"
        elif measured.injected:
            result.reason = "it did not find the fault that was planted; march_test finds every kind"
        elif measured.verified != 1 or not measured.passes or (measured.unit and measured.rate <= 0):
            result.reason = f"the device checked {measured.verified:.1%} of the work that it was given"
        else:
            result.status = "passed"
        return result
