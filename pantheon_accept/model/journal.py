"""What was running, written before it starts, so that a host crash can be traced to it."""

from typing import Literal

from msgspec import Struct

from pantheon_accept.model.records import Record

Ending = Literal["running", "ended", "killed", "unclear", "crash", "site"]


class Journal(Record, kw_only=True):
    node: str
    step: str
    gpus: list[str]  # UUIDs
    cards: str  # their numbers, for people
    pass_name: str | None = None
    clean_passes: list[str] = []  # of this step, before this one
    spans_sockets: bool = False
    directory: str
    boot_id: str
    pid: int
    process_start: float | None
    started: float
    heartbeat: float
    ending: Ending = "running"

    @property
    def what(self) -> str:
        return self.step + (f", pass {self.pass_name}" if self.pass_name else "")


class Crash(Struct):
    """A load that took this host down, and is not repeated unless someone asks."""

    step: str
    gpus: list[str]
    spans_sockets: bool
