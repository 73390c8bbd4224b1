"""Judges a run against the project's targets. Their figures stand here alone."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from driver.allocators import WARMED
from driver.programs import PROGRAMS
from driver.results import BASELINE, OURS, Results, Section, ratio
from driver.shapes import FEW, FULL, MANY, Shape, shapes

STEADY_LOADS = "one-block batch-100 small-256 small-8k small-800k mid-2k producer fresh".split()
OTHER_LOADS = ["larson", "threads-200", "large", "realloc"]
BULK_LOADS = (
    "burst-48 shuffled-48 shuffled-small shuffled-mid burst-64k pipeline huge "
    "tree map hash-map vectors aged-list calloc aligned sized-delete"
).split()
ARENA_LOADS = [*STEADY_LOADS, "larson", "large", "shuffled-48"]
GROWTH_LOADS = (
    "grow-steady grow-small grow-mid grow-large spikes crowd sparse sparse-calloc doubling"
).split()
AGED_LOADS = ["aged-rising", "aged-random", "aged-drifting"]
BIG_LOADS = ["small-800k", "fresh", "large"]
SCALING_PAIRS = {
    "ten times the heap": ("heap-40m", "heap-400m"),
    "200 threads": ("threads-few", "threads-200"),
}

# What "level" and "no growth" allow for noise.
LEVEL = 1.03
NO_GROWTH = 1.10

# The targets in a roomy arena, which are the aims in a full one.
ROOMY_MEAN = 1.15
ROOMY_WORST = 0.64

Lead = Callable[[str], float | None]


@dataclass(frozen=True)
class Verdict:
    """Every figure is a ratio in which higher is better for hugeslab."""

    what: str
    measured: float | None
    target: float
    aim: float | None = None

    @property
    def outcome(self) -> str:
        if self.measured is None:
            return "not run"
        if self.aim is not None and self.measured >= self.aim:
            return "aim met"
        return "met" if self.measured >= self.target else "MISSED"


def judge(results: Results) -> list[Verdict]:
    """In the order of their priority."""
    return [
        *_judge_arenas(results.section("arenas")),
        *_judge_tail(results.section("tail")),
        *_judge_speed(results.section("bulk"), results.section("throughput")),
        *_judge_growth(results.section("growth")),
        *_judge_rest(*map(results.section, ("programs", "memory", "scaling"))),
    ]


def _judge_arenas(arenas: Section) -> list[Verdict]:
    def cases(loads: list[str], cpus: tuple[int, ...]) -> dict[str, tuple[str, Shape]]:
        """The largest arena takes every load, so a load that lacks it was not run."""
        return {
            f"{load}, {shape.label}": (load, shape)
            for load in loads
            for shape in shapes(cpus)
            if arenas.finals(load, ours_in(replace(shape, cpus=FEW)))
            or (shape.arena, shape.fill) == ("1 GiB", FULL)
        }

    many = cases(ARENA_LOADS, tuple(MANY))
    full = {
        name: case for name, case in cases(STEADY_LOADS, (FEW,)).items() if case[1].fill == FULL
    }

    def speed_kept(name: str) -> float | None:
        return kept_at(arenas, *many[name])

    def lead(name: str) -> float | None:
        return lead_in(arenas, *full[name])

    return [
        _worst("Speed kept at 64 or 256 possible CPUs", list(many), speed_kept, 1 / 1.15, 1),
        _mean("Steady loads 70% full, against the best peer", list(full), lead, 0.9, ROOMY_MEAN),
        _worst("Worst steady load 70% full", list(full), lead, 0.55, ROOMY_WORST),
    ]


def _judge_tail(tail: Section) -> list[Verdict]:
    leads = {p: tail.lead_over_best("tail", f"all.{p}", WARMED) for p in ("p99.9", "p99.99")}
    return [Verdict(f"{p} against the best pre-warmed peer", leads[p], 1, 2) for p in leads]


def _judge_speed(bulk: Section, speed: Section) -> list[Verdict]:
    best, over_baseline = speed.lead_over_best, partial(speed.lead, peer=BASELINE)
    return [
        _mean("Bulk loads against the best peer", BULK_LOADS, bulk.lead_over_best, 0.92, 1.2),
        _worst("Worst bulk load", BULK_LOADS, bulk.lead_over_best, 0.65, 1),
        _mean("Steady loads in a roomy arena, likewise", STEADY_LOADS, best, ROOMY_MEAN, 1.6),
        _worst("Worst steady load in a roomy arena", STEADY_LOADS, best, ROOMY_WORST, 1),
        _mean("Steady loads against tuned jemalloc", STEADY_LOADS, over_baseline, 2, 3),
        _worst("Worst other throughput load", OTHER_LOADS, best, 0.83, 1),
    ]


def _judge_growth(growth: Section) -> list[Verdict]:
    time, peak = (partial(lead_in_growth, growth, key=key) for key in ("ns", "resident_bytes"))
    alone = [load for load in GROWTH_LOADS if load != "crowd"]
    return [
        _mean("Time in growth, against jemalloc", GROWTH_LOADS, time, 1 / LEVEL, 1),
        _worst("Worst time in growth", alone, time, 1 / LEVEL, 1),
        Verdict("Time of 512 threads that grow together", time("crowd"), 0.5, 1),
        _mean("Resident peak in growth, against jemalloc", GROWTH_LOADS, peak, 1 / LEVEL, 1),
        _worst("Worst resident peak in growth", GROWTH_LOADS, peak, 1 / LEVEL, 1),
    ]


def _judge_rest(programs: Section, memory: Section, scaling: Section) -> list[Verdict]:
    room = partial(memory.lead, peer="jemalloc", key="peak_bytes")
    verdicts = []
    for load in PROGRAMS:
        lead = programs.lead_over_best(load.name)
        verdicts.append(Verdict(f"{load.name} against the best peer", lead, 1 / LEVEL, 1.05))
    verdicts += [
        _worst("jemalloc's peak over the room needed, 400 MiB heaps", BIG_LOADS, room, 1 / 1.1, 1),
        _worst("The same, aged heaps", AGED_LOADS, room, 1, 1 / 0.7),
    ]
    for what, pair in SCALING_PAIRS.items():
        verdicts.append(Verdict(f"Speed kept at {what}", kept(scaling, OURS, *pair), 1 / NO_GROWTH))
    return verdicts


def judge_sharing(sharing: Section) -> list[Verdict]:
    """For bench/sharing.py."""
    hand_over = partial(sharing.lead, "hand-over")
    return [
        Verdict("Between processes, against between threads", hand_over("threads"), 1 / 1.5, 1),
        Verdict("The same against Boost.Interprocess", hand_over("Boost.Interprocess"), 5, 20),
        Verdict("Bursts of 32 against DPDK's mempool", sharing.lead("bursts", "DPDK"), 0.5, 1),
    ]


def ours_in(shape: Shape) -> str:
    return f"{OURS} {shape.label}"


def lead_in(arenas: Section, load: str, shape: Shape) -> float | None:
    return arenas.lead(load, arenas.best_peer(load), ours=ours_in(shape))


def lead_in_growth(growth: Section, load: str, key: str) -> float | None:
    return growth.lead(load, "jemalloc", key, ours=ours_in(Shape()))


def kept_at(arenas: Section, load: str, shape: Shape) -> float | None:
    """The median over pairs that ran back to back, and so met the same noise of the host."""
    few, many = (arenas.values(load, ours_in(s), "ns") for s in (replace(shape, cpus=FEW), shape))
    pairs = [ours / theirs for ours, theirs in zip(few, many, strict=False)]
    return statistics.median(pairs) if pairs else None


def kept(scaling: Section, label: str, small: str, big: str) -> float | None:
    return ratio(scaling.median(small, label), scaling.median(big, label))


def _mean(what: str, loads: list[str], lead: Lead, target: float, aim: float) -> Verdict:
    known = [value for value in map(lead, loads) if value is not None]
    mean = statistics.geometric_mean(known) if len(known) == len(loads) else None
    return Verdict(f"{what} (geometric mean)", mean, target, aim)


def _worst(what: str, loads: list[str], lead: Lead, target: float, aim: float) -> Verdict:
    known = {load: value for load in loads if (value := lead(load)) is not None}
    if len(known) < len(loads):
        return Verdict(what, None, target, aim)
    worst = min(known, key=known.__getitem__)
    return Verdict(f"{what} ({worst})", known[worst], target, aim)
