"""One run of a prolog, epilog, health program or NHC check: look, hold, then drain."""

import os
import time
from collections.abc import Sequence

from msgspec import Struct

from pantheon_accept.cluster import jobs
from pantheon_accept.cluster.drains import reason_for
from pantheon_accept.cluster.gate_setup import Hook
from pantheon_accept.cluster.service import Enforced, Service
from pantheon_accept.cluster.sweep import cards_to_sweep, run_on_cards
from pantheon_accept.model.codes import FAULT, INCOMPLETE, NOTE
from pantheon_accept.model.errors import InputError
from pantheon_accept.model.evidence import Gpu
from pantheon_accept.model.findings import Finding
from pantheon_accept.model.holds import GateState, Hold, Source, Standing, kind_of
from pantheon_accept.model.records import NodeReport
from pantheon_accept.node.check import Checker, Look
from pantheon_accept.node.selection import why_not_loadable
from pantheon_accept.probes.host import read_boot_id
from pantheon_accept.system import syslog
from pantheon_accept.verdict import holds as rules
from pantheon_accept.verdict.conclude import findings_in

# Shares of the gate's time. What is left after a sweep and the look that follows it is for Slurm.
DRIVER_SHARE, SWEEP_ENDS_AT, DRIVER_SHARE_IN_SWEEP, SLURM_ENDS_AT = 0.5, 0.55, 0.2, 0.95
SHORTEST_SWEEP_SECONDS = 2


class GateResult(Struct):
    report: NodeReport
    standing: Standing
    refusal: str | None  # if the hook is to fail, its reason
    trouble: list[str]  # ours, not the node's
    knows_holds: bool


class Gate:
    def __init__(
        self, hook: Hook, checker: Checker, started: float, seconds: float, trouble: Sequence[str], site_is_stale: bool
    ) -> None:
        self._hook, self._checker, self._gates = hook, checker, checker.site.gates
        self._started, self._seconds = started, seconds
        self._trouble, self._site_is_stale = list(trouble), site_is_stale
        self._service = Service(checker, started + SLURM_ENDS_AT * seconds)
        self._job = jobs.SlurmJob.from_environment(os.environ) if hook in ("prolog", "epilog") else None
        self._releases = checker.state.gates.read().releases

    def run(self, nhc_marks: bool = True) -> GateResult:
        checker, job = self._checker, self._job
        checker.driver_seconds = min(checker.driver_seconds, DRIVER_SHARE * self._seconds)
        with_gpus = job is None or bool(job.gpu_words)
        look = checker.look(with_gpus)
        if checker.real_node_simulated:
            raise InputError("a simulated driver answered on a real node, so nothing was held or released")

        with checker.state.gates.editing() as state:
            self._judge(state, look, with_gpus)
            workload, cards = self._plan_load(state, look)
        if cards and checker.state.directory and checker.state.gates.trouble is None:
            state = self._load(workload, cards) or state

        hold = next(iter(rules.active_holds(state, checker.terms)), None)
        enforced = self._service.enforce(hold, state.drained, self._hook == "nhc", nhc_marks)
        report = checker.report(
            look.evidence, [*(held.described() for held in state.holds), *look.events, *state.present]
        )
        self._conclude(look, report, hold, enforced)
        refused = enforced.standing == "held" and (self._hook in ("prolog", "nhc") or enforced.drain_refused)
        knows_holds = checker.state.directory is not None and checker.state.gates.trouble is None
        return GateResult(
            report, enforced.standing, reason_for(hold) if hold and refused else None, self._trouble, knows_holds
        )

    def _judge(self, state: GateState, look: Look, with_gpus: bool) -> None:
        now, gpus = time.time(), look.evidence.gpus
        jobs.forget_stale_jobs(state, read_boot_id(self._checker.paths), now)
        if self._job and self._hook == "epilog":
            jobs.note_end(state, self._job, gpus, now)
        present = findings_in(look.present)
        if with_gpus:
            present += jobs.memory_still_held(state, gpus, self._gates, now)
            state.present = [found for found in present if found.verdict is not NOTE]
            for swap in rules.note_swaps(state, [gpu.part for gpu in gpus if not gpu.lost], now):
                self._service.log(syslog.WARNING, f"{swap.part}: {swap.remark}")
        state.checked = now

        uptime = look.evidence.host.uptime_seconds
        if self._job is None and uptime is not None and uptime < self._gates.seconds("boot_grace"):
            self._hold(state, look.events, set())  # drivers and links are still coming up
        else:
            self._hold(state, [*look.events, *present], _checked(look, with_gpus))

    def _hold(self, state: GateState, findings: Sequence[Finding], checked: set[Source]) -> None:
        if state.releases != self._releases:  # released while we looked, so what we saw is out of date
            return
        findings = rules.as_judged(findings, self._checker.terms)
        if self._site_is_stale:  # its order may be wrong, so only what needs no order counts
            findings = [found for found in findings if found.verdict is FAULT and kind_of(found.code) != "environment"]
            checked = set()
        rules.update_holds(state, findings, checked, time.time(), self._gates.seconds("clear_after"))

    def _plan_load(self, state: GateState, look: Look) -> tuple[str, list[Gpu]]:
        """A sweep after a job, or a moment's use of one card to see whether CUDA starts again."""
        gpus, now = look.evidence.gpus, time.time()
        if look.evidence.driver.failure or self._time_until(SWEEP_ENDS_AT) < SHORTEST_SWEEP_SECONDS:
            return "", []
        active = rules.active_holds(state, self._checker.terms)
        if self._job is None and any(hold.source == "cuda" and not hold.latched for hold in active):
            free = [gpu for gpu in gpus if not why_not_loadable(gpu, gpu) and not jobs.is_claimed(state, gpu)]
            return "baseline_metrics", free[:1]
        if (
            self._job is None
            or self._hook != "epilog"
            or not self._job.gpu_words
            or any(not hold.capped for hold in active)
        ):
            return "", []
        cards = self._job.cards(gpus, self._gates.slurm_gpu_order)
        if cards is None and self._gates.sweep != "never" and not any(gpu.mig for gpu in gpus):
            self._service.log(
                syslog.WARNING, "no sweep: the job's GPU numbers are ambiguous; set gates.slurm_gpu_order"
            )
        if due := cards_to_sweep(state, self._job, cards or [], self._gates, now):
            state.sweep_started = now
        return "gate", due

    def _load(self, workload: str, cards: Sequence[Gpu]) -> GateState | None:
        checker = self._checker
        checker.driver_seconds = min(checker.driver_seconds, DRIVER_SHARE_IN_SWEEP * self._seconds)
        checker.disregard_the_past()
        try:
            report = run_on_cards(checker, workload, cards, self._started + SWEEP_ENDS_AT * self._seconds)
        except (InputError, OSError) as error:
            self._trouble.append(f"no card was loaded: {error}")
            return None
        if any(result.simulated for result in report.results) and not checker.state.history.read().simulated:
            self._trouble.append("the workload binary is a simulation, so its results count for nothing")
            return None
        self._trouble += {f"a card was not loaded: {r.reason}" for r in report.results if r.status == "skipped"}
        passed = {
            gpu.uuid
            for gpu in cards
            if {result.status for result in report.results if result.part.id == gpu.uuid} == {"passed"}
        }
        checked: set[Source] = {"cuda"} if passed else set()
        if workload == "gate" and len(passed) == len(cards):
            checked.add("sweep")
        # One gate is one doubt, so the looks around the sweep add none.
        findings = [
            found for found in report.findings if found.verdict is not INCOMPLETE or found.code == "workload.hung"
        ]
        with checker.state.gates.editing() as state:
            self._hold(state, findings, checked)
            state.present += (found for found in report.findings if found.verdict not in (NOTE, FAULT))
            if workload == "gate":
                state.swept |= dict.fromkeys(filter(None, passed), time.time())
        return state

    def _conclude(self, look: Look, report: NodeReport, hold: Hold | None, enforced: Enforced) -> None:
        store, job = self._checker.state.gates, self._job
        earlier_trouble = store.trouble
        serious = [found for found in report.findings if found.verdict is not NOTE]
        summary = "; ".join(
            [report.verdict.value, enforced.standing, *(f"{found.code} on {found.part}" for found in serious)]
        )
        with store.editing() as state:
            changed = summary != (state.logged or "HEALTHY; in service")
            state.standing, state.drained, state.logged = enforced.standing, enforced.drained, summary
            if job and self._hook == "prolog" and enforced.standing != "held":
                gpus = look.evidence.gpus
                jobs.note_start(state, job, job.cards(gpus, self._gates.slurm_gpu_order), gpus, time.time())
        if changed:
            alert = "ALERT, not drained: " if enforced.standing in ("capped", "observed") else ""
            severity = syslog.ERROR if hold else syslog.WARNING if serious else syslog.INFO
            self._service.log(severity, f"{alert}{summary}" + (f": {serious[0].evidence}" if serious else ""))
        if trouble := self._checker.state.history.trouble or earlier_trouble or store.trouble:
            self._trouble.append(f"the state directory is unusable: {trouble}")
        for text in self._trouble:
            self._service.log(syslog.ERROR, f"ALERT: {text}")

    def _time_until(self, share: float) -> float:
        return self._started + share * self._seconds - time.monotonic()


def _checked(look: Look, with_gpus: bool) -> set[Source]:
    checked: set[Source] = {"log"}
    if with_gpus:
        checked.add("host")
        no_driver_needed = look.evidence.driver.failure == "absent" and look.evidence.bus == []
        if not look.evidence.driver.failure or no_driver_needed:
            checked.add("driver")
            if not any(gpu.errors or gpu.lost for gpu in look.evidence.gpus):
                checked.add("gpus")
    return checked
