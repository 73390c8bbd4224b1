"""redis_fork.py BUILD: what a BGSAVE of 500 MB costs Redis, stock and on a lease. Needs root.

The daemon reserves the arena and nothing more, so the fork finds no spare huge page.
"""

import random
import socket
import statistics
import sys
import time
from pathlib import Path

from driver import tables
from driver.host import MIB, Environment, Failure, faults_of, unwind_on_signals
from driver.product import Build, private_arena
from driver.programs import encode, redis_server

KEYS = 450_000
VALUE_BYTES = 1000
SAVES = 5
WRITES = 5000  # one at a time, from the moment of each fork


def ask(connection: socket.socket, *words: bytes) -> bytes:
    connection.sendall(encode(*words))
    reply = connection.recv(65536)
    if not reply or reply.startswith(b"-"):
        raise Failure(f"Redis answered {reply!r}")
    return reply


def info(connection: socket.socket, section: bytes, field: bytes) -> int:
    return int(ask(connection, b"INFO", section).partition(field + b":")[2].split()[0])


def write_at_random(connection: socket.socket) -> list[float]:
    """Returns the microseconds of each write."""
    times = []
    for key in random.choices(range(KEYS), k=WRITES):
        start = time.perf_counter_ns()
        ask(connection, b"SETRANGE", b"%d" % key, b"0", b"changed")
        times.append((time.perf_counter_ns() - start) / 1000)
    return times


def measure(name: str, environment: Environment) -> list[str]:
    fill = b"for key = 0, %d do redis.call('SET', key, string.rep('x', %d)) end return 1"
    samples = []
    with redis_server(environment, None) as (pid, connection):
        ask(connection, b"EVAL", fill % (KEYS - 1, VALUE_BYTES), b"0")
        used = info(connection, b"memory", b"used_memory")
        for _ in range(SAVES):
            ask(connection, b"BGSAVE")
            times = write_at_random(connection)
            while info(connection, b"persistence", b"rdb_bgsave_in_progress"):
                time.sleep(0.01)
            fork = info(connection, b"stats", b"latest_fork_usec")
            faults = faults_of(pid)
            write_at_random(connection)
            samples.append([fork, max(times), sum(times) / 1000, faults_of(pid) - faults])
    medians = [statistics.median(column) for column in zip(*samples, strict=True)]
    return [name, *map(tables.count, [used / 1e6, *medians])]


def main() -> None:
    unwind_on_signals()
    build = Build(Path(sys.argv[1]))
    try:
        rows = [measure("stock", {})]
        with private_arena(build, 1024 * MIB, "reserved") as config:
            lease = {"LD_PRELOAD": str(build.library), "HUGESLAB_CONFIG": str(config)}
            rows.append(measure("pause", lease))
            config.write_text(config.read_text() + 'threaded_fork = "exact"\n')
            rows.append(measure("handover", lease))
    except Failure as failure:
        sys.exit(f"redis_fork.py: {failure}")
    header = ["", "MB", "latest_fork_usec", "slowest write, µs", "all writes, ms", "faults later"]
    print(tables.table(f"Medians of {SAVES} saves", header, rows), end="")


if __name__ == "__main__":
    main()
