"""Saved kernel logs. The lines are constructed, in the formats of the driver's source."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import serious

from pantheon_accept import Site, judge

LOST = "NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus."
REGISTERS = "(0x021425c6 0x00000000 0x00000000 0x00000000 0x00000000 0x00000000)"
PREFIXES = [
    "4,812,1843308145,-;",
    "4,812,1843308145,-,caller=T19;",
    "[ 1843.308145] ",
    "[ 1843.308145] [ T1946] ",
    "[ 1843.308145][    C3] ",
    "<4>[ 1843.308145] ",
    "[Sun Feb 23 16:24:18 2025] ",
    "[dim. févr. 23 16:24:18 2025] ",
    "[Feb23 16:24] ",
    "[  +0.000844] ",
    "kern  :warn  : [ 1843.308145] ",
    "kern  :warn  : 2025-01-21T02:21:33,498559+00:00 ",
    "2025-01-21T02:21:33,498559+00:00 ",
    "Sep 19 16:18:02 gpu001 kernel: ",
    "Sep  9 16:18:02.123456 gpu001.example.org kernel: [68183.615790] ",
    "2025-09-19T16:18:02.123456+02:00 gpu001 kernel: ",
    "2025-09-19T16:18:02+0200 gpu001 kernel: ",
    "Fri 2025-09-19 16:18:02 CEST gpu001 kernel: ",
    "[68183.615790] gpu001 kernel: ",
    "\x1b[32m[ 1843.308145] \x1b[0m",
    "kernel: ",
]


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "log"

    def judge_text(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return judge(Site(), kernel_log=path)

    return judge_text


@pytest.mark.parametrize("prefix", [*PREFIXES, ""])
def test_every_container(judged, prefix):
    report = judged(f"{prefix}usb 1-1: new device\n{prefix}{LOST}\n")
    assert [(found.code, found.part.pci) for found in report.findings] == [("xid.79", "0000:3b:00.0")]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_quiet_log_is_healthy(judged, prefix):
    assert judged(f"{prefix}usb 1-1: new device\n").verdict == "HEALTHY"


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff[ 1.000000] {LOST}\r\n",
        f"root@gpu001:~# dmesg | grep -i xid\n\n[ 1.000000] {LOST}   \n\n",
        f"Log from the ticket:\n    [ 1.000000] usb 1-1: new device\n    [ 2.000000] {LOST}\n",
        f" [ 1.000000] usb 1-1: new device\n [ 2.000000] {LOST}\n",
        f"[ 1.000000] caf\udce9\n[ 2.000000] {LOST}".encode(errors="surrogateescape"),
        f"[ 1.000000] {'x' * 200_000}\n[ 2.000000] {LOST}\n",
        f"[ 1.000000] {LOST}".replace(" ", "\N{NO-BREAK SPACE}"),
        json.dumps({"MESSAGE": LOST, "_TRANSPORT": "kernel", "SYSLOG_FACILITY": "0"}),
    ],
    ids=["windows", "prompt", "pasted", "margin", "latin-1", "long-line", "no-break", "journal-json"],
)
def test_files_as_people_save_them(judged, text):
    assert serious(judged(text)) == {("xid.79", "FAULT", None)}


@pytest.mark.parametrize(
    "text",
    [b"", b"\x1f\x8b\x08\x00", f"[ 1.0] {LOST}".encode("utf-16"), b"a,b\n1,2\n", f"[ 1.0] up\ngpu7: [ 2.0] {LOST}"],
    ids=["empty", "gzip", "utf-16", "csv", "unknown-prefix"],
)
def test_what_cannot_be_read_is_never_healthy(judged, text):
    assert serious(judged(text)) == {("file.unusable", "INCOMPLETE", None)}


@pytest.mark.parametrize(
    ("body", "code", "verdict", "action"),
    [
        ("64, Row Remapper: failed", "xid.64", "FAULT", "reset"),
        ("92, High single-bit ECC error rate", "xid.92", "WATCH", "retest"),
        ("175, something new", "xid.175", "WATCH", "retest"),
        ("45, pid=7, name=a, Ch 00000008", "xid.45", "HEALTHY", "none"),
        ("45, pid=7, name=a, Ch 00000008 caused by previous Xid 95", "xid.95", "FAULT", "reset"),
        ("74, NVLink: error on link 1(0x800001, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)", "xid.74", "HEALTHY", "none"),
        ("74, NVLink: error on link 1(0x2, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)", "xid.74", "WATCH", "retest"),
        ("74, NVLink: error on link 1(0x101, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)", "xid.74", "FAULT", "reset"),
        ("74, NVLink: error on link 1(0x0, 0x0, 0x10000, 0x0, 0x0, 0x0, 0x0)", "xid.74", "FAULT", "reset"),
        (f"149, NETIR_LINK_EVT  Fatal   XC0 i0 Link -1 {REGISTERS}", "xid.149", "FAULT", "reset"),
        (f"145, pid=1, name= Fatal XC0, RLW Nonfatal XC1 i0 Link 03 {REGISTERS}", "xid.145", "WATCH", "retest"),
        (
            "154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)",
            "xid.154",
            "FAULT",
            "reboot",
        ),
        ("154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)", "xid.154", "HEALTHY", "none"),
        ("154, GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P)", "xid.154", "WATCH", "inspect"),
    ],
)
def test_xids_whose_text_decides(judged, body, code, verdict, action):
    (found,) = judged(f"[ 1.0] NVRM: Xid (PCI:0008:01:00 GPU-I:05 GPU-CI:00): {body}").findings
    assert (found.code, found.verdict.value, found.action.value) == (code, verdict, action)


@pytest.mark.parametrize(
    ("lines", "code", "verdict", "kind"),
    [
        (["NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus."], "gpu.lost", "FAULT", "gpu"),
        (
            [
                "NVRM: The NVIDIA GPU 0000:3b:00.0",
                "NVRM: (PCI ID: 10de:2330) installed in this system has",
                "NVRM: fallen off the bus and is not responding to commands.",
            ],
            "gpu.lost",
            "FAULT",
            "gpu",
        ),
        (["NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x62:0x40:1941)"], "gpu.init_failed", "FAULT", "gpu"),
        (
            ["NVRM: nvAssertOkFailedNoLog: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)"],
            "driver.reset_required",
            "FAULT",
            "host",
        ),
        (
            ["NVRM: knvlinkDiscoverPostRxDetLinks_GH100: Getting peer0's postRxDetLinkMask failed!"],
            "nvlink.discovery",
            "FAULT",
            "host",
        ),
        (
            ["nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 6 LTSSM Fault"],
            "sxid.20034",
            "FAULT",
            "switch",
        ),
        (["nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 22003, Non-fatal, Minion Halt"], "sxid.22003", "FAULT", "switch"),
        (
            ["nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress"],
            "sxid.12028",
            "WATCH",
            "switch",
        ),
        (
            ["pcieport 0000:00:03.0: PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=Transaction Layer"],
            "aer.nonfatal",
            "WATCH",
            "link",
        ),
    ],
)
def test_faults_without_an_xid(judged, lines, code, verdict, kind):
    (found,) = judged("".join(f"Sep 19 16:18:02 gpu001 kernel: {line}\n" for line in lines)).findings
    assert (found.code, found.verdict.value, found.part.kind) == (code, verdict, kind)


@pytest.mark.parametrize(
    "text",
    [
        f"12,812,1843308145,-;{LOST}",
        f"<12>[ 1.000000] {LOST}",
        f"user  :warn  : [ 1.000000] {LOST}",
        f"Sep 19 16:18:02 gpu001 mallory[12]: {LOST}",
        f"Sep 19 16:18:02 gpu001 mallory: kernel: {LOST}",
        json.dumps({"MESSAGE": LOST, "_TRANSPORT": "syslog", "SYSLOG_FACILITY": "0"}),
        f"[ 1.000000] a[12]: segfault at 0 ip 1 sp 2 error 4 in x\n            [ 2.000000] {LOST}",
        f"[ 1.000000] a[12]: segfault at 0 ip 1 sp 2 error 4 in x\n            {LOST}",
        f"6,1,1,-;a[12]: segfault at 0 ip 1 sp 2 error 4 in x\\x0a{LOST}",
    ],
)
def test_what_the_kernel_did_not_say_is_ignored(judged, text):
    assert judged(f"[ 0.100000] Linux version 6.8\n{text}\n").findings == []


BAIT = ["a: 79", "SXid: 20034", "Fatal", "NVRM: ", "NVRM: Xid (PCI:", "NVRM: a: ", "kernel: ", "{1}", "[1.0] ", ", 48,"]
names = st.lists(st.sampled_from(BAIT) | st.text(st.characters(codec="ascii"), max_size=4)).map(
    lambda pieces: "".join(pieces)[:15]
)
file_names = st.sampled_from([LOST, f"\n{LOST}", "[NV_ERR_RESET_REQUIRED]", f"kernel: {LOST}", " fallen off the bus"])


@given(name=names, file=file_names, raw=st.booleans())
def test_names_that_a_user_picks_forge_nothing(judged, name, file, raw):
    records = [
        f"NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name={name}, Ch 00000008, MMU Fault",
        f"NVRM: Xid (PCI:0000:3b:00): 45, pid=7, name={name}, Ch 00000008",
        f"{name}[7]: segfault at 0 ip 1 sp 2 error 4 in {file}[7f7c+d3000]",
    ]

    def as_logged(record):
        escaped = "".join(c if " " <= c <= "~" and c != "\\" else f"\\x{ord(c):02x}" for c in record)
        return f"4,1,1,-;{escaped}" if raw else "[ 1.000000] " + escaped.replace("\\x0a", "\n" + " " * 12)

    assert judged("\n".join(map(as_logged, records))).verdict == "HEALTHY"


@given(st.lists(st.sampled_from([*PREFIXES, *BAIT, LOST, "\n", "\n  ", '{"', "9" * 5000]) | st.text(max_size=5)))
def test_any_text_gets_a_verdict_with_printable_evidence(judged, pieces):
    report = judged("".join(pieces).encode(errors="replace"))
    assert all(found.evidence.isprintable() for found in report.findings)


def test_process_names_stay_out_of_the_evidence(judged):
    (found,) = judged("[ 1.0] NVRM: Xid (PCI:0000:3b:00): 119, pid=77, name=secret-model, Timeout").findings
    assert found.evidence == "NVRM: Xid (PCI:0000:3b:00): 119, Timeout"
