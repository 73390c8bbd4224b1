"""Which loads a section has, and which allocators run in its heats and in its final."""

from dataclasses import dataclass, replace

from driver.allocators import SHIPPED, TUNED, WARMED, Allocator, debian_library
from driver.loads import Load
from driver.results import BASELINE, EMPTY, OURS, Section
from driver.shapes import BUSY_CPUS, CPUS, Shape, shapes


@dataclass(frozen=True)
class Plan:
    heats: int
    finalists: int  # peers, at most
    final_seconds: float  # for each load; those that start quickly get more repeats out of it


PLANS = {
    "throughput": Plan(heats=2, finalists=3, final_seconds=7),
    "bulk": Plan(heats=2, finalists=2, final_seconds=6),
    "arenas": Plan(heats=1, finalists=2, final_seconds=0),
    "busy": Plan(heats=0, finalists=0, final_seconds=0),
    "growth": Plan(heats=0, finalists=1, final_seconds=4),
    "tail": Plan(heats=2, finalists=2, final_seconds=30),
    "programs": Plan(heats=2, finalists=2, final_seconds=20),
    "scaling": Plan(heats=1, finalists=0, final_seconds=4),
    "memory": Plan(heats=1, finalists=0, final_seconds=0),
}
TIMED_SECTIONS = [section for section in PLANS if section != "memory"]
QUICK_SECTIONS = ["throughput", "bulk", "arenas", "busy", "growth", "tail"]

# One sample is often off by a third, so only a peer that is far behind the fastest drops out.
SURVIVORS = 4
HOPELESS = 1.6


def loads_of(section: str, loads: list[Load]) -> list[Load]:
    def belongs(load: Load) -> bool:
        if section == "memory" and load.section == "throughput":
            return True
        if section == "arenas":
            return load.live_bytes > 0
        return load.section == section or (section, load.name) == ("scaling", "threads-200")

    return list(filter(belongs, loads))


def starters(
    section: str, load: Load, allocators: list[Allocator], variants: list[str] | None, quick: bool
) -> list[Allocator]:
    """Those in the first heat. Where a run is dear, the weaker variants stay out."""

    def starts(allocator: Allocator) -> bool:
        if section == "busy":  # it is linked with this build's heap
            return allocator.name == OURS
        if allocator.is_hugeslab:
            return True
        if section == "growth":
            return allocator.label == "jemalloc"
        if section == "memory":  # pages from the kernel's pool would not count as resident
            return allocator.variant == SHIPPED
        if allocator.variant == WARMED and not load.growing:
            return False
        if variants:
            return allocator.variant in variants
        if (section, allocator.label) == ("throughput", BASELINE):
            return True
        if quick or section == "arenas":
            return allocator.variant == (WARMED if load.growing else TUNED)
        if section == "scaling":
            return allocator.variant == TUNED
        if section in ("tail", "programs") and allocator.variant == SHIPPED:
            return allocator.name == "jemalloc"
        return (section, allocator.variant) != ("tail", TUNED)

    chosen = [form for each in filter(starts, allocators) for form in _forms(section, load, each)]
    if section in ("throughput", "tail") and not load.threaded and not quick:
        chosen.append(Allocator(EMPTY, debian_library("glibc")))
    return chosen


def _forms(section: str, load: Load, allocator: Allocator) -> list[Allocator]:
    """A peer has no arena to fill, and runs on the host's own CPUs."""
    wanted = {
        "arenas": shapes(CPUS, load.live_bytes),
        "busy": shapes(BUSY_CPUS),
        "growth": [Shape()],
    }
    if allocator.is_hugeslab and section in wanted:
        return list(map(allocator.shaped, wanted[section]))
    return [allocator]


def groups(section: str, field: list[Allocator]) -> list[list[Allocator]]:
    """Those that are set up first and then timed back to back: one arena, by its possible CPUs."""
    together: dict[object, list[Allocator]] = {}
    for each in field:
        shape = each.shape if section == "arenas" else None
        key = (each.name, replace(shape, cpus=0)) if shape else each.label
        together.setdefault(key, []).append(each)
    return list(together.values())


def survivors(section: str, load: Load, field: list[Allocator], heats: Section) -> list[Allocator]:
    """Those in a later heat. hugeslab has nothing to qualify for."""
    labels = {label for each in _hopefuls(section, load, heats) for label in each[:SURVIVORS]}
    return [each for each in field if each.label in labels | {BASELINE}]


def finalists(section: str, load: Load, field: list[Allocator], heats: Section) -> list[Allocator]:
    """hugeslab, and the fastest peers, each in its fastest variant."""
    if PLANS[section].heats == 0:
        return field
    names = {each.label: each.name for each in field}
    labels: set[str] = set()
    for ranking in _hopefuls(section, load, heats):
        fastest: dict[str, str] = {}
        for label in ranking:
            fastest.setdefault(names[label], label)
        labels.update(list(fastest.values())[: PLANS[section].finalists])
    return [each for each in field if each.is_hugeslab or each.label in labels]


def _hopefuls(section: str, load: Load, heats: Section) -> list[list[str]]:
    """For each figure that a target judges: the peers that may yet be the best, fastest first."""
    if section == "tail":
        standings = [heats.standings(load.name, k, WARMED) for k in ("all.p99.9", "all.p99.99")]
    else:
        standings = [heats.standings(load.name)]
    return [
        [label for label, figure in each.items() if figure <= HOPELESS * min(each.values())]
        for each in standings
    ]
