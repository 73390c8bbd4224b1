"""One run of the load binary on one allocator."""

import json
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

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


Outcome = tuple[Sample, str | None]  # the figures, and the backing that hugeslab says it got


def run_load(build: Build, load: str, allocator: Allocator, *flags: str) -> Outcome:
    with ready_load(build, load, allocator, *flags) as run:
        return run()


@contextmanager
def ready_load(
    build: Build, load: str, allocator: Allocator, *flags: str
) -> Iterator[Callable[[], Outcome]]:
    """Takes it through its set-up. It is then stopped, spinning threads too, until it is run."""
    command = [str(build.loads), load, "--hold", *flags]
    if allocator.variant == WARMED:
        command.append("--prewarm")
    shape = allocator.shape or Shape()
    command += ["--live", str(shape.live_bytes)]

    def shaped(environment: Environment) -> tuple[Command, Environment]:
        return (shape.wrap(command, environment), {}) if shape.cpus else (command, environment)

    with (
        allocator.environment(build) as environment,
        tempfile.TemporaryFile("w+") as errors,
        spawn(
            *shaped(environment),
            end_with=signal.SIGKILL,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as process,
    ):
        assert process.stdin and process.stdout
        answers, lines = process.stdin, process.stdout
        first = lines.readline()
        is_ready = first == "ready\n"  # a load of fixed work has its report instead
        before = _visits(build.status(process.pid)) if is_ready and allocator.is_hugeslab else {}
        process.send_signal(signal.SIGSTOP)

        def run() -> Outcome:
            process.send_signal(signal.SIGCONT)
            if is_ready:
                print(file=answers, flush=True)
            sample: Sample = {}
            backing = None
            if report := lines.readline() if is_ready else first:
                sample = json.loads(report) | pages_of(process.pid)
                if allocator.is_hugeslab:
                    status = build.status(process.pid)
                    backing = status["backing"]
                    sample |= {key: n - before.get(key, 0) for key, n in _visits(status).items()}
                    # Its whole arena is resident, so its own peak replaces the kernel's.
                    sample |= {key: status[key] for key in STATUS_FIGURES}
                print(file=answers, flush=True)
            process.wait()
            errors.seek(0)
            check_exit(build.loads.name, process, errors.read())
            return sample, backing

        yield run


def _visits(status: dict[str, Any]) -> dict[str, int]:
    return {key: sum(core[key] for core in status["cores"]) for key in ("refills", "flushes")}


def simulate_busy_cores(build: Build, load: str, shape: Shape) -> Sample:
    flags = {"--cpus": shape.cpus, "--arena": ARENAS[shape.arena], "--live": shape.live_bytes}
    command = [str(build.busy_cores), load, *(f"{name}={value}" for name, value in flags.items())]
    return dict(json.loads(output_of(command, {})))
