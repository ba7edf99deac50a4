"""Saved nvidia-smi output. These files are constructed, in the layout of driver 580."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import serious

from pantheon_accept import Site, judge

TEXT = """\
==============NVSMI LOG==============

Driver Version                            : 580.105.08

Attached GPUs                             : 1
GPU 00000000:3B:00.0
    Product Name                          : NVIDIA H100 80GB HBM3
    GPU Recovery Action                   : None
    Clocks Event Reasons
        HW Slowdown                       : Not Active
            HW Thermal Slowdown           : Not Active
    ECC Errors
        Volatile
            DRAM Uncorrectable            : 0
        Aggregate
            DRAM Uncorrectable            : 2
            SRAM Threshold Exceeded       : No
    Remapped Rows
        Pending                           : No
        Remapping Failure Occurred        : No
    Temperature
        GPU Current Temp                  : 41 C
        GPU T.Limit Temp                  : 46 C
        GPU Slowdown T.Limit Temp         : -2 C
"""
LINKS = "".join(f"  Link {link}: 26.562 GB/s\n" for link in range(18))
XML = """\
<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">
<nvidia_smi_log><attached_gpus>1</attached_gpus><gpu id="00000000:3B:00.0">
<clocks_throttle_reasons>
<clocks_throttle_reason_hw_power_brake_slowdown>Not Active</clocks_throttle_reason_hw_power_brake_slowdown>
</clocks_throttle_reasons>
<ecc_errors><volatile><double_bit><total>0</total></double_bit></volatile></ecc_errors>
<temperature><gpu_temp>41 C</gpu_temp></temperature>
</gpu></nvidia_smi_log>
"""


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    path = tmp_path_factory.mktemp("smi") / "smi"

    def judge_text(text):
        path.write_bytes(text.encode(errors="replace"))
        return judge(Site(), nvidia_smi=path)

    return judge_text


def edited(key, value):
    line = next(line for line in TEXT.splitlines() if line.strip().startswith(key))
    return TEXT.replace(line, f"{line.partition(' : ')[0]} : {value}", 1)


@pytest.mark.parametrize(
    ("text", "code", "verdict"),
    [
        (edited("GPU Recovery Action", "Drain and Reset"), "gpu.recovery", "FAULT"),
        (edited("SRAM Threshold", "Yes"), "ecc.sram_threshold", "FAULT"),
        (edited("Remapping Failure", "Yes"), "remap.failed", "FAULT"),
        (edited("DRAM Uncorrectable", "1"), "ecc.uncorrectable", "FAULT"),
        (edited("GPU T.Limit", "-2 C"), "thermal.core", "WATCH"),
        (edited("HW Thermal", "Active").replace("Event", "Throttle"), "thermal.hardware", "WATCH"),
        (edited("Pending", "ERR!"), "gpu.unreadable", "INCOMPLETE"),
        (edited("Pending", "Unknown Error"), "gpu.unreadable", "INCOMPLETE"),
        (edited("Pending", "GPU requires reset"), "gpu.recovery", "FAULT"),
        (edited("Pending", "GPU is lost"), "gpu.lost", "FAULT"),
        (XML.replace("Not Active", "Active"), "power.brake", "FAULT"),
        (XML.replace("<total>0", "<total>3"), "ecc.uncorrectable", "FAULT"),
        ("Unable to determine the device handle for GPU3: 0000:91:00.0: Unknown Error\n" + XML, "gpu.lost", "FAULT"),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", "driver.absent", "FAULT"),
        ("GPU 0: NVIDIA H200 (UUID: GPU-1)\nNVML: Unable to retrieve NVLink information as all links are inActive",
         "nvlink.down", "FAULT"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)  # fmt: skip
def test_values_are_read(judged, text, code, verdict):
    assert {row[:2] for row in serious(judged(text))} == {(code, verdict)}


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "$ nvidia-smi -q\n" + text.replace("\n", "  \n\n") + "$ exit\n",
        lambda text: text.replace("    ", "\t"),
        lambda text: "".join(f"  {line}\n" for line in text.splitlines()),
    ],
)
def test_files_as_people_save_them(judged, change):
    assert judged(change(TEXT)).verdict == judged(change(XML)).verdict == "HEALTHY"
    assert serious(judged(change(edited("Remapping Failure", "Yes")))) == {("remap.failed", "FAULT", 0)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no GPU in it"),
        (XML[:-60], "cut off"),
        (TEXT[: TEXT.index("    Remapped")], "cut off"),
        ("".join(f"GPU {n}: NVIDIA H200 (UUID: GPU-{n})\n" + LINKS for n in (0, 1))[:-90], "1 of 2"),
        (edited("Attached GPUs", "8"), "1 of 8"),
        ("\n".join(line.strip() for line in TEXT.splitlines()), "indentation"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><nvidia_smi_log>&b;</nvidia_smi_log>', "damaged"),
    ],
    ids=lambda value: value[:12],
)
def test_a_part_of_a_file_is_never_healthy(judged, text, cause):
    report = judged(text)
    assert report.verdict == "INCOMPLETE"
    assert cause in report.findings[0].evidence


values = st.sampled_from(["inf", "nan C", "1e999", "9" * 5000, "-", "[N/A]", "x", "1e30"]) | st.text(max_size=8)


@given(st.sampled_from([line.strip()[:12] for line in TEXT.splitlines() if " : " in line]), values)
def test_any_value_gets_a_verdict(judged, key, value):
    assert all(found.evidence.isprintable() for found in judged(edited(key, value)).findings)
