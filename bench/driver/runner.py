"""Runs the heats and the final of each section."""

import random
import time
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field

from driver import entries
from driver.allocators import Allocator
from driver.host import MIB, Failure, say
from driver.loads import Load, ready_load, simulate_busy_cores, tracepoint_kept_on
from driver.memory import smallest_arena
from driver.product import Build
from driver.programs import brief_command, run_in_turns
from driver.results import EMPTY, OURS, Results, Sample

LEAST_FINALS = 5
QUICK_FINALS = 3
QUICK_SHARE = 0.4  # of a final's time


@dataclass
class Runner:
    build: Build
    allocators: list[Allocator]
    variants: list[str] | None
    seconds: float
    cores: int
    quick: bool = False
    results: Results = field(default_factory=Results)

    def check_allocators(self, loads: list[Load]) -> None:
        commands = {
            tuple(brief_command(load.name)) if load.section == "programs" else (self.build.loads,)
            for load in loads
        }
        for allocator in {(each.name, each.library): each for each in self.allocators}.values():
            for command in commands:
                allocator.check_serves(command)
            if allocator.is_tcmalloc:
                allocator.check_per_cpu_caches()

    def run(self, section: str, loads: list[Load], heats: int | None, finals: int | None) -> None:
        """The lowest of many noisy medians is mostly luck, so the heats only pick the finalists."""
        fields = {
            load: entries.starters(section, load, self.allocators, self.variants, self.quick)
            for load in loads
        }
        with nullcontext() if section == "programs" else tracepoint_kept_on(self.build):
            if planned := entries.PLANS[section].heats:
                self._run_heats(section, fields, heats or (1 if self.quick else planned))
            if section in entries.TIMED_SECTIONS:
                self._run_final(section, fields, finals)

    def _run_heats(self, section: str, fields: dict[Load, list[Allocator]], heats: int) -> None:
        for heat in range(heats):
            say(f"{section}: heat {heat + 1} of {heats}")
            for load, contenders in fields.items():
                if heat > 0 and section in entries.TIMED_SECTIONS:
                    so_far = self.results.section(section)
                    contenders = entries.survivors(section, load, contenders, so_far)
                if section == "arenas" or (self.quick and section != "memory"):
                    contenders = [each for each in contenders if not each.is_hugeslab]
                self._run_once_each(section, load, contenders, final=False)

    def _run_final(
        self, section: str, fields: dict[Load, list[Allocator]], repeats: int | None
    ) -> None:
        """Without a count, a load is repeated until its time is spent, whoever is ahead."""
        heats = self.results.section(section)
        finalists = {load: entries.finalists(section, load, fields[load], heats) for load in fields}
        seconds = entries.PLANS[section].final_seconds if repeats is None else 0
        least = LEAST_FINALS if repeats is None else repeats
        if self.quick and repeats is None:
            seconds, least = seconds * QUICK_SHARE, QUICK_FINALS
        left = dict.fromkeys(filter(finalists.get, fields), seconds)
        done = 0
        while due := [load for load in left if done < least or left[load] > 0]:
            done += 1
            say(f"{section}: final {done}")
            for load in due:
                start = time.monotonic()
                self._run_once_each(section, load, finalists[load], final=True)
                left[load] -= time.monotonic() - start

    def _run_once_each(
        self, section: str, load: Load, contenders: list[Allocator], final: bool
    ) -> None:
        """The contenders run back to back, in a new order each time, so that drift hits all."""
        contenders = random.sample(contenders, len(contenders))
        if section == "memory":  # jemalloc's peak is where the search starts
            contenders.sort(key=lambda each: each.is_hugeslab)
        # A peer's program takes turns with hugeslab's, which then needs no run of its own.
        ours = [each for each in self.allocators if each.label == OURS]
        if section == "programs":
            contenders = [each for each in contenders if each not in ours] or contenders
        for group in entries.groups(section, contenders):
            try:
                if section == "programs":
                    samples = self._duel(load, group[0], ours)
                else:
                    samples = self._measure(section, load, group)
                for label, sample in samples.items():
                    self.results.add(section, load.name, label, sample | {"final": final})
            except Failure as failure:
                labels = ", ".join(each.label for each in group)
                self.results.failures.append(f"{load.name} on {labels}: {failure}")
                say(self.results.failures[-1])

    def _duel(self, load: Load, peer: Allocator, ours: list[Allocator]) -> dict[str, Sample]:
        both = [peer] if peer in ours else [peer, *ours]
        theirs, *others = run_in_turns(self.build, load.name, both, self.seconds)
        if not others:
            return {peer.label: theirs}
        return {peer.label: theirs | {"lead": theirs["ns"] / others[0]["ns"]}, OURS: others[0]}

    def _measure(self, section: str, load: Load, group: list[Allocator]) -> dict[str, Sample]:
        first = group[0]
        if section == "busy" and first.shape:
            return {first.label: simulate_busy_cores(self.build, load.name, first.shape)}
        # An aged heap takes too long for a search, and is judged by the arena's own peak.
        if section == "memory" and first.is_hugeslab and load.section != "memory":
            guess = self.results.section(section).median(load.name, "jemalloc", "peak_bytes")
            size = smallest_arena(self.build, load.name, first, int(guess or 64 * MIB))
            return {first.label: {"peak_bytes": size}}
        flags = ["--seconds", str(self.seconds), "--cores", str(self.cores)]
        if section == "memory":
            flags = ["--footprint"]
        if first.name == EMPTY:
            flags.append("--empty")
        samples = {}
        with ExitStack() as stack:
            runs = [
                stack.enter_context(ready_load(self.build, load.name, each, *flags))
                for each in group
            ]
            for each, run in zip(group, runs, strict=True):
                samples[each.label], backing = run()
                if backing != each.backing:
                    raise Failure(f'it ran on the backing "{backing}", not "{each.backing}"')
        return samples
