"""launch.py BUILD [PROGRAM...]: what scripts/run does once hugeslab is built."""

import os
import resource
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from driver import tables
from driver.allocators import ARENA_BYTES, TUNED, Allocator, debian_library, tuning
from driver.host import (
    MIB,
    STOP_SIGNALS,
    Failure,
    die_with_parent,
    kib_fields,
    say,
    unwind_on_signals,
)
from driver.loads import run_load
from driver.product import Build, private_arena
from driver.results import OURS

RELAYED = STOP_SIGNALS | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
SI_KERNEL = 0x80


@contextmanager
def best_arena(build: Build) -> Iterator[dict[str, str]]:
    """The settings for a lease from a private daemon, or none for the embedded default."""
    with ExitStack() as stack:
        settings = {}
        if os.geteuid() == 0:
            size = min(ARENA_BYTES, kib_fields("/proc/meminfo")["MemAvailable"] // 2)
            try:
                config = stack.enter_context(private_arena(build, size, "reserved"))
                settings["HUGESLAB_CONFIG"] = str(config)
            except Failure as failure:  # root in a container, say
                say(f"scripts/run: {failure}\nscripts/run: using the embedded default instead")
        yield settings


def run_program(build: Build, program: list[str]) -> int:
    """Returns as Popen does: minus the signal, if one killed the program."""
    command = [str(build.command), "run", "--", *program]
    if os.environ.get("HUGESLAB_CONFIG") or os.environ.get("HUGESLAB_ARENA"):
        return supervise(command, {})
    with best_arena(build) as settings:
        return supervise(command, settings)


def supervise(command: list[str], settings: dict[str, str]) -> int:
    # They stay blocked afterwards, so that none can interrupt the daemon's exit.
    awaited = RELAYED | {signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

    def prepare() -> None:
        die_with_parent(signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    environment = os.environ | settings
    program = subprocess.Popen(command, env=environment, preexec_fn=prepare, close_fds=False)
    while program.poll() is None:
        info = signal.sigwaitinfo(awaited)
        # The terminal sends its keys' signals to the program as well.
        typed = info.si_code == SI_KERNEL and info.si_signo in (signal.SIGINT, signal.SIGQUIT)
        if info.si_signo in RELAYED and not typed:
            program.send_signal(info.si_signo)
    return program.returncode


def demonstrate(build: Build) -> int:
    jemalloc = Allocator("jemalloc", debian_library("jemalloc"))
    tuned = Allocator("jemalloc", jemalloc.library, TUNED, tuning(jemalloc, build, None))
    with best_arena(build) as settings:
        rows = [serve(build, Allocator(OURS, build.library, settings=settings))]
    rows += [serve(build, jemalloc), serve(build, tuned)]
    title = "A cache server answers 1,000,000 requests while its heap grows to 300 MiB"
    header = ["", "page faults", "requests/s", "p50 ns", "p99 ns", "p99.9 ns", "p99.99 ns"]
    print(tables.table(title, [*header, "backing"], rows), end="")
    if not settings:
        print("The embedded default starts with 64 MiB and grows. Root gets a reserved arena.")
    print("One run each. For verdicts on your own program, see `hugeslab compare --help`.")
    return 0


def serve(build: Build, allocator: Allocator) -> list[str]:
    allocator.check_serves([build.loads])
    sample, backing = run_load(build, "server", allocator)
    kinds = {"hugetlb": "pool huge pages", "thp": "transparent huge pages", "plain": "plain pages"}
    total = sum(sample[f"{kind}_bytes"] for kind in kinds)
    pages = ", ".join(
        f"{sample[f'{kind}_bytes'] / MIB:,.0f} MiB of {words}"
        for kind, words in kinds.items()
        if sample[f"{kind}_bytes"] >= total / 10
    )
    figures = [sample["faults"], 1e9 / sample["ns"]]
    figures += [sample[f"all.{point}"] for point in ("p50", "p99", "p99.9", "p99.99")]
    return [
        allocator.label,
        *map(tables.count, figures),
        f"{backing}: {pages}" if backing else pages,
    ]


def die_of(number: int) -> None:
    """A shell stops its script or loop only if the child died of the signal."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the program's core is the one to keep
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)


def main() -> None:
    unwind_on_signals()
    build, program = Build(Path(sys.argv[1])), sys.argv[2:]
    try:
        status = run_program(build, program) if program else demonstrate(build)
    except (Failure, OSError) as failure:
        sys.exit(f"scripts/run: {failure}")
    if status < 0:
        die_of(-status)
    sys.exit(status)


if __name__ == "__main__":
    main()
