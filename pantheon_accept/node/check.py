"""The passive check of this node."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from msgspec import Struct, structs

from pantheon_accept.model.codes import NONE, NOTE
from pantheon_accept.model.errors import InputError
from pantheon_accept.model.evidence import Evidence
from pantheon_accept.model.findings import Finding, finding
from pantheon_accept.model.parts import HOST
from pantheon_accept.model.records import NodeReport, encode, now
from pantheon_accept.node.collect import Collection
from pantheon_accept.node.history import History, read_history
from pantheon_accept.probes.kmsg import read_kmsg
from pantheon_accept.site.catalogue import catalogue
from pantheon_accept.site.file import Site, Skippable
from pantheon_accept.site.hosts import this_node
from pantheon_accept.system.files import locked, write_atomically
from pantheon_accept.verdict.conclude import conclude, findings_in
from pantheon_accept.verdict.inventory import with_silent_gpus_named
from pantheon_accept.verdict.node import judge_events, judge_present
from pantheon_accept.verdict.terms import Outcome, Terms

LOCK_SECONDS = 10


class Look(Struct):
    evidence: Evidence
    outcomes: list[Outcome]


class Checker:
    """Looks at this node, once or many times."""

    def __init__(self, site: Site, skip: Sequence[Skippable] = ()) -> None:
        self.site = site
        self.node = this_node()
        self.paths = site.paths.of_node(self.node)
        self._skip = sorted({*site.skip, *skip})
        self._state = Path(self.paths.state, self.node)
        self._history = History()  # carries a run on when the state directory is unusable

    @cached_property
    def terms(self) -> Terms:
        return Terms(self.site.order_for(self.node), catalogue(), self.site.overrides)

    def collect(self) -> Collection:
        return Collection(self.paths, self._state, self.site.limits.driver_seconds)

    def look(self, acknowledge: bool = False) -> Look:
        collection = self.collect()
        outcomes: list[Outcome] = []
        if self.terms.order is None and self.site.node_types:
            outcomes.append(finding("order.unlisted", HOST, f"{self.node} is in no node type"))
        evidence = collection.finish()

        path = self._state / ("history-simulated.json" if evidence.driver.simulated else "history.json")
        trouble: Exception | None = None
        with ExitStack() as stack:
            try:
                self._load_history(stack, path, acknowledge)
            except (OSError, InputError) as error:
                trouble = error
            look = self._judge(evidence, collection.boot_id, acknowledge)
            try:
                if trouble is None:
                    write_atomically(path, encode(self._history))
            except OSError as error:
                trouble = error
        if trouble and (evidence.gpus or evidence.bus or self._history.gpus):
            outcomes.append(finding("state.unusable", HOST, f"so a new error could pass for an old one: {trouble}"))
        return Look(look.evidence, look.outcomes + outcomes)

    def _load_history(self, stack: ExitStack, path: Path, acknowledge: bool) -> None:
        """The lock is held until `stack` closes. What a disk gone read-only still holds is read without it."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(path.with_suffix(".lock"), LOCK_SECONDS))
        finally:
            try:
                stored = read_history(path)
                self._history = stored if stored != History() else self._history
            except InputError:
                if not acknowledge:
                    raise
                path.replace(path.with_suffix(".damaged"))

    def _judge(self, evidence: Evidence, boot_id: str, acknowledge: bool) -> Look:
        history = self._history
        if acknowledge:
            history.gpus = []
        evidence = with_silent_gpus_named(evidence, history.gpus)
        if "kernel-log" not in self._skip:
            evidence.log = read_kmsg(self.paths.kernel_log, boot_id, history.cursor)
        present = list(judge_present(evidence, self.terms, self._skip))
        new = judge_events(evidence, self.terms, history.baselines, findings_in(present))
        history.update(evidence, new)
        past = [event.recalled() for event in history.events]
        if acknowledge:
            history.events = []
            past = [_acknowledged(found) for found in past]
        return Look(evidence, [*present, *past, *(found for found in new if found.verdict is NOTE)])

    def report(self, evidence: Evidence, outcomes: Iterable[Outcome], simulated: bool = False) -> NodeReport:
        report = conclude(self.node, outcomes, self.terms, simulated or evidence.driver.simulated)
        report.gpus, report.ports, report.host = evidence.gpus, evidence.ports, evidence.host
        report.driver, report.time = evidence.driver.version, now()
        return report


def _acknowledged(found: Finding) -> Finding:
    return structs.replace(found, verdict=NOTE, action=NONE, next_step="Acknowledged; it will not be shown again.")


def check(site: Site, *, skip: Sequence[Skippable] = (), acknowledge: bool = False) -> NodeReport:
    """Checks this node without loading it.

    `acknowledge` forgets past events and cards that are gone, as after a repair. What is still
    wrong is still reported.
    """
    checker = Checker(site, skip)
    look = checker.look(acknowledge)
    return checker.report(look.evidence, look.outcomes)
