"""The command reads what a process publishes, be it of another layout or damaged."""

import os
import re
import signal
import struct
import subprocess
from pathlib import Path

import pytest
from command import Tenant, hugeslab, status
from harness import wait_until

# Offsets in src/report/layout.hpp.
VERSION, SIZE, SHAPE, ARENA_COUNT, FIRST_HEAP = 8, 12, 48, 64, 1008
WORD = struct.Struct("<Q")


class Published:
    """The memory of a tenant of ours. It is stopped, so damage harms only the reader."""

    def __init__(self, pid, memory):
        self.pid = pid
        self._memory = memory
        maps = Path(f"/proc/{pid}/maps").read_text()
        self.block = int(re.search("hugeslab-status-([0-9a-f]+)", maps)[1], 16)

    def read(self, address, size):
        return os.pread(self._memory.fileno(), size, address)

    def write(self, address, data):
        os.pwrite(self._memory.fileno(), data, address)


@pytest.fixture
def published(build, spawn, root):
    pid = Tenant(build, spawn).do("hold 5000 300").pid
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(), "it has stopped")
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        yield Published(pid, memory)


@pytest.mark.parametrize("field, value", [(VERSION, 1), (VERSION, 99), (SIZE, 8), (SHAPE, 0)])
def test_another_layout_is_refused_with_the_fix(build, published, field, value):
    assert status(build, published.pid)["live_bytes"] > 5000 * 300
    published.write(published.block + field, struct.pack("<I", value))
    for command in "status", "metrics", "profile":
        refusal = hugeslab(build.cli, command, published.pid, expect=1).stderr
        assert "another statistics layout" in refusal and "Restart the process" in refusal
    survey = hugeslab(build.cli, "metrics")
    assert f"process {published.pid}: its library has another" in survey.stderr
    assert "hugeslab_unreadable_processes 0" not in survey.stdout


def words_that_lead_on(published, workdir, command):
    """The pointers that the command follows, and the words after them, which may be counts."""
    trace = workdir / "trace"
    hugeslab("strace", "-e", "process_vm_readv", "-s1", "-o", trace, *command)
    pieces = re.findall(r"iov_base=0x(\w+), iov_len=(\d+)\}\], 1, 0\)", trace.read_text())
    pieces = {(int(address, 16), int(size) // 8 * 8) for address, size in pieces}
    starts = {address for address, _ in pieces}
    for address, size in sorted(pieces):
        for index, (word,) in enumerate(WORD.iter_unpack(published.read(address, size))):
            if word in starts:
                yield from (address + 8 * (index + step) for step in range(2))


def test_damage_gives_figures_or_an_error(build, workdir, published):
    command = [build.cli, "status", str(published.pid)]
    addresses = {published.block + ARENA_COUNT, *words_that_lead_on(published, workdir, command)}
    assert published.block + FIRST_HEAP in addresses and len(addresses) > 10
    outcomes = set()
    for address in sorted(addresses)[:: 1 + len(addresses) // 50]:
        sound = published.read(address, 8)
        for value in 0, 4096, published.block, 2**64 - 1:
            published.write(address, WORD.pack(value))
            outcomes.add(subprocess.run(command, capture_output=True, timeout=60).returncode)
        published.write(address, sound)
    assert outcomes == {0, 1}
