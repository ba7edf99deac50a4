"""Makes Slurm agree with a node's holds, and says so in syslog."""

from contextlib import suppress
from math import floor

from msgspec import Struct

from pantheon_accept.cluster import drains
from pantheon_accept.cluster.slurm import Slurm, SlurmError
from pantheon_accept.model.findings import printable
from pantheon_accept.model.holds import Hold, Standing
from pantheon_accept.node.check import Checker
from pantheon_accept.node.state import HELD
from pantheon_accept.site.hosts import host_list
from pantheon_accept.system import syslog
from pantheon_accept.system.files import read_attribute, write_atomically

FEWEST_CAPPED_DRAINS = 2


class Enforced(Struct):
    standing: Standing
    drained: bool  # Slurm may now have a drain that is ours to lift
    drain_refused: bool = False  # so only the hook's exit status can take the node out


class Service:
    def __init__(self, checker: Checker, deadline: float) -> None:
        self._checker = checker
        self._slurm = Slurm(deadline)

    def log(self, severity: int, text: str) -> None:
        syslog.log_line(self._checker.paths.syslog, severity, printable(f"{self._checker.node}: {text}"))

    def enforce(self, hold: Hold | None, drained: bool, nhc: bool = False, nhc_marks: bool = True) -> Enforced:
        """With no hold and no drain of ours, this makes no Slurm call."""
        if hold is None or self._checker.site.gates.observe_only:
            self.mark(None)
            return Enforced("observed" if hold else "in service", drained and self.lift() is None)
        if not hold.capped:
            self.mark(hold)
            if nhc:
                return Enforced("held", drained)
        try:
            if not hold.capped:
                drains.drain(self._slurm, self._checker.node, hold)
                return Enforced("held", True)
            # NHC drains only after we return, too late to be counted. So its drain is placed for it.
            reason = (drains.NHC_PREFIX if nhc else "") + drains.reason_for(hold) if nhc_marks else None
            held = drains.drain_within_cap(self._slurm, self._checker.node, reason, self._cap)
        except SlurmError as error:
            self.log(syslog.ERROR, f"could not drain for {hold.finding.code}; the next gate tries again: {error}")
            # A failing prolog drains past the cap. NHC needs Slurm to drain, and resumes the node if we pass.
            held = nhc or not hold.capped
            return Enforced("held" if held else "capped", drained or not nhc, held and not error.unreachable)
        self.mark(hold if held else None)
        return Enforced("held" if held else "capped", drained or (held and not nhc))

    def lift(self) -> str | None:
        """What became of the node in Slurm, or None if that is unknown."""
        try:
            outcome = drains.undrain(self._slurm, self._checker.node)
        except SlurmError as error:
            self.log(syslog.ERROR, f"could not undrain; the next gate tries again: {error}")
            return None
        self.log(syslog.INFO, f"no longer held; {outcome}")
        return outcome

    def mark(self, hold: Hold | None) -> None:
        """The hooks read this file when we crash, so that not knowing never frees a held node."""
        directory, reason = self._checker.state.directory, hold and drains.reason_for(hold)
        if directory is None or read_attribute(directory / HELD) == reason:
            return
        with suppress(OSError):  # the same trouble is reported for the state itself
            if reason:
                write_atomically(directory / HELD, f"{reason}\n".encode())
            elif self._checker.state.gates.trouble is None:
                (directory / HELD).unlink()

    def _cap(self, nodes_in_slurm: int) -> int:
        site = self._checker.site
        nodes = sum(len(host_list(kind.nodes)) for kind in site.node_types) or nodes_in_slurm
        return max(floor(nodes * site.gates.cap_percent / 100), FEWEST_CAPPED_DRAINS)
