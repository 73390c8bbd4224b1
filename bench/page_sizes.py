"""A pointer chase over one large block, on pages of 2 MiB and of 1 GiB in turn. Needs root."""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from driver.host import MIB, Failure, check_exit, spawn, unwind_on_signals
from driver.product import Build, private_arena

PAGE_SIZES = {"1 GiB": 1024 * MIB, "2 MiB": 2 * MIB}  # while whole gibibytes are still free
STEPS = 2_000_000


def start_chase(stack: ExitStack, build: Build, mib: int, page_size: int) -> Callable[[], float]:
    """Returns a function that runs one round, and gives its nanoseconds for each link."""
    with_metadata = mib * MIB * 11 // 10 + 16 * MIB
    config = stack.enter_context(private_arena(build, with_metadata, "reserved", "fail", page_size))
    environment = {"LD_PRELOAD": str(build.library), "HUGESLAB_CONFIG": str(config)}
    command = [str(build.chase), str(mib), str(STEPS)]
    pipe = subprocess.PIPE
    chase = stack.enter_context(spawn(command, environment, stdin=pipe, stdout=pipe, stderr=pipe))

    def one_round() -> float:
        assert chase.stdin and chase.stdout and chase.stderr
        print(file=chase.stdin, flush=True)
        line = chase.stdout.readline()
        if not line:
            check_exit("chase", chase, chase.stderr.read())
        return float(line)

    one_round()
    if (got := build.status(chase.pid)["page_size"]) != page_size:
        raise Failure(f"the chase is on pages of {got} bytes, not {page_size}.")
    return one_round


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument(
        "--mib",
        type=int,
        default=4096,
        choices=[1 << n for n in range(6, 21)],
        metavar="MIB",
        help="the block's size, a power of two (default: 4096)",
    )
    parser.add_argument("--rounds", type=int, default=11, choices=range(1, 1000), metavar="COUNT")
    options = parser.parse_args()

    with ExitStack() as stack:
        chases = {
            name: start_chase(stack, Build(options.build), options.mib, page_size)
            for name, page_size in PAGE_SIZES.items()
        }
        rounds = [{name: run() for name, run in chases.items()} for _ in range(options.rounds)]
    for name in chases:
        times = [each[name] for each in rounds]
        print(
            f"{options.mib} MiB on pages of {name}: median {statistics.median(times):.1f} ns "
            f"for each link, from {min(times):.1f} to {max(times):.1f}"
        )


if __name__ == "__main__":
    unwind_on_signals()
    try:
        main()
    except (Failure, OSError) as failure:
        sys.exit(f"page_sizes.py: {failure}")
