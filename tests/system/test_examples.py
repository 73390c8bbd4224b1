"""The programs in examples/."""

import contextlib
import os
import random
import re
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from harness import arena_toml

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def linked(build, config):
    env = build.environment(config)
    del env["LD_PRELOAD"]
    return env


def test_minimal(build):
    env = linked(build, EXAMPLES / "hugeslab.toml")
    output = subprocess.check_output([build.root / "examples/minimal"], env=env, text=True)
    assert output == "the first packet is in range 0\npackets: 65536 bytes live on thp\n"


@pytest.fixture
def on_shared_toml(build, daemon):
    arenas = re.sub(r"\[daemon\]\n.*\n", "", (EXAMPLES / "shared.toml").read_text())
    return linked(build, daemon(arenas).config)


def test_a_new_process_takes_the_cache_over(build, spawn, on_shared_toml):
    def start():
        server = spawn([build.root / "examples/take_over"], env=on_shared_toml)
        assert server.stdout.readline() == "ready\n"
        return server

    def ask(server, request):
        print(request, file=server.stdin, flush=True)
        return server.stdout.readline().rstrip("\n")

    old = start()
    for generation in range(3):
        assert ask(old, f"set key{generation} value {generation}") == "stored"
        assert ask(old, f"set latest {generation}") == "stored"
        new = start()
        old.kill()
        old.wait()
        assert ask(new, "get latest") == str(generation)
        assert ask(new, "get key0") == "value 0"
        old = new
    old.kill()
    old.wait()
    assert ask(start(), "get key0") == "missing"


def test_dpdk_passes_mbufs_to_a_second_process(build, spawn, workdir, on_shared_toml):
    """More mbufs than the arena holds, so the reader's frees must reach the receiver."""
    rng = random.Random(1)
    packets = [rng.randbytes(rng.randint(60, 200)) for _ in range(30_000)]
    capture = workdir / "in.pcap"
    capture.write_bytes(
        struct.pack("=IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
        + b"".join(struct.pack("=IIII", 0, 0, len(p), len(p)) + p for p in packets)
    )
    program, count = build.root / "examples/dpdk_feed", str(len(packets))
    eal = "--no-huge --no-shconf --no-pci --no-telemetry --iova-mode=va --vdev".split()
    env = on_shared_toml | {"RUNTIME_DIRECTORY": str(workdir)}
    receiver = spawn([program, "receive", count, *eal, f"net_pcap0,rx_pcap={capture}"], env=env)
    reader = spawn([program, "read", count], env=env)
    assert receiver.wait(60) == 0
    everything = b"".join(packets)
    expected = f"{count} packets, {len(everything)} bytes, whose sum is {sum(everything)}\n"
    assert reader.communicate(timeout=60)[0] == expected


class Server:
    """sort_server under strace, which notes its memory system calls."""

    def __init__(self, build, workdir, spawn, cleanup, config):
        self._trace = workdir / "trace"
        command = ["strace", "-f", "--seccomp-bpf", "-o", self._trace]
        command += ["-e", "trace=%memory,membarrier", build.root / "examples/sort_server", "0"]
        tracer = spawn(command, env=linked(build, config), stderr=subprocess.STDOUT)
        greeting = tracer.stdout.readline()
        if "io_uring_queue_init" in greeting:
            pytest.skip(f"needs io_uring ({greeting.strip()})")
        assert greeting.startswith("listening"), greeting
        self.port = int(greeting.rpartition(":")[2])
        self.pid = int(self._trace.read_text().split()[0])
        cleanup.callback(tracer.wait)
        cleanup.callback(os.kill, self.pid, signal.SIGKILL)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def kernel_visits(self):
        """Page faults and memory system calls so far."""
        stat = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        calls = re.findall(r"^\d+ +\w+\(", self._trace.read_text(), flags=re.M)
        return int(stat[7]) + int(stat[9]), len(calls)

    def load(self, connections, rounds, most_words):
        """Every connection has a request in flight in each round. Every reply is checked."""
        chance = random.Random(connections)
        words = [b"%x" % chance.getrandbits(16) for _ in range(4000)]
        with contextlib.ExitStack() as stack:
            sockets = [stack.enter_context(self.connect()) for _ in range(connections)]
            readers = [stack.enter_context(each.makefile("rb")) for each in sockets]
            for _ in range(rounds):
                requests = [chance.sample(words, chance.randint(0, most_words)) for _ in sockets]
                for each, request in zip(sockets, requests, strict=True):
                    each.sendall(b" ".join(request) + b"\n")
                for reader, request in zip(readers, requests, strict=True):
                    assert reader.readline() == b" ".join(sorted(request)) + b"\n"

    def visits_under_load(self):
        before = self.kernel_visits()
        self.load(connections=200, rounds=3, most_words=3000)
        for _ in range(3):
            self.load(connections=100, rounds=40, most_words=30)
        return [now - then for now, then in zip(self.kernel_visits(), before, strict=True)]


@pytest.fixture
def server(root, build, workdir, spawn, children):
    """As root, since the rings register more than the usual RLIMIT_MEMLOCK."""
    return lambda config: Server(build, workdir, spawn, children, config)


def test_server_stays_out_of_the_kernel_on_reserved_pages(daemon, server):
    toml = arena_toml("heap", size="16MiB") + arena_toml("packets", size="64MiB", when_full="fail")
    assert server(daemon(toml).config).visits_under_load() == [0, 0]


def test_server_stays_out_of_the_kernel_on_its_own_file(server):
    assert server(EXAMPLES / "hugeslab.toml").visits_under_load() == [0, 0]


def test_those_counts_see_an_arena_that_is_too_small(server, workdir):
    config = workdir / "small.toml"
    config.write_text(
        "".join(arena_toml(n, size="2MiB", backing="thp") for n in ("heap", "packets"))
    )
    small = server(config)
    before = small.kernel_visits()
    with pytest.raises((AssertionError, ConnectionError)):  # grown memory is not registered
        small.load(connections=200, rounds=1, most_words=3000)
    assert all(now > then for now, then in zip(small.kernel_visits(), before, strict=True))


def test_server_takes_lines_as_they_come(server):
    running = server(EXAMPLES / "hugeslab.toml")
    with running.connect() as client, client.makefile("rb") as replies:
        client.sendall(b"b  a\r\n\nd ")
        assert [replies.readline(), replies.readline()] == [b"a b\n", b"\n"]
        client.sendall(b"c\n" + b"x" * (16 << 10))
        assert replies.read() == b"c d\n"
