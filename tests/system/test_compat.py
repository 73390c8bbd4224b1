"""The names of glibc and jemalloc beside malloc itself."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import MIB

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
EXAMPLE_CONFIG = PROGRAMS.parents[1] / "examples/hugeslab.toml"
JEMALLOC = "libjemalloc.so.2"


def run(*command, env=None):
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def symbols(path, *flags):
    return {line.split()[-1] for line in run("nm", "-D", *flags, path).stdout.splitlines()}


def libraries_of(program):
    return dict(re.findall(r"(\S+) => (\S+)", run("ldd", program).stdout))


@pytest.mark.parametrize("case", ["statistics", "saturation", "trim", "tuning", "pages"])
def test_glibc_names(build, case):
    run(build.program("glibc_names"), case, env=build.environment())


@pytest.mark.parametrize("library", ["library", "checked", "glibc"])
def test_posix_memalign_sets_errno_as_glibcs_does(build, library):
    env = {} if library == "glibc" else build.environment(library=getattr(build, library))
    run(build.program("glibc_names"), "alignment_errors", env=env)


@pytest.mark.parametrize("library", ["library", "checked"])
def test_no_call_acts_on_a_pending_cancellation(build, library):
    env = build.environment(EXAMPLE_CONFIG, "heap", getattr(build, library))
    done = run(build.program("cancelled"), env=env)
    assert "in use bytes" in done.stderr and "Allocated:" in done.stderr
    assert ElementTree.XML(done.stdout).tag == "malloc"


def test_glibc_reports_describe_this_heap(build):
    done = run(build.program("glibc_names"), "reports", env=build.environment())
    live = pytest.approx(20000 * 1024, rel=0.01)
    total = re.search(r"Total.*\nsystem bytes += +(\d+)\nin use bytes += +(\d+)\n", done.stderr)
    assert (int(total[1]), int(total[2])) == (pytest.approx(64 * MIB, rel=0.05), live)

    size = {each.get("type"): int(each.get("size", 0)) for each in ElementTree.XML(done.stdout)}
    assert size["current"] == int(total[1])
    assert size["current"] - size["fast"] - size["rest"] == live


def test_static_link_leaves_out_glibcs_malloc(build, tmp_path):
    program, link_map = tmp_path / "static", tmp_path / "map"
    archive = build.library.with_suffix(".a")
    link = ["-static", archive, "-lstdc++", "-lm", f"-Wl,-Map={link_map}"]
    run("cc", "-D_GNU_SOURCE", "-fno-builtin", "-o", program, PROGRAMS / "glibc_names.c", *link)
    members = set(re.findall(r"libc\.a\((.*?)\)", link_map.read_text()))
    assert "fprintf.o" in members and "malloc.o" not in members
    run(program, "statistics")


@pytest.mark.parametrize(
    "case",
    "sizes early moving zeroing errors types settings invariants".split()
    + "own_arena short_lived_arenas counting dropping bound_threads".split(),
)
@pytest.mark.parametrize("library", ["library", "checked", "jemalloc"])
def test_jemalloc_names_act_as_on_jemalloc(build, library, case):
    env = build.environment()
    env["LD_PRELOAD"] = JEMALLOC if library == "jemalloc" else str(getattr(build, library))
    assert run(build.program("jemalloc_names"), case, env=env).stderr == ""


@pytest.mark.parametrize("case", ["dropping_together", "bound_threads"])
@pytest.mark.parametrize(
    "setting", [{}, {"HUGESLAB_PROFILE": "4KiB"}, {"GLIBC_TUNABLES": "glibc.pthread.rseq=0"}]
)
def test_threads_drop_created_arenas_on_every_path(build, case, setting):
    run(build.program("jemalloc_names"), case, env=build.environment() | setting)


@pytest.mark.parametrize("library", ["library", "checked"])
def test_xallocx_shrinks_and_grows_in_place(build, library):
    env = build.environment(library=getattr(build, library))
    run(build.program("jemalloc_names"), "in_place", env=env)


@pytest.mark.parametrize("case", ["mibs", "statistics"])
def test_mallctl_describes_this_heap(build, case):
    run(build.program("jemalloc_names"), case, env=build.environment())


@pytest.mark.parametrize("backing", ["thp", "reserved"])
def test_statistics_stay_out_of_the_kernel(build, arena, backing):
    """The exit code is the number of faults, and a system call is SIGSYS."""
    done = subprocess.run([build.program("jemalloc_names"), "cron"], env=arena(backing=backing))
    assert done.returncode == 0


def test_malloc_stats_print(build):
    done = run(build.program("jemalloc_names"), "reports", env=build.environment())
    stats = json.loads(done.stdout)["jemalloc"]["stats"]
    assert stats["allocated"] == pytest.approx(10 * MIB, rel=0.01)
    assert stats["resident"] == 64 * MIB
    assert f"Allocated: {stats['allocated']}, active: {stats['active']}," in done.stderr


@pytest.mark.parametrize("library", ["library", "checked"])
def test_no_function_is_left_to_jemalloc_or_glibc(build, library):
    """Debian's Redis links jemalloc, which would serve any name that we don't."""
    linked = libraries_of(shutil.which("redis-server"))
    jemalloc = {name for name in symbols(linked[JEMALLOC], "--defined-only") if name[:3] != "je_"}
    glibc = symbols(linked["libc.so.6"], "--defined-only", "--without-symbol-versions")
    family = r"(__libc_)?(mall(info2?|opt|oc(_(trim|stats|info|usable_size))?)|(c|re|p?v)alloc)"
    wanted = jemalloc | {name for name in glibc if re.fullmatch(family, name)}
    assert {"mallctl", "nallocx", "mallinfo2", "__libc_valloc"} <= wanted
    assert wanted - symbols(getattr(build, library), "--defined-only") == {"malloc_conf"}
