"""The arenas and hosts that hugeslab meets outside a benchmark: small, full, and with many CPUs."""

import os
from dataclasses import dataclass
from itertools import product

from driver.host import MIB, Command, Environment

DEFAULT_BYTES = 64 * MIB
ARENAS = {"default": DEFAULT_BYTES, "1 GiB": 1024 * MIB}
ROOMY, FULL = FILLS = (0.25, 0.7)
FEW, *MANY = CPUS = (2, 64, 256)
BUSY_CPUS = (FEW, 64)

FAKE_CPU_LIST = """
list=$(mktemp) && echo "0-$0" > "$list" && mount --bind "$list" /sys/devices/system/cpu/possible &&
  rm "$list" && exec "$@"
"""


@dataclass(frozen=True)
class Shape:
    """An arena of transparent huge pages, as a program gets one with no file."""

    arena: str = "default"
    fill: float = 0  # the share that is live; cold blocks make up what the load lacks
    cpus: int = 0  # possible ones, or the host's own number

    @property
    def label(self) -> str:
        fill = f" {self.fill:.0%}" if self.fill else ""
        return self.arena + fill + (f" {self.cpus} CPUs" if self.cpus else "")

    @property
    def live_bytes(self) -> int:
        return int(ARENAS[self.arena] * self.fill)

    @property
    def settings(self) -> Environment:
        size = ARENAS[self.arena]
        return {} if size == DEFAULT_BYTES else {"HUGESLAB_SIZE": str(size)}

    def wrap(self, command: Command, environment: Environment) -> Command:
        """Runs the command on two CPUs, under a false list of the possible ones."""
        real = sorted(os.sched_getaffinity(0))[:FEW]
        last = max(self.cpus - 1, *real)
        return [
            *("unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)),
            *("sh", "-c", FAKE_CPU_LIST, str(last)),
            *("taskset", "--cpu-list", ",".join(map(str, real))),
            *("env", *(f"{name}={value}" for name, value in environment.items())),
            *command,
        ]


def shapes(cpus: tuple[int, ...], live_bytes: int = 0) -> list[Shape]:
    """Those in which a load with so many live bytes fits."""
    every = (Shape(*axes) for axes in product(ARENAS, FILLS, cpus))
    return [shape for shape in every if live_bytes <= shape.live_bytes]
