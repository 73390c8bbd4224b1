"""One run of the load binary on one allocator."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from driver.allocators import WARMED, Allocator
from driver.host import Command, Environment, check_exit, output_of, pages_of, spawn
from driver.product import Build
from driver.results import Sample
from driver.shapes import ARENAS, Shape

STATUS_FIGURES = ("peak_bytes", "live_bytes", "cached_bytes", "arena_bytes", "grown_bytes")


@dataclass(frozen=True)
class Load:
    name: str
    section: str
    description: str
    threaded: bool = False
    growing: bool = True
    live_bytes: int = 0


BUSY_LOADS = [
    Load("busy-small", "busy", "each core replaces its own blocks of 16-1040 B"),
    Load("busy-mid", "busy", "each core replaces its own blocks of 1-32 KiB"),
    Load("busy-shared", "busy", "each core replaces any block of 16-1040 B"),
]


def list_loads(build: Build) -> list[Load]:
    return [Load(**json.loads(line)) for line in output_of([build.loads], {}).splitlines()]


@contextmanager
def tracepoint_kept_on(build: Build) -> Iterator[None]:
    """A sleeping load holds it, or every run would wait 70 ms for the kernel to switch it off."""
    command = [str(build.loads), "one-block", "--hold"]
    with spawn(command, {}, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL):
        yield


def run_load(
    build: Build, load: str, allocator: Allocator, *flags: str
) -> tuple[Sample, str | None]:
    """Returns the figures, and the backing that hugeslab says it got."""
    command = [str(build.loads), load, "--hold", *flags]
    if allocator.variant == WARMED:
        command.append("--prewarm")
    shape = allocator.shape or Shape()
    command += ["--live", str(shape.live_bytes)]

    def shaped(environment: Environment) -> tuple[Command, Environment]:
        return (shape.wrap(command, environment), {}) if shape.cpus else (command, environment)

    sample: Sample = {}
    backing = None
    with (
        allocator.environment(build) as environment,
        tempfile.TemporaryFile("w+") as errors,
        spawn(
            *shaped(environment), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
        ) as process,
    ):
        assert process.stdin and process.stdout
        visits = {"refills": 0, "flushes": 0}
        for line in process.stdout:
            before = visits
            if allocator.is_hugeslab:
                status = build.status(process.pid)
                backing = status["backing"]
                visits = {key: sum(core[key] for core in status["cores"]) for key in before}
            if line != "ready\n":
                sample = json.loads(line) | pages_of(process.pid)
                if allocator.is_hugeslab:
                    sample |= {key: visits[key] - before[key] for key in visits}
                    # Its whole arena is resident, so its own peak replaces the kernel's.
                    sample |= {key: status[key] for key in STATUS_FIGURES}
            print(file=process.stdin, flush=True)
        errors.seek(0)
        check_exit(build.loads.name, process, errors.read())
    return sample, backing


def simulate_busy_cores(build: Build, load: str, shape: Shape) -> Sample:
    flags = {"--cpus": shape.cpus, "--arena": ARENAS[shape.arena], "--live": shape.live_bytes}
    command = [str(build.busy_cores), load, *(f"{name}={value}" for name, value in flags.items())]
    return dict(json.loads(output_of(command, {})))
