"""Stand-ins for dcgmi and nvbandwidth, with the real flags, formats and exit statuses.

Usage: vendor_tools.py NODE_DIRECTORY PROGRAM ARGUMENTS... The node's tools.json says how they behave.
"""

import argparse
import json
import os
import signal
import sys
import time
import uuid
from pathlib import Path
from typing import Any

_LEVELS = ("software", "memory pcie", "diagnostic targeted_stress targeted_power nvbandwidth", "memtest pulse_test")


class Machine:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.behaviour: dict[str, Any] = json.loads((directory / "tools.json").read_text())
        self.cards: list[dict[str, Any]] = self.behaviour["cards"]

    def load(self, cards: list[int]) -> None:
        """What loading these cards together does to the host."""
        if any(set(together) <= set(cards) for together in self.behaviour.get("hang", [])):
            (self.directory / "tool-pid").write_text(f"{os.getpid()}\n")
            time.sleep(3600)
        if any(set(together) <= set(cards) for together in self.behaviour.get("crash", [])):
            (self.directory / "proc/sys/kernel/random/boot_id").write_text(f"{uuid.uuid4()}\n")
            os.kill(os.getppid(), signal.SIGKILL)  # the run that started us goes down with its host
            sys.exit(1)

    def peer_gbps(self, one: int, other: int) -> float:
        near = self.cards[one]["socket"] == self.cards[other]["socket"]
        usual = self.behaviour["peer_gbps"][0 if near else 1]
        return float(
            min([usual, *(rate for ends, rate in self.behaviour.get("slow_peers", []) if set(ends) <= {one, other})])
        )


def nvbandwidth(machine: Machine, words: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="nvbandwidth")
    parser.add_argument("-b", type=int)
    parser.add_argument("-t", nargs="+", required=True)
    uuids = [card["uuid"] for card in machine.cards]
    visible = [uuids.index(name) for name in os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(uuids)).split(",")]
    print("nvbandwidth Version: v0.8\n")
    for column, index in enumerate(visible):
        print(f"Device {column}: {machine.cards[index]['name']} (0000{machine.cards[index]['pci'][:-2]})")
    for test in parser.parse_args(words).t:
        peer = test.startswith(("device_to_device", "all_to_one", "one_to_all"))
        if test in machine.behaviour.get("unknown_tests", []):
            print(f"ERROR: Testcase {test} not found!")
            continue
        if peer and len(visible) < 2:
            print("Waived: ")
            continue
        print(f"\nRunning {test}.", flush=True)
        if peer:
            machine.load(visible)
        host = machine.behaviour.get("host_gbps", {})
        rows = [[f"{host.get(str(index), 55.0):.2f}" for index in visible]]
        if test.startswith("device_to_device"):
            rows = [["N/A" if a == b else f"{machine.peer_gbps(a, b):.2f}" for b in visible] for a in visible]
        print("memcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)")
        print("  " + "".join(f"{column:>10}" for column in range(len(visible))))
        for number, row in enumerate(rows):
            print(f"{number:>2}" + "".join(f"{cell:>10}" for cell in row))
        print(f"\nSUM {test} {sum(float(cell) for row in rows for cell in row if cell != 'N/A'):.2f}")
    return 0


def dcgmi(machine: Machine, words: list[str]) -> int:
    # DCGM's ids need not be NVML's.
    indices: list[int] = machine.behaviour.get("dcgm_order", list(range(len(machine.cards))))
    if words == ["discovery", "-l"]:
        if not machine.behaviour.get("host_engine", True):
            print("Error: Unable to connect to host engine. Host engine connection invalid/disconnected.")
            return 235
        print(f"{len(indices)} GPUs found.")
        for id, index in enumerate(indices):
            print(f"| {id:<6} | Name: {machine.cards[index]['name']} |")
            print(f"|        | Device UUID: {machine.cards[index]['uuid']} |")
        return 0

    parser = argparse.ArgumentParser(prog="dcgmi")
    parser.add_argument("command", choices=["diag"])
    parser.add_argument("-j", action="store_true", required=True)
    for flag in ("-r", "-i", "-p"):
        parser.add_argument(flag, required=flag != "-p")
    arguments = parser.parse_args(words)
    ids = [int(id) for id in arguments.i.split(",")]
    if len({machine.cards[indices[id]]["name"] for id in ids}) > 1:
        print("Error: the GPUs are not all of the same model")
        return 233

    def stop(*_: object) -> None:
        (machine.directory / "dcgmi-stopped").touch()
        sys.exit(203)

    signal.signal(signal.SIGTERM, stop)
    names = " ".join(_LEVELS[: int(arguments.r)]).split() if arguments.r.isdecimal() else ["software", arguments.r]
    if names != ["software"]:
        machine.load([indices[id] for id in ids])
    tests = [{"name": name, "results": [_result(machine, name, id, indices[id]) for id in ids]} for name in names]
    categories = [{"category": "Deployment", "tests": tests[:1]}, {"category": "Hardware", "tests": tests[1:]}]
    entities = [{"entity_id": id, "serial_num": machine.cards[indices[id]]["serial"]} for id in ids]
    groups = [{"entity_group": "GPU", "entities": entities}]
    print(json.dumps({"DCGM Diagnostic": {"test_categories": categories}, "entity_groups": groups}, indent=1))
    return int(machine.behaviour.get("dcgm_status", 226 if '"Fail"' in json.dumps(tests) else 0))


def _result(machine: Machine, test: str, id: int, index: int) -> dict[str, Any]:
    warnings = [
        {"error_id": error, "warning": f"Error {error} on GPU {id}."}
        for name, card, error in machine.behaviour.get("dcgm_errors", [])
        if (name, card) == (test, index)
    ]
    status = "Skip" if test in machine.behaviour.get("dcgm_skips", []) else "Fail" if warnings else "Pass"
    return {"entity_group": "GPU", "entity_id": id, "status": status, "warnings": warnings}


if __name__ == "__main__":
    sys.exit({"dcgmi": dcgmi, "nvbandwidth": nvbandwidth}[sys.argv[2]](Machine(Path(sys.argv[1])), sys.argv[3:]))
