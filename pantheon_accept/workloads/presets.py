"""The workloads and suites that `run` offers."""

from collections.abc import Sequence

from msgspec import Struct, structs

from pantheon_accept.model.errors import InputError
from pantheon_accept.model.results import Limit

MEMORY_FAULTS = ("stuck", "transition", "coupling", "alias", "retention")
INJECTIONS = (*MEMORY_FAULTS, "bitflip")


class Preset(Struct, frozen=True):
    name: str
    family: str
    task: tuple[str, ...]  # the binary's words for it
    limit: Limit | None
    description: str

    def takes(self, injection: str) -> bool:
        return injection == "bitflip" or self.family in ("stream", "cells")


# fmt: off
PRESETS = {preset.name: preset for preset in (
    Preset("baseline_metrics", "idle", ("idle",), None,
           "Idle power, temperatures and clocks, then a check that the card wakes"),
    Preset("memory_read", "stream", ("read",), "memory", "Read memory at full rate, comparing every word"),
    Preset("memory_write", "stream", ("write",), "memory", "Write memory at full rate, reading every sweep back"),
    Preset("memory_pc_pingpong", "stream", ("pingpong",), "memory",
           "Read one half of memory while writing the other, back and forth"),
    Preset("march_test", "cells", ("march",), "memory",
           "The elements of March C- with address-keyed data: stuck, coupled and aliased cells"),
    Preset("memory_retention", "cells", ("retention",), None,
           "Write, wait and check, in both polarities; DRAM refresh keeps running"),
    Preset("mma_virus", "gemm", ("gemm",), "bf16",
           "BF16 GEMM through cuBLASLt or hipBLASLt, exact and then hot, every product checked"),
    Preset("gemm_own", "gemm", ("gemm",), None, "The same on our own matrix-core kernel, which names a faulty SM"),
    Preset("gemm_exact", "gemm", ("gemm", "hot=0"), None, "Only the exact phase of gemm_own"),
)}
# fmt: on


class Step(Struct, frozen=True):
    """What one process does on each card."""

    name: str
    presets: tuple[Preset, ...]
    seconds: float = 30  # for each preset; every preset makes at least one whole pass
    percent: float = 99


def _alone(*names: str) -> tuple[Step, ...]:
    return tuple(Step(name, (PRESETS[name],)) for name in names)


SUITES = {
    "gate": (Step("gate", (PRESETS["march_test"], PRESETS["gemm_exact"]), seconds=0, percent=100),),
    "quick": _alone("baseline_metrics", "memory_read", "march_test", "memory_retention", "gemm_exact", "mma_virus"),
}


def plan_steps(names: Sequence[str], seconds: float | None = None, percent: float | None = None) -> list[Step]:
    steps: list[Step] = []
    for name in (word.strip().lower().replace("-", "_") for words in names for word in words.split(",") if word):
        if name not in SUITES and name not in PRESETS:
            raise InputError(f"there is no workload or suite {name!r}; choose from {', '.join([*SUITES, *PRESETS])}")
        steps += SUITES.get(name) or _alone(name)
    if not steps:
        raise InputError("name a workload or suite; `run --list` shows them")
    changes = {key: value for key, value in (("seconds", seconds), ("percent", percent)) if value is not None}
    return [structs.replace(step, **changes) for step in dict.fromkeys(steps)]


def planned_seconds(steps: Sequence[Step]) -> float:
    return sum(step.seconds * len(step.presets) for step in steps)
