#!/usr/bin/python3 -B
"""Compares a shared arena with threads, Boost.Interprocess and DPDK's mempool. Needs root."""

import argparse
import random
import sys
from pathlib import Path

from driver import tables
from driver.host import MIB, Command, Failure, output_of, unwind_on_signals
from driver.product import Build, configured
from driver.results import OURS, Results
from driver.targets import judge_sharing

ARENAS = f"""
[arena.heap]
size = {16 * MIB}
backing = "thp"
[arena.private]
size = {256 * MIB}
when_full = "fail"
[arena.shared]
size = {256 * MIB}
shared = true
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="default: build")
    parser.add_argument("--rounds", type=int, default=9, help="default: 9")
    parser.add_argument("--seconds", type=float, default=0.2, help="of each run (default: 0.2)")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    build = Build(arguments.build)
    ours = build.sharing
    runs: dict[tuple[str, str], Command] = {
        ("hand-over", OURS): [ours, "processes"],
        ("hand-over", "threads"): [ours, "threads"],
        ("hand-over", "Boost.Interprocess"): [ours, "boost"],
        ("bursts", OURS): [ours, "bursts"],
        ("bursts", "DPDK"): [build.dpdk_bursts],
    }
    results = Results()
    with configured(build, ARENAS, with_daemon=True) as config:
        environment = {"HUGESLAB_CONFIG": str(config), "HUGESLAB_ARENA": "heap"}
        for _ in range(arguments.rounds):
            for (load, label), command in random.sample(list(runs.items()), len(runs)):
                ns = float(output_of([*command, str(arguments.seconds)], environment).split()[-1])
                results.add("sharing", load, label, {"ns": ns})
    section = results.section("sharing")
    rows = [
        [f"{load}, {label}", tables.spread(section, load, label), tables.number(least)]
        for load, label in runs
        if (least := section.least(load, label))
    ]
    print(tables.table("ns for a block handed over, or a burst", ["", "median", "least"], rows))
    print(tables.targets(judge_sharing(section)), end="")


if __name__ == "__main__":
    unwind_on_signals()
    try:
        main()
    except (Failure, OSError) as failure:
        sys.exit(f"sharing.py: {failure}")
