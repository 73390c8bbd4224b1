"""Judges a run against the project's targets."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from driver.allocators import WARMED
from driver.programs import PROGRAMS
from driver.results import BASELINE, OURS, Results, Section, ratio

CORE_LOADS = "one-block batch-100 small-256 small-8k small-800k mid-2k producer fresh".split()
ALL_LOADS = [*CORE_LOADS, "larson", "threads-200", "large", "realloc"]
BIG_LOADS = ["small-800k", "fresh", "large"]
SCALING_PAIRS = {
    "ten times the heap": ("heap-40m", "heap-400m"),
    "200 threads": ("threads-few", "threads-200"),
}

# What "level" and "no growth" allow for noise.
LEVEL = 1.03
NO_GROWTH = 1.10


@dataclass(frozen=True)
class Verdict:
    """Every figure is a ratio in which higher is better for hugeslab."""

    what: str
    measured: float | None
    target: float | None
    aim: float | None = None

    @property
    def outcome(self) -> str:
        if self.measured is None:
            return "not run"
        if self.aim is not None and self.measured >= self.aim:
            return "aim met"
        if self.target is None:
            return "aim missed"
        return "met" if self.measured >= self.target else "MISSED"


def judge(results: Results) -> list[Verdict]:
    speed, tail, programs, memory, scaling = map(
        results.section, ("throughput", "tail", "programs", "memory", "scaling")
    )
    verdicts = [
        Verdict(
            "First eight loads, geometric mean, against the best peer on each",
            _mean(map(speed.lead_over_best, CORE_LOADS)),
            1.2,
            1.5,
        ),
        Verdict(
            "The same, against tuned jemalloc",
            _mean(speed.lead(load, BASELINE) for load in CORE_LOADS),
            2,
            3,
        ),
        _worst("Worst load against its best peer", ALL_LOADS, speed.lead_over_best, 1 / 1.2, 1),
    ]
    for point in ("p99.9", "p99.99"):
        lead = tail.lead_over_best("tail", f"all.{point}", WARMED)
        verdicts.append(Verdict(f"{point} against the best pre-warmed peer", lead, 1.001, 2))
    for name in (load.name for load in PROGRAMS):
        verdicts += [
            Verdict(f"{name} against the best peer", programs.lead_over_best(name), 1 / LEVEL),
            Verdict(f"{name} against jemalloc", programs.lead(name, "jemalloc"), None, 1.1),
        ]
    verdicts.append(
        _worst(
            "jemalloc's peak over the arena needed, worst heap of 400 MiB",
            BIG_LOADS,
            lambda load: memory.lead(load, "jemalloc", "peak_bytes"),
            1 / 1.1,
            1,
        )
    )
    for what, pair in SCALING_PAIRS.items():
        verdicts.append(Verdict(f"Speed kept at {what}", kept(scaling, OURS, *pair), 1 / NO_GROWTH))
    return verdicts


def kept(scaling: Section, label: str, small: str, big: str) -> float | None:
    return ratio(scaling.median(small, label), scaling.median(big, label))


def _mean(leads: Iterable[float | None]) -> float | None:
    known = [lead for lead in leads if lead is not None]
    return statistics.geometric_mean(known) if len(known) == len(CORE_LOADS) else None


def _worst(
    what: str, loads: list[str], lead: Callable[[str], float | None], target: float, aim: float
) -> Verdict:
    known = {load: value for load in loads if (value := lead(load)) is not None}
    if len(known) < len(loads):
        return Verdict(what, None, target, aim)
    worst = min(known, key=known.__getitem__)
    return Verdict(f"{what} ({worst})", known[worst], target, aim)
