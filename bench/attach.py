"""attach.py BUILD: what a lease of a filled 1 GiB arena adds to a program's start. Needs root."""

import sys
from pathlib import Path

from driver.host import MIB, Command, Failure, spawn, unwind_on_signals
from driver.product import Build, private_arena


def main(build: Build) -> int:
    with private_arena(build, 1024 * MIB, "reserved") as config:
        command: Command = [build.command, "compare", "--config", config, "--against", "as-is"]
        with spawn([*command, "--", "/bin/true"], {}) as comparison:
            return comparison.wait()


if __name__ == "__main__":
    unwind_on_signals()
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        sys.exit(main(Build(Path(sys.argv[1]))))
    except (Failure, OSError) as failure:
        sys.exit(f"attach.py: {failure}")
