"""What only a real NVIDIA card can show. These load the first visible card and change none of its settings."""

import json
import shutil
import subprocess

import pytest
from support import cli

from pantheon_accept import judge, load_site
from pantheon_accept.workloads.presets import OUR_WORKLOADS

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not shutil.which("nvidia-smi") or subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode:
        pytest.skip("there is no NVIDIA GPU")
    path = tmp_path_factory.mktemp("gpu") / "site.toml"
    # Containers often have neither, and other tests cover both.
    path.write_text('skip = ["kernel-log", "pci-bus"]\n[paths]\nstate = "state"\nbuilds = "builds"\n')
    return path


def run(site, *arguments):
    finished = cli("run", *arguments, "--json", f"--site={site}", cwd=site.parent)
    assert finished.stdout, finished.stderr
    return json.loads(finished.stdout)


def test_nvml_agrees_with_nvidia_smi(site):
    (site.parent / "smi.xml").write_bytes(subprocess.check_output(["nvidia-smi", "-q", "-x"]))
    live = json.loads(cli("check", "--json", f"--site={site}").stdout)
    saved = judge(load_site(site), nvidia_smi=site.parent / "smi.xml")
    assert (live["verdict"], live["simulated"]) == (saved.verdict.value, False), live["findings"]
    same = ("uuid", "pci", "name", "serial", "vbios", "ecc", "mig", "remap_pending", "recovery_action", "fabric_state")
    for ours, theirs in zip(live["gpus"], saved.gpus, strict=True):
        printed = {key: getattr(theirs, key) for key in same if getattr(theirs, key) is not None}
        assert {key: ours[key] for key in printed} == printed
        assert abs(ours["readings"]["temperature_c"] - theirs.readings.temperature_c) <= 10


@pytest.mark.parametrize("name", [*OUR_WORKLOADS, "gate"])
def test_a_good_card_passes(site, name):
    report = run(site, name, "--duration=2")
    assert {(result["status"], result["verified"]) for result in report["results"]} == {("passed", 1)}, report[
        "findings"
    ]
    assert not report["simulated"]


def test_a_bit_flip_rings_in_every_workload(site):
    report = run(site, *OUR_WORKLOADS, "--duration=0", "--inject=bitflip")
    assert {result["status"] for result in report["results"]} == {"failed"}
    assert report["simulated"]
    assert all(result["first_errors"][0]["sm"] is not None for result in report["results"] if result["engine"] == "own")
