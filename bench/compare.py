#!/usr/bin/python3 -B
"""Compares hugeslab with other allocators. docs/benchmarks.md has the method."""

import argparse
import json
import re
import shlex
import shutil
import sys
import time
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from driver import tables
from driver.allocators import DEBIAN_PEERS, VARIANTS, debian_library, variants_of
from driver.entries import PLANS, QUICK_SECTIONS, TIMED_SECTIONS, loads_of
from driver.host import MIB, Failure, describe_machine, huge_page_pool, say, unwind_on_signals
from driver.loads import BUSY_LOADS, Load, list_loads
from driver.product import Build
from driver.programs import PROGRAMS
from driver.results import OURS
from driver.runner import Runner
from driver.targets import judge

POOL_BYTES = 2304 * MIB  # for hugeslab and one peer
WITHOUT_POOL = {"memory", "busy", "growth"}


def names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def peer(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    library = Path(path).expanduser().resolve()
    if not re.fullmatch(r"[\w.+-]+", name) or not library.is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is not one word, '=', and an existing file")
    if re.search(r"[\s:]", str(library)):
        raise argparse.ArgumentTypeError(f"LD_PRELOAD can't name {library}: it has a space or ':'")
    return name, library


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "sections",
        nargs="*",
        metavar="SECTION",
        help=f"{', '.join(PLANS)} (default: the timed ones)",
    )
    add("--build", type=Path, default=Path("build"), help="Meson's build folder (default: build)")
    add("--output", type=Path, help="folder for the results (default: BUILD/bench/results)")
    add("--peer", type=peer, action="append", default=[], metavar="NAME=PATH", help="add a peer")
    add(
        "--tuned",
        type=peer,
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="another build of a peer, for its tuned variants",
    )
    add("--only", type=names, metavar="A,B", help="only these allocators")
    add("--variants", type=names, metavar="A,B", help=f"only these of: {', '.join(VARIANTS)}")
    add("--loads", type=names, metavar="A,B", help="only these loads")
    add("--repeats", type=int, help="of the heats (default: 1 or 2, by section)")
    add("--finals", type=int, help="repeats among the fastest (default: as time allows, 5 or more)")
    add("--seconds", type=float, default=0.1, help="timed part of a run (default: 0.1)")
    add("--cores", type=int, default=2, help="CPUs for the threaded loads (default: 2)")
    add("--quick", action="store_true", help="one variant of each peer, and fewer repeats")
    add("--no-plots", action="store_true", help="leave out the plots, and so matplotlib")
    arguments = parser.parse_intermixed_args()
    if not 0.001 <= arguments.seconds <= 3600:
        parser.error("--seconds must be between 0.001 and 3600")
    if arguments.cores < 1 or (arguments.repeats is not None and arguments.repeats < 1):
        parser.error("--cores and --repeats must be at least 1")
    if arguments.finals is not None and arguments.finals < 0:
        parser.error("--finals must be at least 0")
    return arguments


def choose(kind: str, wanted: list[str] | None, known: list[str]) -> list[str]:
    for name in wanted or []:
        if name not in known:
            raise Failure(f"there is no {kind} {name!r} here. Choose from: {', '.join(known)}.")
    return [name for name in known if not wanted or name in wanted]


def plan_sections(arguments: argparse.Namespace, build: Build) -> dict[str, list[Load]]:
    loads = list_loads(build) + BUSY_LOADS + PROGRAMS
    usual = QUICK_SECTIONS if arguments.quick else TIMED_SECTIONS
    sections = choose("section", arguments.sections or usual, list(PLANS))
    plan = {section: loads_of(section, loads) for section in sections}
    known = dict.fromkeys(load.name for each in plan.values() for load in each)
    chosen = choose("load", arguments.loads, list(known))
    if any(name.startswith("redis") for name in chosen) and not shutil.which("redis-server"):
        raise Failure("redis-server is not installed. Install it, or leave out the programs.")
    if "g++" in chosen and not shutil.which("g++"):
        raise Failure("g++ is not installed. Install it, or leave out the programs.")
    plan = {s: [load for load in each if load.name in chosen] for s, each in plan.items()}
    return {section: each for section, each in plan.items() if each}


def find_libraries(arguments: argparse.Namespace, build: Build) -> dict[str, Path]:
    given = dict(arguments.peer)
    known = list(dict.fromkeys([OURS, *DEBIAN_PEERS, *given]))
    choose("peer to tune", [name for name, _ in arguments.tuned], known[1:])
    return {
        name: given.get(name) or (build.library if name == OURS else debian_library(name))
        for name in choose("allocator", arguments.only, known)
    }


def compare(arguments: argparse.Namespace) -> bool:
    build = Build(arguments.build)
    plan = plan_sections(arguments, build)
    libraries = find_libraries(arguments, build)
    tuned = libraries | dict(arguments.tuned)
    choose("variant", arguments.variants, list(VARIANTS))
    output = arguments.output or build.root / "bench/results"
    output.mkdir(parents=True, exist_ok=True)
    for stale in ("throughput.png", "bulk.png", "tail.png"):
        (output / stale).unlink(missing_ok=True)

    pool = nullcontext() if set(plan) <= WITHOUT_POOL else huge_page_pool(POOL_BYTES)
    with pool as hugetlbfs, (output / "results.md").open("w") as report:

        def show(text: str) -> None:
            for sink in (sys.stdout, report):
                print(text, end="", file=sink, flush=True)

        allocators = [
            allocator
            for name, library in libraries.items()
            for allocator in variants_of(name, library, tuned[name], build, hugetlbfs)
        ]
        runner = Runner(
            build,
            allocators,
            arguments.variants,
            arguments.seconds,
            arguments.cores,
            arguments.quick,
        )
        runner.check_allocators([load for each in plan.values() for load in each])
        setting = describe_machine() | {
            "command": shlex.join(sys.argv),
            "backing": "reserved: a lease from a private daemon; peers may use the kernel's pool"
            if hugetlbfs
            else "thp: there is no daemon, and no pool for the peers",
        }
        show("".join(f"- {key}: {value}\n" for key, value in setting.items()) + "\n")
        try:
            for section, loads in plan.items():
                start = time.monotonic()
                runner.run(section, loads, arguments.repeats, arguments.finals)
                say(f"{section}: took {time.monotonic() - start:.0f} s")
                for title, final in (("heats", False), ("final", True)):
                    if (stage := runner.results.section(section).stage(final)).loads:
                        show(f"## {section}: {title}\n\n{tables.SECTIONS[section](stage)}")
        finally:  # an interrupted run keeps its samples
            verdicts = judge(runner.results)
            document = {
                "setting": setting,
                "allocators": {each.label: asdict(each) for each in allocators},
                "targets": [asdict(each) | {"outcome": each.outcome} for each in verdicts],
                **asdict(runner.results),
            }
            (output / "results.json").write_text(json.dumps(document, indent=1, default=str) + "\n")
        if any(verdict.measured is not None for verdict in verdicts):
            show(tables.targets(verdicts))
        show("".join(f"- FAILED: {failure}\n" for failure in runner.results.failures))

    if not arguments.no_plots:
        from driver import plots  # matplotlib takes a second to load

        plots.draw(runner.results, output)
    say(f"The results are in {output}")
    return not runner.results.failures


if __name__ == "__main__":
    unwind_on_signals()
    try:
        sys.exit(0 if compare(parse_arguments()) else 1)
    except (Failure, OSError) as failure:
        sys.exit(f"compare.py: {failure}")
