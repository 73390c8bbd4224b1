"""The results as Markdown tables that also read well in a terminal."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

from driver.host import MIB
from driver.results import BASELINE, EMPTY, OURS, Section, ratio
from driver.shapes import BUSY_CPUS, CPUS, FEW, MANY, Shape, shapes
from driver.targets import SCALING_PAIRS, Verdict, kept, kept_at, lead_in, lead_in_growth, ours_in

NOTHING = "-"


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = [
        "| " + " | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) + " |"
        for row in (header, rule, *rows)
    ]
    return "\n".join([f"### {title}", "", *lines, "", ""])


def number(value: float | None, unit: float = 1) -> str:
    if value is None:
        return NOTHING
    value /= unit
    return f"{value:,.0f}" if value >= 100 or value == 0 else f"{value:#.3g}"


def count(value: float | None) -> str:
    return NOTHING if value is None else f"{value:,.0f}"


def times(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.2f}x"


def percent(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.0%}"


def spread(section: Section, load: str, label: str, key: str = "ns", unit: float = 1) -> str:
    """The median, and half the distance between the quartiles as a share of it."""
    values = section.values(load, label, key)
    median = section.median(load, label, key)
    if not median or len(values) == 1:
        return number(median, unit)
    low, _, high = statistics.quantiles(values)
    return f"{number(median, unit)} ±{(high - low) / 2 / median:.0%}"


def _by_allocator(title: str, section: Section, cell: Callable[[str, str], str]) -> str:
    rows = [[label, *(cell(load, label) for load in section.loads)] for label in section.labels()]
    return table(title, ["", *section.loads], rows)


def _kernel_visits(section: Section, load: str, label: str) -> str:
    visits = [section.median(load, label, key) for key in ("faults", "syscalls")]
    return NOTHING if visits[0] is None else " / ".join(map(count, visits))


def _per_thousand(section: Section, load: str, key: str) -> str:
    samples = section.loads[load].get(OURS, [])
    rates = [1000 * sample[key] / sample["all_operations"] for sample in samples]
    return f"{statistics.median(rates):.2f}" if rates else NOTHING


def _huge_share(section: Section, load: str, label: str) -> str:
    pooled, thp, plain = (
        section.median(load, label, f"{kind}_bytes") or 0 for kind in ("hugetlb", "thp", "plain")
    )
    return percent(ratio(pooled + thp, pooled + thp + plain))


def _without_blank_columns(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    columns = [each for each in zip(header, *rows, strict=True) if set(each[1:]) != {NOTHING}]
    header, *rows = zip(*columns, strict=True)
    return table(title, header, rows)


def throughput(section: Section) -> str:
    text = _by_allocator(
        "ns per operation", section, lambda *cell: spread(section, *cell)
    ) + _by_allocator(
        "Page faults / system calls while timed",
        section,
        lambda *cell: _kernel_visits(section, *cell),
    )
    if OURS not in section.labels():
        return text
    rows = [
        [
            load,
            number(section.median(load, EMPTY)),
            spread(section, load, OURS),
            section.best_peer(load) or NOTHING,
            spread(section, load, section.best_peer(load)),
            times(section.lead_over_best(load)),
            times(section.lead(load, BASELINE)),
            str(len(section.values(load, OURS, "ns"))),
            _per_thousand(section, load, "refills"),
            _per_thousand(section, load, "flushes"),
        ]
        for load in section.loads
    ]
    header = ["", EMPTY, OURS, "best peer", "its ns", "lead", f"over {BASELINE}", "runs"]
    return text + _without_blank_columns("Summary", [*header, "refills/1000", "flushes/1000"], rows)


def _misses(section: Section, load: str, shape: Shape) -> str:
    """An operation is two calls."""
    samples = section.finals(load, ours_in(shape))
    rates = [500 * (each["refills"] + each["flushes"]) / each["all_operations"] for each in samples]
    return f"{statistics.median(rates):.2f}" if rates else NOTHING


def _shaped_rows(section: Section) -> list[tuple[str, Shape]]:
    return [
        (load, shape)
        for load, runs in section.loads.items()
        for shape in shapes((FEW,))
        if ours_in(shape) in runs
    ]


def arenas(section: Section) -> str:
    rows = [
        [
            f"{load}, {replace(shape, cpus=0).label}",
            *(spread(section, load, ours_in(replace(shape, cpus=cpus))) for cpus in CPUS),
            *(times(kept_at(section, load, replace(shape, cpus=cpus))) for cpus in MANY),
            " / ".join(_misses(section, load, replace(shape, cpus=cpus)) for cpus in CPUS),
            section.best_peer(load) or NOTHING,
            spread(section, load, section.best_peer(load)),
            times(lead_in(section, load, shape)),
        ]
        for load, shape in _shaped_rows(section)
    ]
    if not rows:
        return throughput(section)
    header = ["", *(f"{cpus} CPUs" for cpus in CPUS), *(f"kept at {cpus}" for cpus in MANY)]
    header += ["misses/1000 calls", "best peer", "its ns", "lead"]
    return _without_blank_columns(
        "ns per operation, by arena, fill and possible CPUs", header, rows
    )


def busy(section: Section) -> str:
    header = [""]
    for cpus in BUSY_CPUS:
        header += [f"{cpus} cores: ns", "misses/1000 calls", "cached MiB"]
    rows = []
    for load, few in _shaped_rows(section):
        row = [f"{load}, {replace(few, cpus=0).label}"]
        for shape in (replace(few, cpus=cpus) for cpus in BUSY_CPUS):
            cached = section.median(load, ours_in(shape), "cached_bytes")
            row += [spread(section, load, ours_in(shape)), _misses(section, load, shape)]
            row.append(number(cached, MIB))
        rows.append(row)
    return table("Busy cores, played in turn by one thread", header, rows)


def growth(section: Section) -> str:
    header = [""]
    for figure in ("ns", "MiB"):
        header += [f"{OURS}, {figure}", f"jemalloc, {figure}", "lead"]
    rows = []
    for load in section.loads:
        row = [load]
        for key, unit in (("ns", 1), ("resident_bytes", MIB)):
            row += [spread(section, load, who, key, unit) for who in (ours_in(Shape()), "jemalloc")]
            row.append(times(lead_in_growth(section, load, key)))
        rows.append(row)
    return table("Beyond the arena: time per operation, and resident peak", header, rows)


def tail(section: Section) -> str:
    points = ["p50", "p90", "p99", "p99.9", "p99.99", "max"]
    rows = [
        [
            label,
            *(spread(section, "tail", label, f"all.{point}") for point in points),
            _kernel_visits(section, "tail", label),
            _huge_share(section, "tail", label),
        ]
        for label in section.labels()
    ]
    keys = "tiny.p50 tiny.p99.9 mid.p50 mid.p99 mid.p99.9 large.p50 large.p99 large.max".split()
    phases = [
        [label, *(number(section.median("tail", label, key)) for key in keys)]
        for label in section.labels()
    ]
    return table(
        "Tail: ns per call", ["", *points, "faults / system calls", "on huge pages"], rows
    ) + table("Tail: ns per call, by phase", ["", *keys], phases)


def programs(section: Section) -> str:
    def rate(load: str, label: str) -> str:
        return number(ratio(1e9, section.median(load, label)))

    return "".join(
        _without_blank_columns(
            load,
            [
                "",
                "per second",
                "ns each",
                "hugeslab's lead",
                "p99.9 of a batch, µs",
                "faults",
                "server busy",
            ],
            [
                [
                    label,
                    rate(load, label),
                    spread(section, load, label),
                    spread(section, load, label, "lead"),
                    spread(section, load, label, "all.p99.9", 1000),
                    count(section.median(load, label, "faults")),
                    percent(section.median(load, label, "busy")),
                ]
                for label in section.labels()
                if label in section.loads[load]
            ],
        )
        for load in section.loads
    )


def memory(section: Section) -> str:
    return _by_allocator(
        "Memory in MiB: the room that hugeslab needs, and the peers' resident peaks",
        section,
        lambda load, label: number(section.median(load, label, "peak_bytes"), MIB),
    )


def scaling(section: Section) -> str:
    header = [""]
    for pair in SCALING_PAIRS.values():
        header += [*pair, "speed kept"]
    rows = []
    for label in section.labels():
        row = [label]
        for pair in SCALING_PAIRS.values():
            row += [spread(section, load, label) for load in pair]
            row.append(times(kept(section, label, *pair)))
        rows.append(row)
    return table("Scaling: ns per operation", header, rows)


def targets(verdicts: Sequence[Verdict]) -> str:
    return table(
        "Targets: above 1x, hugeslab is ahead",
        ["", "measured", "target", "aim", "outcome"],
        [[v.what, times(v.measured), times(v.target), times(v.aim), v.outcome] for v in verdicts],
    )


SECTIONS = {
    show.__name__: show
    for show in (throughput, arenas, busy, growth, tail, programs, memory, scaling)
} | {"bulk": throughput}
