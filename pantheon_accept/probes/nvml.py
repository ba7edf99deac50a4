"""NVML from a safe distance. No NVML call has a timeout, so a child makes them all."""

import os
import sys
import time
from collections.abc import Sequence
from importlib.util import find_spec

import msgspec
from msgspec import Struct

from pantheon_accept.model.evidence import DriverReport, Gpu, Readings
from pantheon_accept.model.parts import fold
from pantheon_accept.system.process import Child

_BOOTSTRAP = (
    "import sys; sys.path += sys.argv[1:3]; from pantheon_accept.probes.nvml_query import main; main(*sys.argv[3:])"
)


class _Message(Struct):
    driver: DriverReport | None = None
    answered: int | None = None
    gpu: Gpu | None = None


def _start(*arguments: str) -> Child:
    def query() -> None:
        from pantheon_accept.probes.nvml_query import main

        main(*arguments)

    binding = find_spec("pynvml")
    assert binding is not None
    assert binding.origin is not None
    ours = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    # Isolated mode: it imports nothing from the working directory or the environment.
    argv = [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, ours, os.path.dirname(binding.origin), *arguments]
    # A copy of a caller that has threads or its own NVML state would not be safe to run in.
    can_fork = len(os.listdir("/proc/self/task")) == 1 and "pynvml" not in sys.modules
    return Child(argv, shortcut=query if can_fork else None)


class Query:
    """A snapshot of every GPU. It runs from creation, so the caller can read other things meanwhile."""

    def __init__(self, library: str, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._child = _start(library)
        self.abandoned_pid: int | None = None

    def result(self) -> DriverReport:
        report = DriverReport()
        answered: set[int] = set()
        last_words = ""
        try:
            for line in self._child.lines_within(self._deadline - time.monotonic()):
                try:
                    message = msgspec.json.decode(line, type=_Message)
                except msgspec.DecodeError:
                    last_words = line
                    continue
                report = message.driver or report
                if message.answered is not None:
                    answered.add(message.answered)
                if message.gpu:
                    report.gpus.append(message.gpu)
                if report.failure or len(answered) == report.attached:
                    break
            else:
                report.failure = "unanswered"
                report.failure_text = self._why_unanswered(report.attached, answered, last_words)
        finally:
            # Without persistence mode a good child also lingers, while the driver shuts the cards down.
            if not self._child.stop() and report.failure == "unanswered":
                self.abandoned_pid = self._child.pid
        report.gpus.sort(key=lambda gpu: gpu.index or 0)
        return report

    def _why_unanswered(self, attached: int | None, answered: set[int], last_words: str) -> str:
        about = f" about GPU {fold(set(range(attached)) - answered)}" if attached else ""
        if self._child.at_end:
            return f"the NVML query ended without an answer{about}: {last_words or 'it printed nothing'}"
        return f"no answer{about} within {self._seconds:g} s"


def watch(library: str, interval_seconds: float, uuids: Sequence[str]) -> Child:
    """A child that prints these cards' readings until it is stopped; `parse_sample` reads its lines."""
    return _start(library, str(interval_seconds), *uuids)


class Sample(Struct):
    uuid: str
    readings: Readings
    error: str | None


def parse_sample(line: str) -> Sample | None:
    try:
        return msgspec.json.decode(line, type=Sample)
    except msgspec.DecodeError:
        return None
