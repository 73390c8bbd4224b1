"""Every sample of a run, and the questions that tables, targets and plots ask of them."""

import statistics
from dataclasses import dataclass, field

Sample = dict[str, float]

OURS = "hugeslab"
EMPTY = "empty calls"
BASELINE = "jemalloc tuned"


@dataclass
class Results:
    # Section, load, allocator's label: one sample per repeat.
    sections: dict[str, dict[str, dict[str, list[Sample]]]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def section(self, name: str) -> "Section":
        return Section(self.sections.get(name, {}))

    def add(self, section: str, load: str, label: str, sample: Sample) -> None:
        labels = self.sections.setdefault(section, {}).setdefault(load, {})
        labels.setdefault(label, []).append(sample)


@dataclass(frozen=True)
class Section:
    """What was not measured is None. Whoever ran in a load's final is judged by that alone."""

    loads: dict[str, dict[str, list[Sample]]]

    def labels(self) -> list[str]:
        labels = {label for runs in self.loads.values() for label in runs}
        return sorted(
            labels,
            key=lambda label: (
                not label.startswith(OURS),
                label == EMPTY,
                label.split()[0],
                len(label),  # as shipped, tuned, pre-warmed
                label,
            ),
        )

    def stage(self, final: bool) -> "Section":
        """Only the final's samples, or only the heats'."""
        staged = Results()
        for load, runs in self.loads.items():
            for label, samples in runs.items():
                for sample in samples:
                    if bool(sample.get("final")) == final:
                        staged.add("", load, label, sample)
        return staged.section("")

    def finals(self, load: str, label: str) -> list[Sample]:
        return [each for each in self.loads.get(load, {}).get(label, []) if each.get("final")]

    def values(self, load: str, label: str, key: str) -> list[float]:
        samples = self.finals(load, label) or self.loads.get(load, {}).get(label, [])
        return [sample[key] for sample in samples if key in sample]

    def median(self, load: str, label: str, key: str = "ns") -> float | None:
        values = self.values(load, label, key)
        return statistics.median(values) if values else None

    def least(self, load: str, label: str, key: str = "ns") -> float | None:
        return min(self.values(load, label, key), default=None)

    def standings(self, load: str, key: str = "ns", variant: str = "") -> dict[str, float]:
        """The peers and their medians, lowest first, but the finalists ahead of the others."""
        places = {
            label: (not self.finals(load, label), median)
            for label in self.loads.get(load, {})
            if label != EMPTY and not label.startswith(OURS) and label.endswith(variant)
            if (median := self._duelled(load, label, key) or self.median(load, label, key))
            is not None
        }
        return {label: places[label][1] for label in sorted(places, key=places.__getitem__)}

    def best_peer(self, load: str, key: str = "ns", variant: str = "") -> str:
        """Empty if there is none."""
        return next(iter(self.standings(load, key, variant)), "")

    def lead(self, load: str, peer: str, key: str = "ns", ours: str = OURS) -> float | None:
        """The peer's figure over hugeslab's: above 1, hugeslab is ahead."""
        return self._duelled(load, peer, key) or ratio(
            self.median(load, peer, key), self.median(load, ours, key)
        )

    def _duelled(self, load: str, peer: str, key: str) -> float | None:
        return self.median(load, peer, "lead") if key == "ns" else None

    def lead_over_best(self, load: str, key: str = "ns", variant: str = "") -> float | None:
        return self.lead(load, self.best_peer(load, key, variant), key)


def ratio(over: float | None, under: float | None) -> float | None:
    return over / under if over is not None and under else None
