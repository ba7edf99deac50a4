"""Gathers the evidence of one look at this node."""

import time
from pathlib import Path

from pantheon_accept.model.evidence import DriverReport, Evidence
from pantheon_accept.model.records import Record
from pantheon_accept.node.store import Store
from pantheon_accept.probes.amd import read_amd_gpus
from pantheon_accept.probes.host import read_boot_id, read_host
from pantheon_accept.probes.infiniband import read_ports
from pantheon_accept.probes.nvml import Query
from pantheon_accept.probes.pci import read_bus
from pantheon_accept.site.file import Paths
from pantheon_accept.system.process import start_seconds

_LOCK_SECONDS = 0.5


class StuckQuery(Record, kw_only=True):
    pid: int = 0
    started: float = 0  # seconds after boot
    boot_id: str | None = None


class Collection:
    """Starts the NVML query at once, unless an earlier one is still stuck in the driver."""

    def __init__(self, paths: Paths, state: Path | None, driver_seconds: float | None) -> None:
        """With no `driver_seconds`, the driver is not asked."""
        self._paths = paths
        self._marker = Store(state and state / "stuck-query.json", StuckQuery, _LOCK_SECONDS)
        self.boot_id = read_boot_id(paths)
        self._driver: DriverReport | Query = DriverReport()
        if driver_seconds is not None:
            self._driver = self._still_stuck() or Query(paths.nvml, driver_seconds)

    def finish(self, with_bus: bool = True) -> Evidence:
        """Everything but the kernel log, which needs the cursor."""
        paths = self._paths
        bus, ports, host = read_bus(paths) if with_bus else None, read_ports(paths.sysfs), read_host(paths)
        driver = self._driver if isinstance(self._driver, DriverReport) else self._wait_for(self._driver)
        evidence = Evidence(time.time(), driver, bus, ports, host, amd_gpus=read_amd_gpus(paths.sysfs, bus or []))
        numa_nodes = {card.link.pci: card.numa_node for card in bus or []}
        for gpu in evidence.gpus:
            gpu.numa_node = numa_nodes.get(gpu.pci or "")
        return evidence

    def _wait_for(self, query: Query) -> DriverReport:
        report = query.result()
        if query.abandoned_pid and (started := start_seconds(query.abandoned_pid)):
            with self._marker.editing() as stuck:
                stuck.pid, stuck.started, stuck.boot_id = query.abandoned_pid, started, self.boot_id
        return report

    def _still_stuck(self) -> DriverReport | None:
        stuck = self._marker.read()
        if stuck.boot_id != self.boot_id or start_seconds(stuck.pid) != stuck.started:
            return None
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - stuck.started
        text = f"an earlier query, process {stuck.pid}, has been stuck for {age:.0f} s, so no other was started"
        return DriverReport(failure="unanswered", failure_text=text, stuck_seconds=age)
