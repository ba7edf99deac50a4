"""The lines that the workload binary prints. kernels/common/event.h writes them."""

import msgspec
from msgspec import Struct

from pantheon_accept.model.results import Backend


class _Event(Struct, tag_field="event", tag=str.lower):
    pass


class Start(_Event):
    backend: Backend
    simulated: bool


class Device(_Event):
    name: str
    uuid: str


class Alive(_Event):
    pass


class Failure(_Event):
    message: str
    code: int | None = None


class Measurement(_Event, tag="result"):
    unit: str
    rate: float
    spread: float
    work: float
    seconds: float
    verified: float
    passes: int
    errors: int
    injected: bool
    first_errors: list[tuple[int, int, int, int | None, int | None]]
    bytes_covered: int | None = None
    engine: str | None = None
    signature: str | None = None
    unchecked_rate: float | None = None


Event = Start | Device | Alive | Failure | Measurement
_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


def parse_event(line: str) -> Event | None:
    """None for anything else that the binary or its libraries print."""
    try:
        return _decoder.decode(line)
    except msgspec.DecodeError:
        return None
