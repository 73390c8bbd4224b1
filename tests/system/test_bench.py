"""The benchmark's structure and its checks. Nothing here depends on how long anything took."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import MIB, wait_until

BENCH = Path(__file__).resolve().parents[2] / "bench"
sys.path.insert(0, str(BENCH))

from driver import entries, memory, plots, targets  # noqa: E402
from driver.allocators import VARIANTS, Allocator, debian_library, variants_of  # noqa: E402
from driver.loads import Load  # noqa: E402
from driver.product import Build  # noqa: E402
from driver.results import Results  # noqa: E402
from driver.shapes import CPUS, Shape, shapes  # noqa: E402

BRIEFLY = ["--repeats", "1", "--finals", "1", "--seconds", "0.002", "--no-plots"]


@pytest.fixture
def compare(build, workdir):
    if not (build.root / "bench/loads").exists():
        pytest.skip("needs the build option bench")
    return [BENCH / "compare.py", "--build", build.root, "--output", workdir, *BRIEFLY]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_every_load_completes_on_hugeslab(build, compare):
    loads = [json.loads(line) for line in run(build.root / "bench/loads").stdout.splitlines()]
    judged = {
        "throughput": targets.STEADY_LOADS + targets.OTHER_LOADS,
        "bulk": targets.BULK_LOADS,
        "memory": targets.AGED_LOADS,
        "growth": targets.GROWTH_LOADS,
    }
    for section, names in judged.items():
        assert [load["name"] for load in loads if load["section"] == section] == names
    assert [load["name"] for load in loads if load["live_bytes"]] == targets.ARENA_LOADS
    for load in loads:
        if load["section"] in ("throughput", "bulk", "scaling", "growth"):
            command = [build.root / "bench/loads", load["name"], "--seconds", "0.002"]
            result = run(*command, env=build.environment())
            assert result.returncode == 0, (load, result.stderr)
            assert json.loads(result.stdout)["operations"] > 0


def test_each_section_measures_what_it_says(compare, workdir, pool):
    loads = "small-8k,sized-delete,tail,redis-churn,python-json,g++,threads-few,aged-random"
    only = ["--loads", loads, "--only", "hugeslab,jemalloc", "--variants", "shipped"]
    sections = ["throughput", "bulk", "tail", "programs", "scaling", "memory"]
    result = run(*compare, *sections, *only)
    assert result.returncode == 0, result.stderr
    assert result.stdout == (workdir / "results.md").read_text()
    document = json.loads((workdir / "results.json").read_text())
    assert document["setting"]["backing"].startswith("reserved")
    results = Results(document["sections"])
    speed, bulk, tail, programs, scaling, space = map(results.section, document["sections"])

    assert speed.labels() == ["hugeslab", "jemalloc", "empty calls"]
    assert bulk.labels() == scaling.labels() == ["hugeslab", "jemalloc"]
    for who in ("hugeslab", "jemalloc"):
        assert speed.finals("small-8k", who) and bulk.finals("sized-delete", who)
    for load in ("redis-churn", "python-json", "g++"):
        (ours,), (theirs,) = (programs.finals(load, who) for who in ("hugeslab", "jemalloc"))
        assert ours["operations"] == theirs["operations"] >= (1 if load == "g++" else 100)
        assert programs.lead(load, "jemalloc") == pytest.approx(theirs["ns"] / ours["ns"])
    assert programs.median("g++", "hugeslab", "faults") > 1000  # the compiler maps its own trees
    # 8,192 blocks of 528 B on average.
    assert all(4 * MIB < space.median("small-8k", who, "peak_bytes") for who in space.labels())
    # More than the working set, and not simply the whole arena.
    for who in ("hugeslab", "jemalloc"):
        assert 64 * MIB < space.median("aged-random", who, "peak_bytes") < 1024 * MIB

    ours, theirs = (tail.loads["tail"][label][0] for label in ("hugeslab", "jemalloc"))
    assert ours["all.count"] == ours["operations"] == theirs["operations"]
    assert ours["all.p50"] <= ours["all.p99.9"] <= ours["all.p99.99"] <= ours["all.max"]
    assert ours["hugetlb_bytes"] == 1024 * MIB and ours["refills"] > 0
    assert ours["faults"] < 20 < theirs["faults"]
    assert ours["syscalls"] == 0 < theirs["syscalls"]

    plots.draw(results, workdir)
    assert {path.name for path in workdir.glob("*.png")} == {
        "throughput.png",
        "bulk.png",
        "tail.png",
    }


def test_hugeslab_runs_in_the_shapes_that_the_tables_name(compare, workdir, pool):
    only = ["--loads", "mid-2k,busy-small,grow-mid", "--only", "hugeslab,jemalloc"]
    result = run(*compare, "arenas", "busy", "growth", "--quick", *only)
    assert result.returncode == 0, result.stderr
    results = Results(json.loads((workdir / "results.json").read_text())["sections"])
    arenas, busy, growth = map(results.section, ("arenas", "busy", "growth"))

    # Its 33 MiB are more than a quarter of the embedded default.
    fitting = [each for each in shapes(CPUS) if (each.arena, each.fill) != ("default", 0.25)]
    assert set(arenas.labels()) == {*map(targets.ours_in, fitting), "jemalloc pre-warmed"}
    for shape in fitting:
        (sample,) = arenas.finals("mid-2k", targets.ours_in(shape))
        assert sample["possible_cpus"] == shape.cpus
        assert sample["arena_bytes"] == {"default": 64, "1 GiB": 1024}[shape.arena] * MIB
        # The classes round each size up.
        assert 1 <= sample["live_bytes"] / sample["arena_bytes"] / shape.fill < 1.12

    few, many = (
        busy.median("busy-small", targets.ours_in(Shape("1 GiB", 0.25, cpus)), "cached_bytes")
        for cpus in (2, 64)
    )
    assert 0 < 4 * few < many

    (ours,) = growth.finals("grow-mid", "hugeslab default")
    assert ours["arena_bytes"] == 64 * MIB and ours["grown_bytes"] >= 256 * MIB
    for label in growth.labels():
        assert 250 * MIB < growth.median("grow-mid", label, "resident_bytes") < 400 * MIB


def test_sharing_is_compared_with_each_peer(build, compare, pool):
    result = run(BENCH / "sharing.py", "--build", build.root, "--rounds=1", "--seconds=0.002")
    assert result.returncode == 0, result.stderr
    verdicts = result.stdout.partition("### Targets")[2]
    assert len(re.findall(r"\| +\d+\.\d\dx \|.*\| +(met|aim met|MISSED) \|", verdicts)) == 3


def test_a_peer_that_does_not_serve_malloc_is_refused(build, compare, pool):
    impostor = build.root / "bench/libempty.so"
    result = run(*compare, "tail", "--peer", f"impostor={impostor}", "--only", "impostor")
    assert result.returncode == 1
    assert f"{impostor} does not serve malloc" in result.stderr


def test_a_tcmalloc_without_per_cpu_caches_is_refused(compare, pool):
    other = debian_library("gperftools")
    result = run(*compare, "tail", "--peer", f"tcmalloc={other}", "--only", "tcmalloc")
    assert result.returncode == 1
    assert f"{other.resolve()} has no active per-CPU caches" in result.stderr


def test_variants_get_their_own_build_and_settings(build, compare):
    variants = variants_of("tcmalloc", Path("plain.so"), Path("tuned.so"), Build(build.root), None)
    preloads = []
    for variant in variants:
        with variant.environment(Build(build.root)) as environment:
            assert environment["GLIBC_TUNABLES"] == "glibc.pthread.rseq=0"
            preloads.append(environment["LD_PRELOAD"].split(":")[0])
    assert preloads == ["plain.so", "tuned.so", "tuned.so"]


def test_the_shim_advises_a_librarys_mappings_and_not_the_programs(build, compare, workdir):
    (workdir / "map.c").write_text("""
        #include <sys/mman.h>
        void* NAME(void) { return mmap(0, 4 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
    """)
    (workdir / "main.c").write_text("""
        #include <stdio.h>
        void *in_program(void), *in_library(void);
        int main(int argc, char** argv) {
          argc > 1 ? in_library() : in_program();
          FILE* maps = fopen("/proc/self/smaps", "r");
          for (int c; (c = getc(maps)) != EOF;) putchar(c);
        }
    """)
    library, program = workdir / "libmap.so", workdir / "program"
    for arguments in (
        ["-DNAME=in_library", "-shared", "-fPIC", "map.c", "-o", library],
        ["-DNAME=in_program", "map.c", "main.c", library, "-o", program],
    ):
        run("cc", *arguments, cwd=workdir, check=True)
    environment = {"LD_PRELOAD": str(Build(build.root).thp_shim)}
    assert " hg" in run(program, "library", env=environment, check=True).stdout
    assert " hg" not in run(program, env=environment, check=True).stdout


def test_a_misspelt_load_gets_the_choices(compare):
    result = run(*compare, "--loads", "one-blok")
    assert result.returncode == 1
    assert "no load 'one-blok'" in result.stderr and "one-block" in result.stderr


def test_a_killed_driver_gives_the_pool_back(compare, pool, spawn):
    before = pool.total
    driver = spawn([*compare, "--loads", "one-block", "--only", "glibc", "--seconds", "30"])
    assert driver.stdout.readline().startswith("- cpu")
    assert pool.free >= 1024
    driver.send_signal(signal.SIGKILL)
    wait_until(lambda: pool.total == before, "the pool is as it was")


@pytest.mark.parametrize("guess", [1, 7, 100, 101, 102, 5000])
@pytest.mark.parametrize("answer", [1, 2, 101, 333])
def test_the_search_finds_the_least_size(guess, answer):
    assert memory.least(lambda size: size >= answer, guess) == answer


def test_targets_are_judged_against_the_best_peer():
    results = Results()
    times = {"hugeslab": 10, "hugeslab-old": 1, "empty calls": 1, "jemalloc tuned": 40, "glibc": 13}
    for load in targets.STEADY_LOADS + targets.OTHER_LOADS + targets.BULK_LOADS:
        for label, ns in times.items():
            results.add(
                "bulk" if load in targets.BULK_LOADS else "throughput", load, label, {"ns": ns}
            )
    results.add("throughput", "large", "mimalloc pre-warmed", {"ns": 5})
    results.add("bulk", "tree", "mimalloc tuned", {"ns": 9})

    judged = [each for each in targets.judge(results) if each.outcome != "not run"]
    bulk, worst_bulk, steady, worst_steady, baseline, worst_other = judged
    assert (bulk.measured, bulk.outcome) == (pytest.approx((1.3**14 * 0.9) ** (1 / 15)), "aim met")
    assert (steady.measured, steady.outcome) == (pytest.approx(1.3), "met")
    assert (baseline.measured, baseline.outcome) == (pytest.approx(4), "aim met")
    assert (worst_bulk.measured, worst_bulk.outcome) == (0.9, "met") and "tree" in worst_bulk.what
    assert (worst_steady.measured, worst_steady.outcome) == (1.3, "aim met")
    assert (worst_other.measured, worst_other.outcome) == (0.5, "MISSED")

    for section, load in [("throughput", "fresh"), ("throughput", "large"), ("bulk", "map")]:
        del results.sections[section][load]["hugeslab"]
    assert {verdict.outcome for verdict in targets.judge(results)} == {"not run"}


def test_the_worst_shape_is_judged():
    results = Results()
    for load in targets.ARENA_LOADS:
        results.add("arenas", load, "glibc tuned", {"ns": 10, "final": True})
        for shape in shapes(CPUS):
            slow = (load, shape) == ("larson", Shape("default", 0.25, 256))
            ns = 12 if slow else 20 if shape.fill == 0.7 else 10
            results.add("arenas", load, targets.ours_in(shape), {"ns": ns, "final": True})
    cpus, mean, worst, *_ = targets.judge(results)
    assert (cpus.measured, cpus.outcome) == (pytest.approx(10 / 12), "MISSED")
    assert "larson, default 25% 256 CPUs" in cpus.what
    assert [(v.measured, v.outcome) for v in (mean, worst)] == [(pytest.approx(0.5), "MISSED")] * 2

    del results.sections["arenas"]["larson"]["hugeslab default 25% 256 CPUs"]
    assert targets.judge(results)[0].outcome == "not run"


def test_the_heats_narrow_the_field():
    load = Load("fresh", "throughput", "")
    field = [Allocator("hugeslab", Path())]
    field += [Allocator(n, Path(), v) for n in ("a", "b", "jemalloc") for v in VARIANTS]
    results = Results()
    for allocator, ns in zip(field, [99, 12, 11, 10, 40, 15, 13, 90, 80, 70], strict=True):
        results.add("throughput", "fresh", allocator.label, {"ns": ns})

    def labels(stage):
        return {
            each.label for each in stage("throughput", load, field, results.section("throughput"))
        }

    fastest = {"a pre-warmed", "b pre-warmed"}
    assert labels(entries.survivors) == fastest | {"a", "a tuned", "jemalloc tuned"}
    assert labels(entries.finalists) == fastest | {"hugeslab"}


def test_a_lucky_heat_does_not_decide():
    results = Results()
    for label, heat, final in [("hugeslab", 1, 10), ("lucky", 2, 30), ("fast", 9, 20)]:
        results.add("throughput", "fresh", label, {"ns": heat, "final": False})
        results.add("throughput", "fresh", label, {"ns": final, "final": True})
    results.add("throughput", "fresh", "fourth", {"ns": 15, "final": False})
    speed = results.section("throughput")
    assert list(speed.standings("fresh")) == ["fast", "lucky", "fourth"]
    assert speed.lead_over_best("fresh") == 2
