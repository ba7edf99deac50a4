"""Real captures get the reading that their SOURCES.md gives."""

import pytest

from pantheon_accept import Site, judge, load_site


def blamed(report):
    """{(address, action)} of the findings that decide the verdict."""
    deciding = [found for found in report.findings if found.verdict is report.verdict and report.verdict != "HEALTHY"]
    return {(found.part.pci or found.part.index or found.part.kind, found.action.value) for found in deciding}


def at(action, *addresses):
    return {(address, action) for address in addresses}


@pytest.mark.parametrize(
    ("name", "verdict", "parts"),
    [
        ("xid48-63-94.dmesg-iso.log", "FAULT", at("reset", "0000:19:00.0")),
        ("xid13-43-flood.dmesg-decode.log", "HEALTHY", set()),
        ("xid13-109.dmesg-T.log", "WATCH", at("retest", "0000:cb:00.0")),
        ("xid119-gsp.dmesg-T.log", "FAULT", at("reset", "0000:9b:00.0")),
        ("xid79-sxid20034.dmesg.log", "FAULT", at("reboot", "0000:91:00.0")),
        ("fallen-off-bus-no-xid.dmesg.log", "FAULT", at("reboot", "0000:b3:00.0")),
        ("xid149-154-nvlink5.dmesg.log", "FAULT", at("reset", *(f"00{d}:01:00.0" for d in ("08", "09", "18", "19")))),
        ("xid145-149-nonfatal.bare.log", "WATCH", at("retest", *(f"00{d}:01:00.0" for d in ("08", "18", "19")))),
        ("sxid12028.fabricmanager.log", "WATCH", at("inspect", *(f"0000:8{bus}:00.0" for bus in "3456"))),
        ("aer-corrected.syslog.log", "WATCH", at("inspect", "0000:00:03.1")),
        ("aer-fatal.dmesg-H.log", "FAULT", at("reboot", "0000:03:00.0")),
        ("app-segfault.dmesg-decode.log", "HEALTHY", set()),
        ("quiet.kmsg.log", "HEALTHY", set()),
        ("../amd/mi300x-ras-fatal.dmesg.log", "INCOMPLETE", at("retest", "host")),
        ("../amd/mi100-host-ghes-corrected.syslog.log", "WATCH", at("inspect", "0000:20:03.1")),
    ],
)
def test_kernel_logs(samples, name, verdict, parts):
    report = judge(Site(), kernel_log=samples / "kernel-log" / name)
    assert (report.verdict.value, blamed(report)) == (verdict, parts)


def test_one_incident_is_one_cause_and_keeps_its_identity(samples):
    assert judge(Site(), kernel_log=samples / "kernel-log/xid48-63-94.dmesg-iso.log").score == 0.85
    report = judge(
        Site(),
        kernel_log=samples / "kernel-log/xid79-sxid20034.dmesg.log",
        nvidia_smi=samples / "nvidia-smi/error-gpu-lost.txt",
    )
    assert report.score == 0.85
    assert next(found for found in report.findings if found.code == "xid.79").part.serial == "0000000000001"


@pytest.mark.parametrize(
    ("line", "code", "verdict", "address"),
    [
        (1, "xid.63", "WATCH", "0000:10:1c.0"),
        (2, "xid.31", "HEALTHY", "0000:2b:00.0"),
        (3, "xid.74", "FAULT", "0000:c1:00.0"),
        (4, "xid.95", "FAULT", "0002:00:04.0"),
        (5, "xid.94", "WATCH", "0000:01:00.0"),
        (6, "xid.14", "WATCH", "0000:03:00.0"),
        (7, "sxid.12028", "WATCH", "0000:84:00.0"),
    ],
)
def test_single_lines(samples, tmp_path, line, code, verdict, address):
    (tmp_path / "log").write_text((samples / "kernel-log/single-lines.mixed.log").read_text().splitlines()[line - 1])
    report = judge(Site(), kernel_log=tmp_path / "log")
    assert [(found.code, found.verdict.value, found.part.pci) for found in report.findings] == [
        (code, verdict, address)
    ]


@pytest.mark.parametrize(
    ("name", "gpus", "verdict", "parts"),
    [
        ("h100x8-580.xml", 8, "HEALTHY", set()),
        ("b200x8-580.xml", 8, "HEALTHY", set()),
        ("gb200x4-580.xml", 4, "HEALTHY", set()),
        ("a100-40gb-570.xml", 1, "HEALTHY", set()),
        ("l40s-x8-link-595.xml", 1, "WATCH", at("inspect", "0000:30:00.0")),
        ("h100-idle-load-590.txt", 1, "HEALTHY", set()),
        ("h200-idle-load-590.txt", 1, "HEALTHY", set()),
        ("h100-mig-590.txt", 1, "HEALTHY", set()),
        ("rtx4080-idle-gen1-595.txt", 1, "HEALTHY", set()),
        ("h100x8-power-brake-535.txt", 8, "FAULT", at("inspect", "host")),
        ("a10-remap-pending-535.txt", 1, "FAULT", at("reset", "0000:07:00.0")),
        (
            "a100-correctable-remap-pending-510.excerpt.txt",
            1,
            "WATCH",
            {("0000:10:1c.0", a) for a in ("reset", "retest")},
        ),
        ("sram-uncorrectable.excerpt.txt", 1, "FAULT", at("reset", "gpu")),
        ("a100x8-nvlink-status.txt", 8, "HEALTHY", set()),
        ("v100-two-links-down.excerpt.txt", 1, "FAULT", at("inspect", 3)),
        ("error-gpu-lost.txt", 1, "FAULT", at("reboot", "0000:91:00.0")),
        ("error-version-mismatch.txt", 0, "FAULT", at("reboot", "host")),
    ],
)
def test_nvidia_smi(samples, name, gpus, verdict, parts):
    report = judge(Site(), nvidia_smi=samples / "nvidia-smi" / name)
    assert (len(report.gpus), report.verdict.value, blamed(report)) == (gpus, verdict, parts)


@pytest.mark.parametrize("name", ["h100x8-580.xml", "h100-idle-load-590.txt"])
def test_a_full_capture_leaves_no_signal_unread(samples, name):
    report = judge(Site(), nvidia_smi=samples / "nvidia-smi" / name)
    assert {gap.what for gap in report.not_checked if gap.gpus} <= {"NVLink"}


def test_mig_hides_remaps_and_links(samples):
    report = judge(Site(), nvidia_smi=samples / "nvidia-smi/h100-mig-590.txt")
    assert {gap.what for gap in report.not_checked if gap.why == "hidden by MIG"} == {"remapped rows", "NVLink"}


def test_a_narrow_link_is_a_fault_once_the_site_declares_the_width(samples, tmp_path):
    (tmp_path / "site.toml").write_text('[[node_types]]\nname = "vm"\nnodes = "vm1"\ngpus = 1\npcie_width = 16\n')
    report = judge(load_site(tmp_path / "site.toml"), nvidia_smi=samples / "nvidia-smi/l40s-x8-link-595.xml")
    assert report.verdict == "FAULT"
