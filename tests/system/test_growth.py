"""An arena that overflows degrades gently. The loads are in tests/programs/outgrown.c."""

import resource
import subprocess

import pytest
from harness import MIB

KIB = 1024
ARENA_MIB = 64


@pytest.fixture
def outgrown(build):
    """Runs a case, by default on the embedded arena, and returns its figure."""

    def run(*case, env=None):
        command = [build.program("outgrown"), *map(str, case)]
        return int(subprocess.check_output(command, env=env or build.environment(), timeout=300))

    return run


@pytest.mark.parametrize("threads, mib", [(512, 512), (5120, 5120)])
def test_a_crowd_grows_with_no_nap_and_no_call_that_glibc_lacks(outgrown, threads, mib):
    assert outgrown("crowd", threads, mib) == 1


def test_so_does_an_arena_that_logs_its_growth(outgrown, arena, capfd):
    assert outgrown("crowd", 8, 100, env=arena(backing="thp", size="8MiB")) == 1
    assert "has grown" in capfd.readouterr().err


@pytest.mark.parametrize("mib, size", [(200, 200 * MIB), (2000, 2000 * MIB), (80, 100 * KIB)])
def test_nobody_waits_for_a_thread_that_is_stopped_while_it_grows(outgrown, mib, size):
    # The kernel itself may make a call sleep once in a while. Waiting would take tens of naps.
    assert outgrown("beside_stopped", mib, size) <= 5


@pytest.mark.parametrize("limit", [resource.RLIMIT_DATA, resource.RLIMIT_AS])
@pytest.mark.parametrize("mib, size", [(300, 4000), (300, 100 * KIB), (3000, 1100 * KIB)])
def test_only_what_does_not_fit_a_limit_fails(outgrown, limit, mib, size):
    assert outgrown("limited", mib, size, limit) == 1


@pytest.mark.parametrize(
    "mib, size, keep", [(400, MIB, 0), (400, 500, 0), (400, 30 * KIB, 200), (4000, 8 * KIB, 0)]
)
def test_what_is_idle_goes_back_with_no_further_call(outgrown, mib, size, keep):
    assert outgrown("idle", mib, size, keep) <= mib / 6


@pytest.mark.parametrize(
    "count, size, small",
    [(1000, MIB, 0), (10_000, MIB, 0), (10_000, 100 * KIB, 0), (2000, 300 * KIB, 8000)],
)
def test_memory_follows_what_is_touched(outgrown, count, size, small):
    assert outgrown("sparse", count, size, small) <= count * (small + 6 * KIB) / MIB + 8


@pytest.mark.parametrize("count, size", [(1, 100 * MIB), (1, 1000 * MIB), (1500, 200 * KIB)])
def test_a_large_calloc_touches_nothing_beyond_the_arena(outgrown, count, size):
    in_arena = ARENA_MIB if size < ARENA_MIB * MIB else 0
    assert outgrown("recycled", count, size) <= in_arena + count * 8 * KIB / MIB


@pytest.mark.parametrize("threads, keeps", [(4, 0), (40, 0), (4, 1)])
def test_threads_that_run_during_start_up_lose_nothing_for_good(outgrown, threads, keeps):
    assert outgrown("early", threads, keeps) - outgrown("early", 0, 0) <= 4
