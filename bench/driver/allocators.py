"""The allocators under test, each as shipped, tuned, and tuned and pre-warmed."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from driver.host import MIB, Command, Environment, Failure, output_of, spawn
from driver.product import Build, private_arena
from driver.shapes import Shape

ARENA_BYTES = 1024 * MIB
SHIPPED, TUNED, WARMED = VARIANTS = ("shipped", "tuned", "pre-warmed")

# Name: library, Debian package. glibc is preloaded like the rest, since Redis links jemalloc.
DEBIAN_PEERS = {
    "jemalloc": ("libjemalloc.so.2", "libjemalloc2"),
    "glibc": ("libc.so.6", "libc6"),
    "mimalloc": ("libmimalloc.so.2", "libmimalloc2.0"),
    "gperftools": ("libtcmalloc_minimal.so.4", "libtcmalloc-minimal4"),
}

# Google's tcmalloc registers an rseq area of its own, which it can't once glibc has. It then falls
# back on slower caches for each thread, and says nothing.
PER_CPU_SETTINGS = {"GLIBC_TUNABLES": "glibc.pthread.rseq=0"}
PER_CPU_PROBE = """
import ctypes
active = getattr(ctypes.CDLL(None), "MallocExtension_Internal_GetPerCpuCachesActive", None)
if active:
    active.restype = ctypes.c_bool
    print(active())
"""


@dataclass(frozen=True)
class Allocator:
    name: str
    library: Path
    variant: str = SHIPPED
    settings: Environment = field(default_factory=dict)
    backing: str | None = None  # of the private arena that each run of a hugeslab build gets
    shape: Shape | None = None  # in place of that arena

    @property
    def is_hugeslab(self) -> bool:
        return self.name.startswith("hugeslab")

    @property
    def is_tcmalloc(self) -> bool:
        return self.name.startswith("tcmalloc")

    @property
    def label(self) -> str:
        if self.shape:
            return f"{self.name} {self.shape.label}"
        return self.name if self.variant == SHIPPED else f"{self.name} {self.variant}"

    def shaped(self, shape: Shape) -> "Allocator":
        return replace(self, shape=shape, backing="thp")

    @contextmanager
    def environment(self, build: Build) -> Iterator[Environment]:
        """A daemon lasts for one run, or it would refill its instance during the next one."""
        environment = {"LD_PRELOAD": str(self.library), **self.settings}
        if self.shape:
            yield {**environment, **self.shape.settings}
        elif self.backing is None:
            yield environment
        else:
            with private_arena(build, ARENA_BYTES, self.backing) as config:
                yield {**environment, "HUGESLAB_CONFIG": str(config)}

    def check_serves(self, command: Command) -> None:
        """Asks the dynamic linker where the program's own calls go."""
        environment = {"LD_PRELOAD": str(self.library), "LD_BIND_NOW": "1", "LD_DEBUG": "bindings"}
        with spawn(command, environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
            _, log = run.communicate()
        program = re.escape(str(command[0]))
        for symbol in ("malloc", "realloc", "free"):
            pattern = rf"binding file {program} \[0\] to (.+) \[0\]: normal symbol `{symbol}'"
            served_by = re.findall(pattern, log)
            if not any(self.library.samefile(path) for path in served_by):
                raise Failure(
                    f"{self.name}: {self.library} does not serve {symbol} in {command[0]} "
                    f"({served_by[0] if served_by else 'nothing'} does). "
                    "Use a shared library that was built to replace malloc."
                )

    def check_per_cpu_caches(self) -> None:
        environment = {"LD_PRELOAD": str(self.library), **self.settings}
        if output_of([sys.executable, "-S", "-c", PER_CPU_PROBE], environment) != "True\n":
            raise Failure(
                f"{self.name}: {self.library} has no active per-CPU caches. Use Google's tcmalloc, "
                "built with Clang, or give this peer a name that does not start with tcmalloc."
            )


def debian_library(name: str) -> Path:
    library, package = DEBIAN_PEERS[name]
    cache = output_of(["/sbin/ldconfig", "-p"], {})
    found = re.search(rf"^\s{re.escape(library)} .* => (.+)$", cache, re.MULTILINE)
    if not found:
        raise Failure(f"{name}: {library} is not installed. Install the package {package}.")
    return Path(found[1])


def variants_of(
    name: str, library: Path, tuned_library: Path, build: Build, hugetlbfs: Path | None
) -> list[Allocator]:
    """hugeslab has one form, and is never pre-warmed."""
    shipped = Allocator(name, library)
    if shipped.is_hugeslab:
        return [replace(shipped, backing="reserved" if hugetlbfs else "thp")]
    if shipped.is_tcmalloc:
        shipped = replace(shipped, settings=PER_CPU_SETTINGS)
    tuned = replace(shipped, library=tuned_library)
    settings = {**shipped.settings, **tuning(tuned, build, hugetlbfs)}
    return [shipped, *(replace(tuned, variant=v, settings=settings) for v in (TUNED, WARMED))]


def tuning(peer: Allocator, build: Build, hugetlbfs: Path | None) -> Environment:
    """Huge pages, from the kernel's pool where there is one and the peer can, and no purging."""
    if peer.name.startswith("glibc"):
        tunables = {
            "hugetlb": 2 if hugetlbfs else 1,
            "top_pad": 64 * MIB,
            "trim_threshold": 16384 * MIB,
            "mmap_max": 0,
        }
        return {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{k}={v}" for k, v in tunables.items())}
    if peer.name.startswith("jemalloc"):
        return {
            "MALLOC_CONF": "thp:always,metadata_thp:always,dirty_decay_ms:-1,muzzy_decay_ms:-1,"
            "oversize_threshold:0,lg_extent_max_active_fit:64"
        }
    if peer.name.startswith("mimalloc"):
        return {
            "MIMALLOC_ALLOW_LARGE_OS_PAGES": "1",
            "MIMALLOC_RESERVE_OS_MEMORY": "1GiB",
            "MIMALLOC_PURGE_DELAY": "-1",
            # The names in 2.0.
            "MIMALLOC_LARGE_OS_PAGES": "1",
            "MIMALLOC_ALLOW_DECOMMIT": "0",
        }
    if peer.name.startswith("gperftools"):
        settings = {"TCMALLOC_RELEASE_RATE": "0"}
        if hugetlbfs:
            settings["TCMALLOC_MEMFS_MALLOC_PATH"] = str(hugetlbfs / "gperftools")
            settings["TCMALLOC_MEMFS_MAP_PRIVATE"] = "1"
        return settings
    return {"LD_PRELOAD": f"{peer.library}:{build.thp_shim}"}
