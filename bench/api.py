#!/usr/bin/python3
"""Times regions and batches against what they replace. Fails if a target is missed.

Regions must beat std::pmr::monotonic_buffer_resource over tuned jemalloc, and a burst of 32 must
cost at most half of 32 single calls. docs/api.md has the method.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from driver.allocators import Allocator, debian_library, tuning
from driver.host import Command, Environment, Failure, output_of, say
from driver.product import Build

# On transparent huge pages, like tuned jemalloc.
ARENAS = "".join(
    f'[arena.{name}]\nsize = "64MiB"\nbacking = "thp"\n' for name in ("heap", "packets")
)

Run = tuple[Command, Environment]


def medians(runs: Sequence[Run], rounds: int) -> list[float]:
    """The contestants take turns on one CPU, so that a noisy moment hits them alike."""
    cpu = max(os.sched_getaffinity(0))
    times = [[float(output_of(*run, cpu)) for run in runs] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def regions(ours: Run, theirs: Run, rounds: int) -> bool:
    print("| Objects | Calls | Region, ns | Monotonic buffer, ns | Ratio |\n|--:|---|--:|--:|--:|")
    ratios = []
    for objects in (8, 100, 10_000):
        for way in ("direct", "virtual"):
            load = ["request", way, str(objects)]
            region, peer = medians([([*cmd, *load], env) for cmd, env in (ours, theirs)], rounds)
            ratios.append(region / peer)
            print(f"| {objects:,} | {way} | {region:,.0f} | {peer:,.0f} | {ratios[-1]:.2f} |")
    return max(ratios) < 1


def bursts(ours: Run, rounds: int) -> bool:
    print("| Size | Batch, ns | `hugeslab_alloc`, ns | `malloc`, ns | Ratio to the faster |")
    print("|--:|--:|--:|--:|--:|")
    command, environment = ours
    ratios = []
    for size in (64, 2048):
        ways = ("batch", "arena", "malloc")
        runs = [([*command, "burst", way, str(size)], environment) for way in ways]
        batch, arena, malloc = medians(runs, rounds)
        ratios.append(batch / min(arena, malloc))
        print(f"| {size:,} | {batch:.0f} | {arena:.0f} | {malloc:.0f} | {ratios[-1]:.2f} |")
    return max(ratios) <= 0.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="Meson's build folder")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=9, metavar="1..99")
    arguments = parser.parse_args()
    build = Build(arguments.build.resolve())

    jemalloc = Allocator("jemalloc", debian_library("jemalloc"))
    tuned = {"LD_PRELOAD": str(jemalloc.library), **tuning(jemalloc, build, None)}
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        config.write(ARENAS)
        config.flush()
        chosen = {"HUGESLAB_CONFIG": config.name, "HUGESLAB_ARENA": "heap"}
        ours = ([build.root / "bench/api_loads"], chosen)
        theirs = ([build.root / "bench/api_loads_peer"], tuned)
        met = {"regions": regions(ours, theirs, arguments.rounds)}
        print()
        met["bursts"] = bursts(ours, arguments.rounds)
    print()
    for target, is_met in met.items():
        print(f"{target}: {'met' if is_met else 'MISSED'}")
    return 0 if all(met.values()) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Failure, OSError) as failure:
        say(f"api.py: {failure}")
        sys.exit(2)
