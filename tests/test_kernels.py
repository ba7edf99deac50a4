"""The kernels, on the CPU back end."""

import os
import subprocess

import pytest
from support import ROOT

from pantheon_accept.workloads.events import Failure, Measurement, parse_event
from pantheon_accept.workloads.presets import MEMORY_FAULTS
from pantheon_accept.workloads.toolchain import in_cuda_wheels

PROGRAMS = ROOT / "tests/programs"


def events(programs, *words, **environment):
    output = subprocess.run([programs.workloads, *words], capture_output=True, text=True, env=os.environ | environment)
    return [parse_event(line) for line in output.stdout.splitlines()]


def measure(programs, *words, **environment):
    return [event for event in events(programs, *words, **environment) if isinstance(event, Measurement)]


@pytest.mark.parametrize(("task", "accesses"), [("read", 16), ("write", 2), ("pingpong", 8), ("march", 10)])
def test_good_memory_passes_and_bytes_are_counted_truly(programs, task, accesses):
    (result,) = measure(programs, task, "percent=25", "passes=2")
    assert (result.errors, result.verified, result.passes, result.bytes_covered) == (0, 1, 2, 8 << 20)
    assert result.work == pytest.approx(2 * accesses * result.bytes_covered / 1e9)


@pytest.mark.parametrize("kind", MEMORY_FAULTS)
def test_the_march_finds_each_kind_of_fault_wherever_it_is(programs, kind):
    tasks = [word for seed in range(25) for word in ("march", f"seed={seed}")]
    results = measure(programs, "percent=1", "passes=8", f"inject={kind}", *tasks)
    assert [result.errors > 0 for result in results] == [True] * 25
    assert len({result.first_errors[0][0] for result in results}) > 20


@pytest.mark.parametrize("task", ["read", "write", "pingpong", "retention"])
def test_one_pass_uses_both_polarities(programs, task):
    tasks = [word for seed in range(8) for word in (task, f"seed={seed}")]
    assert [result.errors > 0 for result in measure(programs, "percent=1", "inject=stuck", *tasks)] == [True] * 8


def test_a_planted_fault_leaves_with_its_task(programs):
    first, second = measure(programs, "percent=1", "march", "inject=stuck", "march")
    assert (first.errors > 0, second.errors) == (True, 0)


def test_no_flipped_bit_of_a_product_escapes_and_its_sm_is_named(programs):
    tasks = [word for seed in range(60) for word in ("gemm", f"seed={seed}")]
    results = measure(programs, "inject=bitflip", *tasks)
    assert [result.errors for result in results] == [1] * 60
    errors = [result.first_errors[0] for result in results]
    assert all((expected ^ actual).bit_count() == 1 and sm is not None for _, expected, actual, sm, _ in errors)
    assert any(expected ^ actual < 16 for _, expected, actual, *_ in errors)  # too small to change the integer


def test_the_signature_depends_on_the_seed_alone(programs):
    one, same, other = (result.signature for result in measure(programs, "gemm", "gemm", "gemm", "seed=2"))
    assert one == same != other


def test_an_unknown_task_is_a_failure(programs):
    assert events(programs, "nonsense")[-1] == Failure("unknown task nonsense")


def test_lanes_hold_what_the_matrix_instructions_expect(tmp_path):
    flags = ["-std=c++17", "-fno-strict-aliasing", f"-I{ROOT}/kernels"]
    subprocess.run(["g++", *flags, PROGRAMS / "lanes.cpp", "-o", tmp_path / "lanes"], check=True)
    assert subprocess.check_output([tmp_path / "lanes"], text=True) == "0 0\n"


@pytest.fixture(scope="module")
def blas(tmp_path_factory):
    header = in_cuda_wheels("include/cublasLt.h")
    if header is None:
        pytest.skip("cublasLt.h is missing: install this package's cuda extra")
    library = tmp_path_factory.mktemp("blas") / "libstand-in.so"
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", f"-I{os.path.dirname(header)}"]
    subprocess.run(["g++", *flags, PROGRAMS / "blas.cpp", "-o", library], check=True)
    return library


def test_the_first_library_that_loads_is_used(programs, blas):
    with_it, without = measure(programs, "gemm", f"library=/no/such.so:{blas}", "gemm", "library=/no/such.so")
    assert (with_it.engine, with_it.errors, with_it.verified, without.engine) == ("cublasLt", 0, 1, "own")


@pytest.mark.parametrize("call", [4, 14], ids=["exact", "hot"])
def test_a_product_that_was_never_written_does_not_pass(programs, blas, call):
    (result,) = measure(programs, "gemm", f"library={blas}", STOP_WRITING_AT=str(call))
    assert result.errors > 0
    assert (result.signature is not None) == (call == 14)
