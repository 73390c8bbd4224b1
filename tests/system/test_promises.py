"""No kernel, a hard cap that can be reached, and fast paths that stay short."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import MIB


def trace(build, workdir, env):
    """Each thread's page faults, and its system calls between its two marks."""
    preload = [f"-E{k}={v}" for k, v in env.items() if k.startswith(("LD_", "HUGESLAB", "GLIBC"))]
    command = ["strace", "-ff", "-o", workdir / "trace", *preload, build.program("no_kernel")]
    faults = [int(line) for line in subprocess.check_output(command, text=True).split()]
    calls = []
    for thread in workdir.glob("trace.*"):
        parts = re.split(r"^getrusage\(RUSAGE_THREAD.*\n", thread.read_text(), flags=re.M)
        if len(parts) == 3:
            calls.append(parts[1].splitlines())
    assert len(faults) == len(calls) == 4
    return faults, calls


@pytest.mark.parametrize(
    "backing, tunables",
    [("reserved", ""), ("hugetlb", ""), ("thp", ""), ("reserved", "glibc.pthread.rseq=0")],
)
def test_no_fault_and_no_system_call(build, workdir, arena, backing, tunables):
    env = arena(backing=backing, size="512MiB") | {"GLIBC_TUNABLES": tunables}
    assert trace(build, workdir, env) == ([0] * 4, [[]] * 4)


def test_glibc_fails_that_test(build, workdir):
    faults, calls = trace(build, workdir, {})
    assert all(faults) and all(calls)


@pytest.mark.parametrize("tunables", ["", "glibc.pthread.rseq=0"])
def test_each_size_can_fill_a_capped_arena_in_turn(build, arena, tunables):
    env = arena(size="256MiB", when_full="fail") | {"GLIBC_TUNABLES": tunables}
    sizes = [64, 32 << 10, 64, 4 * MIB, 1000, 200 << 10]
    filled = subprocess.check_output([build.program("fill"), *map(str, sizes)], env=env).split()
    assert len(filled) == len(sizes)
    for size, got in zip(sizes, map(int, filled), strict=True):
        share = 0.8 if size == 200 << 10 else 0.9  # that size is rounded up by 12%
        assert share * 256 * MIB <= got <= 256 * MIB, size


# Sized delete first sees whether the unsized one is replaced, and aligned new rounds the size.
@pytest.mark.parametrize(
    "symbol, most",
    [
        *((each, 25) for each in ("malloc", "free", "_Znwm", "_ZdlPv", "_ZdlPvSt11align_val_t")),
        *((each, 29) for each in ("_ZdlPvm", "_ZdlPvmSt11align_val_t", "_ZnwmSt11align_val_t")),
    ],
)
def test_fast_path_is_pinned(build, symbol, most):
    listing = subprocess.check_output(
        ["objdump", "--no-show-raw-insn", f"--disassemble={symbol}", build.library], text=True
    )
    instructions = re.findall(r"^ +[0-9a-f]+:\t(.*)", listing, flags=re.M)
    instructions = [each for each in instructions if each != "endbr64"]  # with -fcf-protection
    path = instructions[: [each.split()[0] for each in instructions].index("ret") + 1]
    assert any("%fs:" in each for each in path), "this is not the rseq section"
    assert len(path) <= most, listing
    forbidden = r"call|lock|xchg|fence|push|pop|%rsp|jmp"
    assert not [each for each in path if re.search(forbidden, each.split("#")[0].split("<")[0])]


@pytest.mark.parametrize("library, kind", [("shared", "U"), ("static", "W")])
def test_sized_delete_honours_a_replaced_unsized_one(build, library, kind):
    program = build.root / f"tests/unit/new_forms_{library}"
    symbols = subprocess.check_output(["nm", program], text=True)
    for sized in ("_ZdlPvm", "_ZdlPvmSt11align_val_t"):
        # The C++ runtime's would have a version, or be strong.
        assert re.search(rf" {kind} {sized}$", symbols, flags=re.M), "that is not hugeslab's"
    assert subprocess.check_output([program], text=True) == "done\n"


def test_needs_only_glibc(build):
    dynamic = subprocess.check_output(["readelf", "-d", build.library], text=True)
    needed = set(re.findall(r"NEEDED.*\[([a-z+_]+)", dynamic))
    assert "libc" in needed and needed <= {"libc", "libm", "ld"}


@pytest.mark.parametrize("library", ["library", "checked"])
def test_exports_exactly_the_listed_names(build, library):
    symbols = subprocess.check_output(
        ["nm", "-D", "--defined-only", "-j", getattr(build, library)], text=True
    )
    assert (
        sorted(symbols.split()) == (Path(__file__).parents[1] / "exports.txt").read_text().split()
    )
