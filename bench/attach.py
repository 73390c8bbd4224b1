"""attach.py BUILD: what a lease of a filled 1 GiB arena adds to a program's start. Needs root."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from driver.host import MIB, Environment, Failure, unwind_on_signals
from driver.product import Build, private_arena

STARTS = 11


def milliseconds_to_run(environment: Environment) -> float:
    start = time.perf_counter()
    subprocess.run(["/bin/true"], env=environment, check=True)
    return (time.perf_counter() - start) * 1000


def main(build: Build) -> None:
    plain, leased = [], []
    for _ in range(STARTS):
        with private_arena(build, 1024 * MIB, "reserved") as config:
            plain.append(milliseconds_to_run({}))
            preload = {"LD_PRELOAD": str(build.library), "HUGESLAB_CONFIG": str(config)}
            leased.append(milliseconds_to_run(preload))
    for name, times in ("plain", plain), ("on a lease", leased):
        print(f"/bin/true {name}: median {statistics.median(times):.1f} ms, worst {max(times):.1f}")


if __name__ == "__main__":
    unwind_on_signals()
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(Build(Path(sys.argv[1])))
    except (Failure, OSError) as failure:
        sys.exit(f"attach.py: {failure}")
