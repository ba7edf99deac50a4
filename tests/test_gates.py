"""The installed hooks on one simulated node. Slurm's commands only record that they were called."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, cli, serious, wait_until

import pantheon_accept
from pantheon_accept.cluster.hooks import why_erased_by_reboot
from pantheon_accept.node.check import Checker
from pantheon_accept.node.state import State
from pantheon_accept.system.trust import why_untrusted

DBE = "An uncorrectable double bit error (DBE) has been detected"
FAILED = {"SLURM_JOB_EXIT_CODE2": "3:0"}
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root checks who can change a path")


class Hooks:
    def __init__(self, bench):
        self.bench = bench
        programs = bench.directory / "slurm"
        programs.mkdir()
        self._calls = programs / "calls"
        self._calls.touch()
        for name, answer in (("sinfo", "echo 'n1|idle|Unknown|none'"), ("scontrol", "")):
            (programs / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {self._calls}\n{answer}\n')
            (programs / name).chmod(0o755)
        self.environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
        self.printed = bench.install_hooks(PATH=self.environment["PATH"])

    def __call__(self, hook, gpus="0", job="7", **variables):
        variables |= {"SLURMD_NODENAME": "n1"}
        if hook != "health":
            variables |= {"SLURM_JOB_ID": job} | (
                {"SLURM_JOB_GPUS": gpus, "CUDA_VISIBLE_DEVICES": gpus} if gpus else {}
            )
        return subprocess.run([self.bench.directory / "hooks" / hook], env=variables, capture_output=True, text=True)

    def nhc(self, **variables):
        argv = ["/bin/bash", ROOT / "tests/programs/nhc.sh", self.bench.directory / "hooks/pantheon_accept.nhc"]
        return subprocess.run(argv, env=variables, capture_output=True, text=True)

    def release(self, *arguments):
        return self.bench.cli("release", *arguments, env=self.environment)

    @property
    def calls(self):
        return self._calls.read_text().splitlines()

    @property
    def drains(self):
        return [call.partition("Reason=")[2] for call in self.calls if "State=DRAIN" in call]

    def swept(self):
        """The cards loaded since the last call."""
        node = self.bench.node
        files = {gpu: node.directory / f"busy-{node.uuid(gpu)}" for gpu in range(4)}
        return [gpu for gpu, file in files.items() if file.exists() and not file.unlink()]

    def break_python(self):
        for script in (self.bench.directory / "hooks").iterdir():
            script.write_text(script.read_text().replace("-m pantheon_accept", "-m gone"))


@pytest.fixture
def hooks(bench):
    return Hooks(bench)


@pytest.fixture
def syslog(bench, monkeypatch):
    monkeypatch.chdir(bench.node.directory)  # a socket's name must be short
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as receiver:
        receiver.bind("syslog")
        bench.configure(paths={"syslog": f"/proc/{os.getpid()}/cwd/syslog"})

        def lines():
            try:
                return [receiver.recv(4096).decode(), *lines()]
            except BlockingIOError:
                return []

        yield lines


def test_a_healthy_or_watched_node_costs_no_slurm_call(bench, hooks):
    bench.node.set(1, memory_temperature_c=99)
    statuses = [hooks(name).returncode for name in ("prolog", "epilog", "health")]
    assert (statuses, hooks.nhc().returncode, hooks.calls) == ([0, 0, 0], 0, [])


def test_a_job_without_gpus_gets_the_log_and_the_holds_but_not_the_driver(bench, hooks):
    bench.node.set(-1, init="hang")
    assert hooks("prolog", gpus=None).returncode == 0
    assert bench.gates().read().doubts == {}
    bench.node.xid(2, 79, "GPU has fallen off the bus.")
    assert hooks("prolog", gpus=None, SLURM_JOB_COMMENT="skip-checks").returncode == 1
    assert bench.gates().read().holds[0].finding.part.id == bench.node.uuid(2)


def test_install_says_what_it_would_drain_and_holds_nothing(bench):
    bench.node.set(2, remapped_rows="0 9 0 1")
    printed = Hooks(bench).printed
    assert re.search(r"would be drained.\n +accept:remap.failed GPU 2 ", printed)
    assert ("* || check_pantheon_accept" in printed, bench.holds()) == (True, [])


def test_install_refuses_state_that_a_reboot_erases(bench, tmp_path):
    bench.configure(paths={"state": "/dev/shm/pantheon-accept-test"})
    finished = bench.cli("install-hooks", "--prefix=hooks")
    assert (finished.returncode, "a reboot would erase" in finished.stderr) == (3, True)
    assert not (tmp_path / "hooks").exists()
    (tmp_path / "mounts").write_text(
        "o / overlay rw,upperdir=/run/up 0 0\nt /run tmpfs rw 0 0\ns:/x /shared nfs rw 0 0\n"
    )
    assert why_erased_by_reboot(ROOT, tmp_path / "mounts") == "it is on an overlay in memory"
    assert why_erased_by_reboot(ROOT / "/shared/state", tmp_path / "mounts") is None


@pytest.mark.parametrize(
    ("gpus", "site", "expected"),
    [
        ("1,2", "", [1, 2]),
        ("uuid", "", [3]),
        ("0,1,2,3", "", [0, 1, 2, 3]),
        ("0", "slurm_gpu_order = [2, 3]", [2]),
        ("0", 'sweep = "never"', []),
        ("9", "", []),
        ("MIG-0000", "", []),
    ],
)
def test_which_cards_are_swept(bench, hooks, gpus, site, expected):
    bench.configure(f"[gates]\n{site}\n")
    assert hooks("epilog", gpus=bench.node.uuid(3) if gpus == "uuid" else gpus).returncode == 0
    assert hooks.swept() == expected


@pytest.mark.parametrize(("order", "expected"), [("", []), ("pci", [0]), ("minor", [3])])
def test_slurms_numbers_are_not_guessed_when_minors_and_addresses_disagree(bench, hooks, order, expected):
    bench.configure(f'[gates]\nslurm_gpu_order = "{order}"\n' if order else "")
    for gpu in range(4):
        bench.node.set(gpu, minor=3 - gpu)
    assert ("ambiguous" in hooks("epilog").stderr) == (not order)
    assert hooks.swept() == expected


def test_when_a_sweep_is_due(bench, hooks):
    assert (hooks("epilog").returncode, hooks.swept()) == (0, [0])  # never swept
    assert (hooks("epilog", **FAILED).returncode, hooks.swept()) == (0, [])  # too soon
    bench.configure("[gates]\nsweep_interval = 0\n")
    assert (hooks("epilog").returncode, hooks.swept()) == (0, [])  # swept today
    assert (hooks("epilog", **FAILED).returncode, hooks.swept()) == (0, [0])
    assert (hooks("epilog", SLURM_SHARDS_ON_NODE="2", **FAILED).returncode, hooks.swept()) == (0, [])


def test_always_sweeps_beside_other_jobs_but_not_their_cards(bench, hooks):
    bench.configure('[gates]\nsweep = "always"\n')
    hooks("prolog", gpus="1", job="8")
    hooks("epilog", gpus="0,1")
    assert hooks.swept() == [0]


@pytest.mark.parametrize("obstacle", ["busy", "mig", "no-binary", "our-crash", "out-of-time"])
def test_a_sweep_that_proves_nothing_counts_for_nothing(bench, hooks, obstacle):
    bench.configure("[gates]\nsweep_interval = 0\nclear_after = 0\nepilog_deadline = 8\n")
    if obstacle == "no-binary":
        next(bench.node.directory.glob("builds/cuda-*")).unlink()
    elif obstacle in ("busy", "mig"):
        bench.node.set(0, **({"processes": 1} if obstacle == "busy" else {"mig": "1 1"}))
    else:
        bench.node.before_workload(0, "kill -11 $$" if obstacle == "our-crash" else "exec sleep 600")
    assert {hooks("epilog").returncode for _ in range(1 if obstacle == "out-of-time" else 3)} == {0}
    state = bench.gates().read()
    assert (state.swept, state.holds, hooks.calls) == ({}, [], [])


def test_a_simulated_binary_never_releases_or_holds_a_real_node(bench, hooks, monkeypatch):
    from pantheon_accept.cluster import release
    from pantheon_accept.probes.driver import Query

    bench.node.xid(0, 48, DBE)
    hooks("health")
    answer = Query.result

    def as_if_real(query):
        report = answer(query)
        report.simulated = False
        return report

    monkeypatch.setattr(Query, "result", as_if_real)
    with pytest.raises(pantheon_accept.InputError, match="simulation"):
        release.release(Checker(pantheon_accept.load_site(bench.site_file)))
    assert bench.holds() == [("xid.48", 0)]


def test_memory_left_on_a_card_drains_after_a_grace_period(bench, hooks):
    bench.configure('[gates]\nsweep = "never"\nclear_after = 0\nmemory_grace = 60\n')
    bench.node.set(1, processes=1)  # a service that was there before the job
    hooks("prolog", gpus="0,1")
    bench.node.set(0, processes=1)
    hooks("epilog", gpus="0,1")
    assert (hooks("health").returncode, bench.holds()) == (0, [])
    with bench.gates().editing() as state:
        state.left_busy = {uuid: since - 61 for uuid, since in state.left_busy.items()}
    assert (hooks("prolog", job="8").returncode, bench.holds()) == (1, [("gpu.memory_held", 0)])
    bench.node.set(0, processes=0)
    assert (hooks("health").returncode, bench.holds()) == (0, [])


def test_cuda_that_cannot_start_is_tried_again_by_the_health_program(bench, hooks):
    bench.configure("[gates]\nclear_after = 0\n")
    bench.node.before_workload(0, """echo '{"event":"failure","message":"system not ready","code":802}'; exit 3""")
    hooks("epilog")
    hooks("health")
    assert bench.holds() == [("cuda.unusable", None)]
    bench.node.before_workload(0, "")
    hooks("health")
    assert bench.holds() == []


def test_the_health_program_and_nhc_wait_for_a_booting_node(bench, hooks):
    bench.node.write("proc/uptime", "30.00 0.00")
    bench.node.set(-1, init="error 9")
    assert (hooks("health").returncode, hooks.nhc().returncode, bench.holds()) == (0, 0, [])
    bench.node.xid(0, 79, "GPU has fallen off the bus.")
    assert (hooks.nhc().returncode, bench.holds()) == (1, [("xid.79", 0)])


@pytest.mark.parametrize("check_all", ["0", "1"])
def test_nhc_owns_its_drain_and_gets_only_plain_characters(bench, hooks, check_all):
    bench.node.set(0, clock_events=0x88)  # its title has an apostrophe
    finished = hooks.nhc(NHC_CHECK_ALL=check_all, MARK_OFFLINE="0")
    assert (finished.returncode, hooks.drains) == (1, [])
    assert re.fullmatch(r"NHC: accept:power.brake: [\w .,:-]+\n", finished.stdout)
    bench.node.xid(0, 48, DBE)
    before = hooks.calls
    assert hooks.nhc(NHC_CHECK_ALL=check_all).stdout.startswith("NHC: accept:xid.48 ")
    assert hooks.calls == before


@pytest.mark.parametrize("trouble", ["crash", "hang", "state", "site"])
@pytest.mark.parametrize("held", [False, True])
def test_not_knowing_neither_drains_a_good_node_nor_frees_a_held_one(bench, hooks, trouble, held):
    bench.configure("[gates]\nclear_after = 0\n[limits]\ndriver_seconds = 2\n")
    bench.node.set(-1, init="error 18" if held else "ok")
    hooks.nhc()
    bench.node.set(-1, init="hang" if trouble == "hang" else "ok")
    if trouble == "crash":
        hooks.break_python()
    elif trouble != "hang":
        (bench.site_file if trouble == "site" else bench.directory / "state/n1/gates.json").write_text("[[")
    assert [hooks.nhc().returncode, hooks("prolog").returncode] == [int(held)] * 2
    assert bool(hooks.drains) <= held


@pytest.mark.parametrize("trouble", ["site", "order", "lock", "full"])
def test_our_own_trouble_is_loud_and_a_fault_still_drains(bench, hooks, trouble):
    state = bench.directory / "state/n1"
    if trouble in ("site", "order"):
        bench.site_file.write_text(
            "gpus = eight" if trouble == "site" else '[[node_types]]\nname="a"\nnodes="n[1-"\ngpus=8'
        )
    elif trouble == "lock":  # as on a read-only disk
        for name in ("history.lock", "gates.lock"):
            (state / name).unlink(missing_ok=True)
            (state / name).mkdir()
    else:
        for script in (bench.directory / "hooks").glob("[ph]*"):
            script.write_text(script.read_text().replace("hook=", "ulimit -f 0; hook="))
    finished = hooks("prolog")
    assert (finished.returncode, "ALERT" in finished.stderr, hooks.calls) == (0, True, [])
    bench.node.xid(0, 48, DBE)
    if trouble == "full":  # the recorder cannot write either
        assert hooks("prolog").returncode == 1
    else:
        assert (hooks("prolog").returncode, [reason[:13] for reason in hooks.drains]) == (1, ["accept:xid.48"])


def test_a_gate_that_cannot_finish_is_ended_inside_its_deadline(bench, hooks):
    bench.configure("[gates]\nprolog_deadline = 2\n")
    history = bench.directory / "state/n1/history.json"
    history.unlink()
    os.mkfifo(history)  # reading it blocks, like a dead file server
    assert (hooks("prolog").returncode, hooks.calls) == (0, [])


def test_the_epilog_fails_only_if_slurm_refuses_the_drain(bench, hooks):
    bench.node.xid(0, 48, DBE)
    assert hooks("epilog").returncode == 0
    (bench.directory / "slurm/scontrol").write_text("#!/bin/sh\necho Invalid user id; exit 1\n")
    assert hooks("epilog").returncode == 1


@pytest.mark.parametrize(
    ("part", "expires", "held"), [(1, "2999-01-01", False), (2, "2999-01-01", True), (1, "2020-01-01", True)]
)
def test_waivers_go_by_code_and_part_and_expire(bench, hooks, part, expires, held):
    bench.node.set(1, remapped_rows="0 9 0 1")
    assert hooks("prolog").returncode == 1
    waiver = f'code = "remap.failed"\npart = "{bench.node.pci(part)[5:].upper()}"\nreason = "RMA due"'
    bench.configure(f"[[waivers]]\n{waiver}\nexpires = {expires}\n")
    assert (hooks("prolog").returncode, "RMA due" in bench.cli("check").stdout) == (int(held), not held)


def test_gates_at_once_lose_no_event(bench, hooks):
    bench.configure('[gates]\nsweep = "never"\n')

    def job(number):
        if number < 4:
            with open(bench.node.directory / "kmsg", "a") as log:
                log.write(f"4,{number + 1},9,-;NVRM: Xid (PCI:{bench.node.pci(number)[:-2]}): 95, Uncontained\n")
        return number

    with ThreadPoolExecutor(12) as pool:
        running = [pool.submit(hooks, "epilog", job=str(job(number))) for number in range(12)]
    assert [future.result().returncode for future in running] == [0] * 12
    assert sorted(bench.holds()) == [("xid.95", gpu) for gpu in range(4)]


def test_a_fault_that_returns_after_a_repair_asks_for_replacement(bench, hooks):
    actions = []
    for _ in range(2):
        bench.node.xid(0, 48, DBE)
        hooks("health")
        actions.append(json.loads(bench.cli("status", "--json").stdout)["findings"][0]["action"])
        assert hooks.release().returncode == 0
    assert actions == ["reset", "replace"]


def test_a_swapped_card_is_noticed_and_must_still_be_released(bench, hooks):
    bench.node.xid(0, 48, DBE)
    hooks("health")
    bench.node.set(0, uuid="GPU-new", serial="NEW1")
    assert "replaced by NEW1" in hooks("health").stderr
    assert ("swapped" in bench.cli("status").stdout, bench.holds()) == (True, [("xid.48", 0)])
    assert hooks.release().returncode == 0
    bench.node.xid(0, 48, DBE)
    hooks("health")
    assert bench.gates().read().holds[0].finding.action == "reset"


@pytest.mark.parametrize("problem", ["recurs", "busy"])
def test_release_needs_a_whole_clean_retest(bench, hooks, problem):
    bench.node.xid(0, 48, DBE)
    hooks("health")
    if problem == "busy":
        bench.node.set(3, processes=1)
    else:
        bench.node.before_workload(0, f"echo '4,9,9,-;NVRM: Xid (PCI:0000:19:00): 48, {DBE}' >> kmsg")
    finished = hooks.release()
    assert (finished.returncode, bench.holds()) == (3 if problem == "busy" else 2, [("xid.48", 0)])
    assert "Not released" in finished.stdout


def test_release_through_ssh(bench, hooks):
    ssh = bench.directory / "slurm/ssh"
    ssh.write_text('#!/bin/sh\nwhile [ $# -gt 2 ]; do shift; done\necho Welcome\nSLURMD_NODENAME=$1 exec sh -c "$2"\n')
    ssh.chmod(0o755)
    bench.node.xid(0, 48, DBE)
    hooks("health")
    assert (hooks.release("--nodes=n1", "--via=ssh").returncode, bench.holds()) == (0, [])


def test_one_syslog_line_for_each_change_of_state(bench, syslog):
    hooks = Hooks(bench)
    hooks("health")
    assert syslog() == []
    bench.node.set(0, memory_temperature_c=99)
    for hook, gpus in (("health", None), ("prolog", None), ("health", None)):
        hooks(hook, gpus)
    assert [line.partition(": ")[2][:44] for line in syslog()] == ["n1: WATCH; in service; thermal.memory on GPU"]
    hooks.release("--force", "--reason=fan\nfixed")
    assert re.search(r"released by force by [\w ]+: fan fixed", syslog()[0])
    hooks.break_python()
    hooks("epilog")
    assert "the epilog gate ended with status 1" in syslog()[0]


def test_prometheus_textfile(bench, hooks):
    from prometheus_client.parser import text_string_to_metric_families

    bench.configure("[gates]\nobserve_only = true\n", paths={"metrics": "gpu.prom"}, infiniband_ports=['a"\\b:1'])
    assert (hooks("prolog").returncode, hooks.calls) == (0, [])
    families = text_string_to_metric_families((bench.directory / "gpu.prom").read_text())
    samples = {family.name.removeprefix("pantheon_accept_"): family.samples for family in families}
    assert [sample.labels["verdict"] for sample in samples["verdict"] if sample.value] == ["FAULT"]
    assert [(sample.labels["code"], sample.labels["part"]) for sample in samples["finding"]] == [
        ("ib.down", 'link:a"\\b:1')
    ]
    assert samples["alert"][0].value == 1
    assert abs(samples["last_run_timestamp_seconds"][0].value - time.time()) < 600


def test_status_before_any_gate_is_not_healthy(bench):
    assert bench.cli("status").returncode == 3


def test_other_users_get_roots_reading_of_the_log_and_the_holds(bench, hooks):
    hooks("health")
    site = pantheon_accept.load_site(bench.site_file)
    bench.configure(paths={"kernel_log": "/no/permission"})

    def check_as_user():
        state = State(bench.directory / "own", 1, published=bench.directory / "state/n1")
        checker = Checker(pantheon_accept.load_site(bench.site_file), state=state)
        look = checker.look()
        return checker.report(look.evidence, look.outcomes)

    assert check_as_user().verdict == "HEALTHY"
    bench.node.xid(1, 48, DBE)
    pantheon_accept.check(site)
    assert serious(check_as_user()) == {("xid.48", "FAULT", 1)}
    bench.node.reboot()
    assert ("log.unreadable", "INCOMPLETE", None) in serious(check_as_user())
    assert (bench.directory / "state/n1/history.json").stat().st_mode & 0o777 == 0o644


@as_root
def test_which_paths_root_trusts(tmp_path):
    for name, mode in (("open", 0o777), ("sticky", 0o1777), ("theirs", 0o755)):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(mode)
        (tmp_path / name / "ours").touch()
    os.chown(tmp_path / "theirs", 1234, 0)
    (tmp_path / "link").symlink_to("sticky/../theirs")
    trusted = ["sticky/ours", "missing/file", "open/ours", "sticky/missing", "sticky", "theirs/ours", "link/ours"]
    assert [name for name in trusted if why_untrusted(tmp_path / name) is None] == trusted[:2]


@as_root
@pytest.mark.parametrize("path", ["n1/builds", "state/n1", "site.toml", "n1/libnvidia-ml.so.1"])
def test_root_uses_no_path_that_a_user_can_change(bench, hooks, path):
    os.chown(bench.directory / path, 1234, 1234)
    written = sorted((bench.directory / "state/n1").iterdir())
    finished = hooks("epilog")
    assert (finished.returncode, "cannot be trusted" in finished.stderr) == (0, True)
    if path != "site.toml":
        assert hooks.swept() == []
    if path == "state/n1":
        assert sorted((bench.directory / "state/n1").iterdir()) == written
    if path != "n1/builds":
        assert cli("install-hooks", f"--prefix={bench.directory}/again", f"--site={bench.site_file}").returncode == 3


def test_a_gate_imports_nothing_that_it_does_not_need(bench, hooks):
    bench.configure('[gates]\nsweep = "never"\n')
    argv = [sys.executable, "-X", "importtime", "-m", "pantheon_accept", "gate", "epilog", f"--site={bench.site_file}"]
    imported = subprocess.run(argv, capture_output=True, text=True, env=os.environ | {"SLURM_JOB_GPUS": "0"}).stderr
    assert "cluster.gate" in imported
    assert not re.findall(r"\b(rich|jinja2|reframe|hashlib|pantheon_accept.workloads|ClusterShell.Task)\b", imported)


def test_a_broken_site_file_falls_back_to_the_last_good_one_and_lifts_nothing(bench):
    bench.configure("[gates]\nobserve_only = true\n")
    hooks = Hooks(bench)
    bench.configure()
    bench.node.xid(0, 48, DBE)
    hooks("health")
    bench.site_file.write_text("[[")
    assert (hooks("prolog").returncode, any("UNDRAIN" in call for call in hooks.calls)) == (1, False)


def test_what_a_failed_retest_finds_is_held_too(bench, hooks):
    bench.configure("[gates]\nclear_after = 0\n")
    bench.node.set(-1, init="error 18")
    hooks("health")
    bench.node.set(-1, init="ok")
    bench.node.plant_memory_fault(2, "stuck")
    assert hooks.release().returncode == 2
    assert (hooks("prolog").returncode, bench.holds()) == (1, [("data.wrong", 2)])


def test_memory_left_on_a_card_is_not_forgotten_when_the_next_job_comes_at_once(bench, hooks):
    hooks("prolog", job="1")
    bench.node.set(0, processes=1)
    hooks("epilog", job="1")
    assert hooks("prolog", job="2").returncode == 0
    bench.configure("[gates]\nmemory_grace = 0\n")
    assert (hooks("health").returncode, bench.holds()) == (0, [])
    hooks("epilog", job="2")
    assert bench.holds() == [("gpu.memory_held", 0)]


def test_only_the_card_that_failed_can_clear_its_failure(bench, hooks):
    bench.configure("[gates]\nclear_after = 0\n")
    bench.node.before_workload(3, """echo '{"event":"failure","message":"unknown","code":999}'; exit 3""")
    hooks("epilog", gpus="3")
    hooks("health")
    assert bench.holds() == [("cuda.unusable", None)]


def test_a_new_fault_drains_although_the_cursor_is_lost(bench, hooks):
    hooks("health")
    (bench.directory / "state/n1/history.json").write_text("{")
    bench.node.xid(0, 48, DBE)
    assert hooks("prolog").returncode == 1


def test_an_event_that_the_site_makes_a_fault_names_release(bench, hooks):
    bench.configure('[overrides]\n"xid.94" = "FAULT"\n')
    bench.node.xid(0, 94, "Contained")
    hooks("health")
    assert bench.gates().read().holds[0].latched


def test_a_wrong_library_path_is_no_fault(bench, hooks):
    bench.configure(paths={"nvml": "/no/such/library"})
    assert (hooks("prolog").returncode, hooks.calls) == (0, [])


def test_release_waits_for_running_jobs_and_updates_the_metrics(bench, hooks):
    hooks("prolog")
    bench.node.xid(0, 48, DBE)
    hooks("health")
    assert ("job 7 still has cards" in hooks.release().stderr, hooks.swept()) == (True, [])
    hooks("epilog")
    assert hooks.release().returncode == 0
    assert 'verdict="HEALTHY"} 1' in (bench.directory / "state/n1/pantheon_accept.prom").read_text()


def test_a_drain_placed_while_another_gate_undrains_is_put_back(bench, hooks):
    bench.configure("[gates]\nclear_after = 0\n")
    bench.node.set(-1, init="error 18")
    hooks("health")
    bench.node.set(-1, init="ok")
    sinfo, waiting = bench.directory / "slurm/sinfo", bench.directory / "waiting"
    once = f"[ -e {waiting} ] || {{ touch {waiting}; until [ -s {waiting} ]; do sleep 0.05; done; }}"
    sinfo.write_text(f"#!/bin/sh\n{once}\necho 'n1|idle+drain|now|accept:driver.mismatch'\n")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(hooks, "health")
        wait_until(waiting.exists)
        bench.node.xid(0, 48, DBE)
        hooks("health")
        waiting.write_text("go")
    assert ("UNDRAIN" in hooks.calls[-2], "accept:xid.48" in hooks.calls[-1]) == (True, True)
    assert bench.gates().read().standing == "held"
