"""Real programs, unmodified: Redis and Python."""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from driver.allocators import WARMED, Allocator
from driver.host import Command, Environment, Failure, output_of, pages_of, spawn
from driver.loads import Load
from driver.product import Build
from driver.results import Sample

PROGRAMS = [
    Load("redis-churn", "programs", "Redis: SET of 16 B to 4 KiB, and DEL, on random keys"),
    Load("redis-lpush", "programs", "Redis: LPUSH of 16 to 512 B on 1,000 lists"),
    Load("python-json", "programs", "Python: parse, keep and write JSON documents"),
]

# Commands in a batch. With several in flight the server need not wait for the client.
PIPELINE = 32
IN_FLIGHT = 8

# Not FLUSHALL, which also tells jemalloc to purge.
DELETE_ALL = b"for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('DEL', key) end return 1"


def version_command(load: str) -> Command:
    return [sys.executable if load == "python-json" else "redis-server", "--version"]


def run_program(build: Build, load: str, allocator: Allocator, seconds: float) -> Sample:
    """The work is fixed, so that every heap grows alike. `seconds` only scales it."""
    cpus = sorted(os.sched_getaffinity(0))
    prewarm = allocator.variant == WARMED
    with allocator.environment(build) as environment:
        if load == "python-json":
            script = Path(__file__).with_name("json_work.py")
            command: Command = [sys.executable, "-P", "-S", script, str(int(seconds * 60_000))]
            environment = {**environment, "PYTHONMALLOC": "malloc"}
            output = output_of([*command, *["--prewarm"] * prewarm], environment, cpus[-1])
            return dict(json.loads(output))

        batches = _batches(load, int(seconds * 2_000_000) // PIPELINE)
        with redis_server(environment, cpus[-1]) as (pid, connection):
            os.sched_setaffinity(0, {cpus[0]})
            try:
                if prewarm:
                    _send(connection, batches)
                    _send(connection, [encode(b"EVAL", DELETE_ALL, b"0") * PIPELINE])
                faults, cpu_ns = faults_of(pid), _cpu_ns(pid)
                sample = _send(connection, batches)
                sample["busy"] = (_cpu_ns(pid) - cpu_ns) / sample["operations"] / sample["ns"]
            finally:
                os.sched_setaffinity(0, cpus)
            return sample | {"faults": faults_of(pid) - faults} | pages_of(pid)


def encode(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


@cache
def _batches(load: str, count: int) -> list[bytes]:
    """Made ahead, since redis-benchmark sends values of one size only."""
    rng = random.Random(1)

    def command() -> bytes:
        if load == "redis-lpush":
            return encode(b"LPUSH", b"list:%d" % rng.randrange(1000), bytes(rng.randint(16, 512)))
        key = b"key:%d" % rng.randrange(count * PIPELINE // 3)
        if rng.random() < 0.2:
            return encode(b"DEL", key)
        return encode(b"SET", key, bytes(int(2 ** rng.uniform(4, 12))))

    return [b"".join(command() for _ in range(PIPELINE)) for _ in range(count)]


def _send(connection: socket.socket, batches: list[bytes]) -> Sample:
    """Every reply is one line. The latency is a batch's, from its sending to its last reply."""
    sent: list[int] = []
    latencies: list[int] = []
    replies = 0
    while len(latencies) < len(batches):
        while len(sent) < min(len(batches), len(latencies) + IN_FLIGHT):
            sent.append(time.perf_counter_ns())
            connection.sendall(batches[len(sent) - 1])
        data = connection.recv(65536)
        now = time.perf_counter_ns()
        if not data or b"-" in data:
            raise Failure(f"Redis answered {data[:200]!r}")
        replies += data.count(b"\n")
        latencies += [now - start for start in sent[len(latencies) : replies // PIPELINE]]
    latencies.sort()
    return {
        "ns": (now - sent[0]) / replies,
        "operations": replies,
        "all.p50": latencies[len(latencies) // 2],
        "all.p99.9": latencies[int(len(latencies) * 0.999)],
    }


def faults_of(pid: int) -> int:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[7]) + int(fields[9])


def _cpu_ns(pid: int) -> int:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])


@contextmanager
def redis_server(environment: Environment, cpu: int | None) -> Iterator[tuple[int, socket.socket]]:
    with tempfile.TemporaryDirectory(prefix="hugeslab-redis-") as folder:
        address = f"{folder}/socket"
        command = ["redis-server", "--port", "0", "--unixsocket", address, "--save", ""]
        # Left alone, Redis would take transparent huge pages away from the tuned peers.
        command += ["--disable-thp", "no", "--loglevel", "warning", "--dir", folder]
        with (
            spawn(
                command, environment, cpu, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            ) as server,
            socket.socket(socket.AF_UNIX) as connection,
        ):
            while connection.connect_ex(address) != 0:
                if server.poll() is not None:
                    raise Failure(f"Redis did not start: {server.communicate()[0].strip()}")
                time.sleep(0.005)
            connection.settimeout(60)
            try:
                yield server.pid, connection
            except OSError as error:
                raise Failure(f"Redis stopped answering: {error}") from error
            finally:
                server.kill()  # it looks for SIGTERM only ten times a second
