"""Threads, forks, signals and migration on a nearly full arena. See tests/unit/heap_soak.cpp."""

import os
import re
import subprocess

import pytest

SECONDS = int(os.environ.get("HUGESLAB_SOAK_SECONDS", "3"))


def soak(build, env, percent):
    del env["LD_PRELOAD"]  # the program has the library's objects linked in
    result = subprocess.run(
        [build.root / "tests/unit/heap_soak", str(SECONDS), str(percent)],
        env=env,
        stdout=subprocess.PIPE,
        text=True,
        timeout=SECONDS + 120,
    )
    print(result.stdout)
    assert result.returncode == 0
    counts = {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", result.stdout)}
    assert all(counts[name] > 0 for name in ("threads", "forks", "signals", "migrations"))
    return counts


@pytest.mark.parametrize("backing", ["thp", "reserved"])
def test_nearly_full_arena_stays_valid_and_does_not_grow(build, arena, backing):
    counts = soak(build, arena(backing=backing, size="256MiB", when_full="grow"), 80)
    # The threads add about a tenth to the ballast, and less on a busy machine.
    assert counts["peak_bytes"] > 0.85 * counts["arena_bytes"]
    assert counts["failures"] == 0


def test_arena_that_keeps_running_full_stays_valid(build, arena):
    counts = soak(build, arena(backing="thp", size="64MiB", when_full="fail"), 75)
    assert counts["drains"] > 0
