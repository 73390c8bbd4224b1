"""hugeslab.h and hugeslab.hpp, through the programs in tests/programs that link them."""

import json
import re
import subprocess

import pytest
from harness import MIB, arena_toml

MALLOC, CONFIGURED, FALLBACK, CHILD, GROWN, SPILLED, PAGES, DRAINED, FAILED = (
    1 << bit for bit in range(9)
)
HEAP = arena_toml("heap", size="32MiB", backing="thp")


def packets(**keys):
    return arena_toml("packets", **{"size": "16MiB", "backing": "thp", "when_full": "fail"} | keys)


@pytest.fixture
def on(build, workdir):
    """on(toml) is the environment of a process with that file, and "heap" behind malloc."""

    def prepare(toml=None, arena="heap", library=None):
        toml = toml or HEAP + packets()
        config = workdir / "hugeslab.toml"
        config.write_text(f'{toml}[daemon]\nsocket = "{workdir}/nobody-listens"\n')
        return build.environment(config, arena, library)

    return prepare


@pytest.fixture
def api(build):
    def run(env, *arguments, launcher=()):
        command = [*launcher, build.program("api"), *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.mark.parametrize("tunables", ["", "glibc.pthread.rseq=0"])
@pytest.mark.parametrize(
    "scenario", ["blocks", "full", "mixed_batches", "regions", "marks", "scribble", "forked"]
)
def test_scenario(api, on, scenario, tunables):
    said = api(on() | {"GLIBC_TUNABLES": tunables}, scenario).stderr.splitlines()
    assert ["the allocation failed" in line for line in said] == [True] * (scenario == "full")


@pytest.mark.parametrize("scenario", ["blocks", "full", "mixed_batches", "regions", "marks"])
def test_scenario_on_the_checked_library(api, build, on, scenario):
    api(on(library=build.checked), scenario, "checked")


def test_cpp(build, on):
    subprocess.run([build.program("api_cpp")], env=on(), check=True)


def test_a_reserved_arena_is_leased_once_and_survives_a_fork(api, daemon):
    served = daemon(HEAP + packets(backing="reserved"))
    for scenario in ("blocks", "forked"):
        assert api(served.environment("heap"), scenario).stderr == ""
    assert served.log().count("leased to") == 2


def test_the_figures_are_those_of_status(build, on, spawn):
    process = spawn([build.program("api"), "figures"], env=on())
    ours = json.loads(process.stdout.readline())
    status = json.loads(subprocess.check_output([build.cli, "status", str(process.pid), "--json"]))
    (theirs,) = status["other_arenas"]
    assert ours == {key: theirs[key] for key in ours}
    assert ours["arena_bytes"] == 16 * MIB


@pytest.mark.parametrize("tunables", ["", "glibc.pthread.rseq=0"])
def test_no_fault_and_no_system_call(build, workdir, daemon, tunables):
    served = daemon(HEAP + packets(backing="reserved", size="128MiB"))
    env = served.environment("heap") | {"GLIBC_TUNABLES": tunables}
    settings = [f"-E{k}={v}" for k, v in env.items() if k.startswith(("HUGESLAB", "GLIBC"))]
    command = ["strace", "-ff", "-o", workdir / "trace", *settings, build.program("api_threads")]
    assert subprocess.check_output(command, text=True) == "0\n"
    traces = [thread.read_text() for thread in workdir.glob("trace.*")]
    spans = [re.split(r"^getrusage\(RUSAGE_THREAD.*\n", each, flags=re.M) for each in traces]
    assert [parts[1] for parts in spans if len(parts) == 3] == [""] * 8


def test_a_warmed_threads_first_request_takes_no_fault_and_no_refill(api, on):
    env = on(HEAP + packets(size="32MiB"))
    assert api(env, "first_request", "warm").stdout.split() == ["0"] * 4
    assert min(map(int, api(env, "first_request", "cold").stdout.split())) > 10


def test_warming_stays_within_the_stack_and_the_room(api, on):
    api(on(), "warming_within_limits")


def test_no_block_straddles_two_ranges(api, on):
    api(on(HEAP + packets(size="1200MiB", cores=[0])), "fences")


@pytest.mark.parametrize(
    "name, mib, least_mib",
    [("packets", 8, 6), ("packets", 64, 60), ("heap", 32, 32)],
)
def test_ranges_are_whole_pages_and_hold_every_block(api, on, name, mib, least_mib):
    toml = arena_toml("heap", size="32MiB", backing="thp", when_full="fail", cores=[0])
    done = api(on(toml + packets(size=f"{mib}MiB", cores=[0])), "range_shape", name)
    alignment, size = map(int, done.stdout.split())
    assert alignment == 2 * MIB and size >= least_mib * MIB


@pytest.mark.parametrize("mib", [2, 6])
def test_an_arena_too_small_for_whole_pages_keeps_its_room(api, on, mib):
    done = api(on(HEAP + packets(size=f"{mib}MiB", cores=[0])), "range_shape", "packets")
    alignment, size = map(int, done.stdout.split())
    assert alignment >= 64 << 10 and size > (mib - 1) * MIB


def test_a_foreign_mapping_is_in_no_arena(api, on):
    api(on(), "foreign_mappings")


def test_a_large_malloc_arena_has_no_ranges(api, on):
    log = api(on(packets(size="1026MiB", cores=[0]), "packets"), "unfenced").stderr
    assert "over 1 GiB" in log and "an arena of their own" in log


@pytest.mark.parametrize(
    "name, code, cause",
    [
        ("pakets", "ENOENT", 'no arena "pakets". Add it, or open one of: heap, packets.'),
        ("", "EINVAL", "1 to 63 ASCII letters"),
        (None, "EINVAL", "1 to 63 ASCII letters"),
        ("packets", "ENOENT", "can't reach hugeslabd"),
    ],
)
def test_open_says_why_it_fails(api, on, name, code, cause):
    done = api(on(HEAP + packets(backing="reserved")), "refusal", *[name] * (name is not None))
    assert done.stdout.startswith(code) and cause in done.stdout and done.stderr == ""


def test_the_limit_of_open_arenas(api, on):
    small = "".join(arena_toml(f"a{index}", size="2MiB", backing="thp") for index in range(16))
    assert "at most 16 arenas" in api(on(HEAP + small), "too_many").stderr


def test_verify(api, build, on):
    def verdict(env, *arguments, **options):
        failed, _, why = api(env, *arguments, **options).stdout.partition(" ")
        return int(failed), why.strip()

    assert verdict(on(), "verdict", "packets") == (0, "")

    failed, why = verdict(build.environment(), "verdict")
    assert failed == CONFIGURED and "HUGESLAB_ARENA" in why

    lenient = on(HEAP + packets(backing="reserved", if_unavailable="thp"))
    failed, why = verdict(lenient, "verdict", "packets")
    assert failed == FALLBACK and '"packets"' in why and "can't reach hugeslabd" in why

    failed, why = verdict(on(), "verdict", launcher=["sh", "-c", '"$@"; exit $?', "sh"])
    assert failed == CHILD | PAGES and 'children = "lease"' in why

    failed, why = verdict(on(), "verdict_after_growth")
    assert failed == GROWN and 'arena "heap" was full' in why

    failed, why = verdict(on(), "verdict_after_drain")
    assert failed == DRAINED and 'arena "packets" was so full that it interrupted' in why

    failed, why = verdict(on(), "verdict_after_failure")
    assert failed & ~DRAINED == FAILED and '"packets" had no room for 1 of its allocations' in why

    failed, why = verdict(on(), "verdict_after_split")
    assert failed == PAGES and why.startswith('2 MiB of arena "heap"')

    displaced = on() | {"LD_PRELOAD": "libc.so.6"}
    failed, why = verdict(displaced, "verdict")
    assert failed == MALLOC and "another allocator" in why
    assert api(displaced, "refusal", "packets").stdout.startswith("EOPNOTSUPP another allocator")
