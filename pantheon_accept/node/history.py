"""What a node remembers between checks: the log cursor, counter baselines, its cards, and past events.

An event is seen once, and the kernel's ring may then overwrite it. So a FAULT is remembered until
it is acknowledged or its card is replaced, and a WATCH for a day.
"""

from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

from msgspec import Struct, structs

from pantheon_accept.model.evidence import Baseline, Evidence, LogCursor
from pantheon_accept.model.findings import Finding
from pantheon_accept.model.parts import Part
from pantheon_accept.model.records import Record, read_record
from pantheon_accept.model.verdicts import Verdict
from pantheon_accept.verdict.conclude import merged
from pantheon_accept.verdict.node import baselines_of

WATCH_SECONDS = 24 * 3600


class Event(Struct):
    time: float
    finding: Finding

    def recalled(self) -> Finding:
        found = self.finding
        when = datetime.fromtimestamp(self.time, timezone.utc).strftime("%Y-%m-%d %H:%M UTC")
        after = (
            " After the repair, run `pantheon-accept check --acknowledge`." if found.verdict is Verdict.FAULT else ""
        )
        return structs.replace(found, evidence=f"{found.evidence} (seen {when})", next_step=found.next_step + after)


class History(Record, kw_only=True):
    cursor: LogCursor | None = None
    baselines: dict[str, Baseline] = {}
    gpus: list[Part] = []
    events: list[Event] = []

    def update(self, evidence: Evidence, new: Sequence[Finding]) -> None:
        if evidence.log:
            self.cursor = evidence.log.cursor
        for key, baseline in baselines_of(evidence).items():
            # A counter that could not be read this time keeps its old value, or its growth would be lost.
            earlier = self.baselines[key].counters if key in self.baselines else {}
            self.baselines[key] = Baseline(baseline.time, earlier | baseline.counters)

        present = {gpu.pci: gpu.part for gpu in evidence.gpus if gpu.pci and gpu.uuid}
        uuids = {part.id for part in present.values()}
        self.gpus = [*present.values(), *(old for old in self.gpus if old.pci not in present and old.id not in uuids)]

        def still_holds(event: Event) -> bool:
            part = event.finding.part
            replaced = part.kind == "gpu" and part.id and part.id not in uuids and part.pci in present
            recent = evidence.time - event.time < WATCH_SECONDS
            return not replaced and (recent or event.finding.verdict is Verdict.FAULT)

        events = {(event.finding.code, event.finding.part.key): event for event in self.events if still_holds(event)}
        for found in merged(found for found in new if found.verdict is not Verdict.HEALTHY):
            earlier_event = events.get((found.code, found.part.key))
            if earlier_event is None or earlier_event.finding.verdict is not Verdict.FAULT:
                events[found.code, found.part.key] = Event(evidence.time, found)
        self.events = list(events.values())


def read_history(path: Path) -> History:
    try:
        return read_record(path, History)
    except FileNotFoundError:
        return History()
