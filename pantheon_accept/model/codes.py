"""Every finding code, with its usual verdict and next step. docs/findings.md is made from this."""

from msgspec import Struct

from pantheon_accept.model.verdicts import Action, Verdict

NOTE, WATCH, FAULT, INCOMPLETE = Verdict.HEALTHY, Verdict.WATCH, Verdict.FAULT, Verdict.INCOMPLETE
NONE, RETEST, CONFIGURE, INSPECT, RESET, REBOOT, REPLACE = Action


class Code(Struct, frozen=True):
    verdict: Verdict
    action: Action
    title: str
    step: str | None = None  # None: the usual step for the action


_RESEAT = "Reseat the card and its riser or cable, check the slot's BIOS settings, and retest."
_COOLING = "Check fans, airflow or coolant, and the heat sink's seating."
_POWER = "Check the node's power supplies, their feeds and the BMC log. The cards are not at fault."
_NVLINK = "Restart the fabric manager and reset the GPUs. If it persists, have the baseboard or bridges inspected."
_QUERY = "Check again. If it persists, read the kernel log and `nvidia-smi -q`."
_CABLE = "Check the cable, both transceivers and the switch port."

# fmt: off
CODES = {
    "driver.absent": Code(FAULT, CONFIGURE, "The GPU driver is not available", "Install or load the driver."),
    "driver.mismatch": Code(FAULT, REBOOT, "Driver and library versions differ",
                            "Reload the driver or reboot. If it persists, reinstall the driver."),
    "driver.unanswered": Code(INCOMPLETE, RETEST, "The driver did not answer", _QUERY),
    "driver.stuck": Code(FAULT, REBOOT, "A query has been stuck in the driver for minutes"),
    "driver.reset_required": Code(FAULT, RESET, "The driver says that a GPU needs a reset"),
    "driver.persistence": Code(NOTE, NONE, "Persistence mode is off",
                               "Start nvidia-persistenced: checks and jobs then start seconds sooner."),
    "cuda.unusable": Code(FAULT, CONFIGURE, "CUDA cannot start",
                          "Check the fabric manager, the nvidia_uvm module and the driver's libraries."),
    "gpu.none": Code(INCOMPLETE, CONFIGURE, "No GPU was found",
                     "If this node should have none, declare it in the site file with gpus = 0."),
    "gpu.lost": Code(FAULT, REBOOT, "A GPU has stopped responding"),
    "gpu.unlisted": Code(FAULT, REBOOT, "A GPU is on the bus, but the driver does not list it"),
    "gpu.memory_held": Code(FAULT, INSPECT, "A card is still in use after its job ended",
                            "End the processes that nvidia-smi shows on it, or reset the card."),
    "gpu.init_failed": Code(FAULT, REBOOT, "The driver could not start a GPU"),
    "gpu.hidden": Code(INCOMPLETE, RETEST, "A GPU is hidden from this process",
                       "Run outside the job or container, or give it every GPU."),
    "gpu.other_driver": Code(INCOMPLETE, CONFIGURE, "A GPU is bound to another driver",
                             "Bind it to the vendor's driver."),
    "gpu.unreadable": Code(INCOMPLETE, RETEST, "A GPU answered with errors", _QUERY),
    "gpu.recovery": Code(FAULT, RESET, "The driver asks for a recovery action"),
    "order.gpus": Code(FAULT, INSPECT, "Fewer GPUs than ordered",
                       "Check that every card is fitted, seated and powered."),
    "order.extra": Code(WATCH, CONFIGURE, "More GPUs than ordered"),
    "order.model": Code(FAULT, REPLACE, "Not the GPU model ordered"),
    "order.host": Code(FAULT, INSPECT, "Fewer CPUs or less memory than ordered",
                       "Look for a disabled socket or DIMM in the BIOS and the BMC log."),
    "order.unlisted": Code(WATCH, CONFIGURE, "The site file does not list this node",
                           "Add it to the nodes of a [[node_types]] entry."),
    "ecc.off": Code(WATCH, CONFIGURE, "ECC is off", "Turn it on (nvidia-smi -e 1) and reset the card."),
    "ecc.uncorrectable": Code(FAULT, RESET, "New uncorrectable ECC errors"),
    "ecc.correctable": Code(WATCH, RETEST, "New correctable ECC errors"),
    "ecc.earlier": Code(WATCH, RESET, "The card has not been reset since uncorrectable ECC errors"),
    "ecc.lifetime": Code(NOTE, NONE, "Uncorrectable ECC errors in the card's past",
                         "Mention them in any ticket for this card."),
    "ecc.sram_threshold": Code(FAULT, REPLACE, "SRAM errors are past the vendor's threshold"),
    "remap.failed": Code(FAULT, REPLACE, "A memory row could not be remapped"),
    "remap.pending": Code(FAULT, RESET, "A row remap is waiting for a reset"),
    "remap.spares": Code(WATCH, INSPECT, "A memory bank is nearly out of spare rows", "Open a ticket for the card."),
    "memory.unrepairable": Code(FAULT, REPLACE, "The card has unrepairable memory"),
    "memory.repair_pending": Code(WATCH, RESET, "A channel or TPC repair is waiting for a reset"),
    "pages.pending": Code(FAULT, RESET, "A page retirement is waiting for a reset"),
    "pages.exhausted": Code(FAULT, REPLACE, "The card cannot retire more pages"),
    "thermal.core": Code(WATCH, INSPECT, "The GPU is at its slowdown temperature", _COOLING),
    "thermal.memory": Code(WATCH, INSPECT, "The GPU's memory is too hot", _COOLING),
    "thermal.software": Code(WATCH, INSPECT, "The driver slowed the GPU to cool it", _COOLING),
    "thermal.hardware": Code(WATCH, INSPECT, "The hardware slowed the GPU to cool it", _COOLING),
    "power.brake": Code(FAULT, INSPECT, "The node's power brake is on", _POWER),
    "power.braked": Code(WATCH, INSPECT, "The node's power brake was on for a time", _POWER),
    "clock.slowdown": Code(WATCH, RETEST, "Hardware slowdown with no stated cause"),
    "pcie.narrow": Code(FAULT, INSPECT, "The PCIe link is too narrow", _RESEAT),
    "pcie.slow": Code(FAULT, INSPECT, "The PCIe link is too slow under load", _RESEAT),
    "pcie.replays": Code(WATCH, INSPECT, "The PCIe link is replaying packets often", _RESEAT),
    "pcie.recoveries": Code(NOTE, NONE, "The PCIe link retrained, as healthy links do"),
    "aer.corrected": Code(WATCH, INSPECT, "Corrected PCIe errors", "If they continue, reseat what is on this link."),
    "aer.nonfatal": Code(WATCH, INSPECT, "Uncorrected PCIe errors", "If they continue, reseat what is on this link."),
    "aer.fatal": Code(FAULT, REBOOT, "A fatal PCIe error", "Reboot, then check the slot and reseat the card."),
    "nvlink.down": Code(FAULT, INSPECT, "NVLinks are down", _NVLINK),
    "nvlink.errors": Code(WATCH, INSPECT, "NVLink errors are growing", _NVLINK),
    "nvlink.discovery": Code(FAULT, REBOOT, "The driver failed to discover NVLinks"),
    "fabric.not_ready": Code(FAULT, CONFIGURE, "The NVLink fabric is not ready",
                             "Start nvidia-fabricmanager and read its log."),
    "xgmi.down": Code(FAULT, INSPECT, "xGMI links are down",
                      "Power-cycle the node, then have its baseboard inspected."),
    "amd.uncorrectable": Code(FAULT, REBOOT, "An uncorrectable hardware error",
                              "Save the records (amd-smi ras --cper), reboot and retest. They name the failed part."),
    "amd.correctable": Code(WATCH, RETEST, "Corrected or deferred hardware errors"),
    "amd.bad_pages": Code(FAULT, REPLACE, "The card has bad memory pages"),
    "amd.reset": Code(FAULT, REBOOT, "The driver reset the GPU",
                      "Save the kernel log, power-cycle the node and retest."),
    "amd.page_fault": Code(NOTE, NONE, "An application touched a bad address"),
    "ib.down": Code(FAULT, INSPECT, "An ordered InfiniBand port is not up", _CABLE),
    "ib.slow": Code(FAULT, INSPECT, "An InfiniBand port is slower than ordered", _CABLE),
    "ib.errors": Code(WATCH, INSPECT, "An InfiniBand port's errors are growing", _CABLE),
    "log.unreadable": Code(INCOMPLETE, CONFIGURE, "The kernel log could not be read",
                           "Run as root, or set kernel.dmesg_restrict=0, or go without it: --skip kernel-log."),
    "log.gap": Code(NOTE, NONE, "Kernel log records were overwritten unread",
                    "Check more often, or raise log_buf_len."),
    "bus.unreadable": Code(INCOMPLETE, CONFIGURE, "The PCI bus could not be listed",
                           "Check paths.sysfs, or go without it: --skip pci-bus."),
    "state.unusable": Code(INCOMPLETE, CONFIGURE, "This node's history could not be kept",
                           "Make paths.state writable. `release --force` sets a damaged file aside."),
    "file.unusable": Code(INCOMPLETE, RETEST, "A file could not be judged", "Capture it again, whole, as plain text."),
    "data.wrong": Code(FAULT, REPLACE, "A workload got wrong data"),
    "data.disagrees": Code(FAULT, REPLACE, "A card's products differ from those of its peers"),
    "rate.low": Code(FAULT, INSPECT, "Under the pass mark twice running",
                     "Check the card's clocks, power limit and cooling. If they are right, ask for a replacement."),
    "rate.unsteady": Code(WATCH, RETEST, "Under the pass mark once, but not on the rerun"),
    "rate.unjudged": Code(INCOMPLETE, CONFIGURE, "The site's pass mark could not be applied",
                          "Install cuBLASLt (the cuda extra has it) or hipBLASLt."),
    "dcgm.memory": Code(FAULT, REPLACE, "DCGM found a memory fault",
                        "Confirm it with NVIDIA's field diagnostic, then ask the vendor to replace the card."),
    "dcgm.reset": Code(FAULT, RESET, "DCGM found a card that needs a reset"),
    "dcgm.link": Code(FAULT, INSPECT, "DCGM found a link or board fault", _RESEAT),
    "dcgm.cooling": Code(WATCH, INSPECT, "DCGM saw throttling or too much heat", _COOLING),
    "dcgm.limit": Code(WATCH, RETEST, "A DCGM target or limit was missed", "Read the message, and run the test again."),
    "dcgm.configuration": Code(WATCH, CONFIGURE, "DCGM objects to a setting", "Change it. No part is at fault."),
    "dcgm.untested": Code(INCOMPLETE, RETEST, "DCGM could not test",
                          "Check DCGM's installation and the fabric manager, look for an Xid, and run it again."),
    "dcgm.skipped": Code(INCOMPLETE, CONFIGURE, "DCGM skipped tests, so the card is untested",
                         "Allow them with -p TEST.is_allowed=true, or use `pantheon-accept run quick`."),
    "bandwidth.host": Code(FAULT, INSPECT, "Copies to or from the host are slow", _RESEAT),
    "bandwidth.gpu": Code(FAULT, INSPECT, "One GPU is slow with every peer", "Have the card's links inspected."),
    "bandwidth.link": Code(FAULT, INSPECT, "A link between GPUs is slow", "Have the bridge or baseboard inspected."),
    "bandwidth.topology": Code(NOTE, NONE, "Copies between groups of GPUs are slower, as their layout implies"),
    "bandwidth.no_peer": Code(FAULT, INSPECT, "Cards on NVLink have no peer access", _NVLINK),
    "bandwidth.mismatch": Code(FAULT, INSPECT, "A copy corrupted its data",
                               "No card is named. Run `pantheon-accept run nvbandwidth --narrow`, and check ACS."),
    "bandwidth.untested": Code(INCOMPLETE, RETEST, "Bandwidth was not measured", "Read its log, then run it again."),
    "collective.wrong": Code(FAULT, INSPECT, "A collective gave wrong values",
                             "No card is named. Rerun it on smaller groups, and check the network libraries."),
    "collective.untested": Code(INCOMPLETE, RETEST, "The collective proves nothing", "Run it again."),
    "host.crash": Code(FAULT, INSPECT, "The host went down during a test",
                       "Read the BMC's log and the test's. It is not run again without --rerun-crashed."),
    "site.outage": Code(INCOMPLETE, RETEST, "Several nodes went down together",
                        "Check power and cooling, then run the tests again. No part is blamed."),
    "run.killed": Code(INCOMPLETE, RETEST, "An earlier run was killed", "Run it again."),
    "workload.incomplete": Code(INCOMPLETE, RETEST, "A workload did not finish", "Read its log, then run it again."),
    "workload.hung": Code(INCOMPLETE, RETEST, "A workload hung", "Read the kernel log, then run it again."),
    "workload.skipped": Code(INCOMPLETE, RETEST, "A card was not tested", "Remove the cause, then run it again."),
    "run.unfinished": Code(INCOMPLETE, RETEST, "The run did not finish", "Run it again."),
    "check.incomplete": Code(FAULT, RETEST, "One check keeps being incomplete"),
    "gate.never_ran": Code(INCOMPLETE, CONFIGURE, "No gate has run on this node",
                           "Run `pantheon-accept install-hooks`."),
    "node.unreachable": Code(INCOMPLETE, RETEST, "The node did not answer", "Run the command on the node itself."),
    "node.untested": Code(INCOMPLETE, RETEST, "The node left no usable result",
                          "Read the campaign's reframe.log and the job's output, then test the node again."),
}

_APPLICATION = "Nothing, unless it follows this card across different users' jobs."
_XID_GROUPS = {
    (13, 31): Code(NOTE, NONE, "An application's kernel faulted", _APPLICATION),
    (43, 45): Code(NOTE, NONE, "An application's channel was stopped", _APPLICATION),
    (11, 25, 32, 69, 80): Code(NOTE, NONE, "An application sent bad commands", _APPLICATION),
    (38, 44, 93, 106, 107, 137, 141, 152, 153): Code(NOTE, NONE, "An informational driver event"),
    (8, 39, 40, 41, 68, 70, 71, 72, 75, 76, 77): Code(WATCH, RETEST, "An engine timed out or faulted"),
    (121,): Code(WATCH, RETEST, "Corrected errors on the C2C link"),
    (157, 160, 161): Code(WATCH, RETEST, "A resource retirement event"),
    (48, 171, 172): Code(FAULT, RESET, "An uncorrectable ECC error"),
    (63,): Code(WATCH, RESET, "A memory row was queued for remapping", "Reset the card when convenient."),
    (64,): Code(FAULT, RESET, "A row remap could not be recorded"),
    (92,): Code(WATCH, RETEST, "A high rate of correctable errors"),
    (94,): Code(WATCH, RETEST, "A memory error, confined to one application"),
    (95, 140): Code(FAULT, RESET, "A memory error that was not confined"),
    (74,): Code(FAULT, RESET, "An NVLink error"),
    (79,): Code(FAULT, REBOOT, "The GPU has fallen off the bus"),
    (119, 120): Code(FAULT, RESET, "The GPU's firmware timed out or failed"),
    (109,): Code(WATCH, RETEST, "A context switch timed out"),
    (46, 62, 110, 136, 143, 155, 156, 158): Code(FAULT, RESET, "The GPU stopped and needs a reset"),
    (54,): Code(FAULT, INSPECT, "Auxiliary power is missing", "Check the card's power cables."),
    (144, 145, 146, 147, 148, 149, 150): Code(FAULT, RESET, "An NVLink 5 error"),
    (154,): Code(FAULT, RESET, "The driver changed its recovery action"),
}
# fmt: on

# After NVIDIA's catalogue, https://docs.nvidia.com/deploy/xid-errors/
XIDS = {number: code for numbers, code in _XID_GROUPS.items() for number in numbers}
OTHER_XID = Code(WATCH, RETEST, "An Xid that is not in our table")
SXID = Code(WATCH, INSPECT, "An NVSwitch error", "Read the fabric manager's log. Open a ticket if it continues.")


def describe(code: str) -> Code | None:
    family, _, number = code.partition(".")
    if family in ("xid", "sxid") and number.isdecimal():
        return SXID if family == "sxid" else XIDS.get(int(number), OTHER_XID)
    return CODES.get(code)
