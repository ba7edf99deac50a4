"""AMD cards, from sysfs: enough to name them and to run workloads on them."""

import glob
import re

from pantheon_accept.model.evidence import BusGpu, Gpu, Readings
from pantheon_accept.site.catalogue import catalogue
from pantheon_accept.system.files import read_attribute, read_number


def read_amd_gpus(sysfs: str, bus: list[BusGpu]) -> list[Gpu]:
    cards = [card for card in bus if card.vendor == "amd"]
    return [_read_gpu(sysfs, index, card) for index, card in enumerate(cards)]


def _read_gpu(sysfs: str, index: int, card: BusGpu) -> Gpu:
    directory = f"{sysfs}/bus/pci/devices/{card.link.pci}"
    device_id = read_number(f"{directory}/device", 16)
    known = (name for name, model in catalogue().items() if device_id and model.device_id == device_id)
    unique_id = read_number(f"{directory}/unique_id", 16)
    total, used = (read_number(f"{directory}/mem_info_vram_{which}") for which in ("total", "used"))
    return Gpu(
        vendor="amd",
        index=index,
        uuid=f"GPU-{unique_id:016x}" if unique_id else None,  # as ROCR_VISIBLE_DEVICES takes it
        pci=card.link.pci,
        name=next(known, read_attribute(f"{directory}/product_name")),
        serial=read_attribute(f"{directory}/serial_number"),
        vbios=read_attribute(f"{directory}/vbios_version"),
        architecture=_architecture(sysfs, device_id),
        memory_mib=total and total >> 20,
        memory_used_mib=used and used >> 20,
        max_pcie_width=card.link.max_width,
        readings=Readings(pcie_generation=card.link.generation, pcie_width=card.link.width),
    )


def _architecture(sysfs: str, device_id: int | None) -> str | None:
    """The compute driver writes gfx90a as 90010."""
    for path in glob.glob(f"{sysfs}/class/kfd/kfd/topology/nodes/*/properties"):
        properties = dict(re.findall(r"^(\w+) (\d+)$", read_attribute(path) or "", re.MULTILINE))
        version = int(properties.get("gfx_target_version", 0))
        if version and properties.get("device_id") == str(device_id):
            return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
    return None
