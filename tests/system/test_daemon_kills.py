"""Whoever is killed and when, no page is lost and no memory is leased twice."""

import contextlib
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import protocol
import pytest
from harness import arena_toml, wait_until
from protocol import Lease, Refused

PAIR = arena_toml("a", size="8MiB", cores=[0], instances=2)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_restart_adopts_leased_and_idle_files(daemon, pool, end):
    before = pool.total
    d = daemon(PAIR, systemd=True)
    with Lease(d.socket, "a") as first:
        first.fill(1)
        instances, total = protocol.status(d.socket)["a"], pool.total
        getattr(d, end)()
        d.start()
        assert sorted(protocol.status(d.socket)["a"], key=str) == sorted(instances, key=str)
        assert (pool.total, pool.surplus) == (total, 0)
        with Lease(d.socket, "a") as second, pytest.raises(Refused, match="no free instance"):
            assert second.holds_only(0)
            Lease(d.socket, "a")
        assert first.holds_only(1)
    d.wait_for("a", "ready", "ready")
    d.supervisor.sync()
    assert len(d.supervisor.store) == 2
    d.stop()
    d.supervisor.drop_store()
    assert pool.total == before


@pytest.mark.parametrize("record", ["kept", "lost", "damaged"])
def test_a_lease_that_ended_while_the_daemon_was_down_is_not_taken_for_ready(daemon, record):
    d = daemon(PAIR, systemd=True)
    with Lease(d.socket, "a") as lease:
        lease.fill(0xA5)
        d.kill()
    path = d.socket.with_suffix(".state") / "instances"
    if record == "lost":
        path.unlink()
    if record == "damaged":
        path.write_bytes(bytes(100))
    d.start()
    with Lease(d.socket, "a") as one, Lease(d.socket, "a") as other:
        assert one.holds_only(0) and other.holds_only(0)


def test_a_client_that_calls_while_the_daemon_is_down_is_served(daemon):
    d = daemon(PAIR, systemd=True)
    d.kill()
    with protocol.connect(d.socket) as connection:
        connection.sendall(b"hugeslab 1 status\n\n")
        d.start()
        assert protocol.read_answer(connection)[0] == "report"


def test_settle_gives_back_what_a_killed_daemon_added(daemon, pool):
    pool.set_aside(3)
    before = pool.total
    d = daemon(arena_toml("a", size=f"{2 * pool.free}MiB", cores=[0], instances=2))
    d.kill()
    assert pool.total > before
    for _ in range(2):
        assert d.run("--settle").returncode == 0
        assert pool.total == before


def test_the_records_of_0_1_0_and_0_2_0_open_whole(daemon, pool):
    """Both releases wrote this text."""
    before = pool.persistent
    d = daemon(PAIR, systemd=True)
    with Lease(d.socket, "a") as lease:
        leased, ready = protocol.status(d.socket)["a"]
        node, size = next(iter(lease.plan)), pool.persistent
        d.kill()
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        folder = d.socket.with_suffix(".state")
        on_node = int((folder / "pool").read_text().split()[-1])
        (folder / "pool").write_text(
            f"hugeslab 1 pool\nboot {boot}node {node} {size - before} {on_node} {on_node}\n\n"
        )
        (folder / "instances").write_text(
            f"hugeslab 1 report\nboot {boot}pid 0\nconfig \narena a\nplan \n"
            f"instance leased\nplan {node}:4\nfilled 4\ninode {leased['inode']}\n"
            f"pid {os.getpid()}\nuid 0\nuser root\n"
            f"instance ready\nplan {node}:4\nfilled 4\ninode {ready['inode']}\n\n"
        )
        d.start()
        assert protocol.status(d.socket)["a"] == [leased, ready]
    d.stop()
    d.supervisor.drop_store()
    assert pool.persistent == before


def test_a_ledger_from_another_boot_is_void(daemon, pool):
    d = daemon(PAIR)
    d.kill()
    total, ledger = pool.total, d.socket.with_suffix(".state") / "pool"
    text = ledger.read_text()
    ledger.write_text(text.replace("boot ", "boot 0"))
    d.run("--settle")
    assert pool.total == total
    ledger.write_text(text)


def test_without_a_store_a_forgotten_lease_runs_on_and_its_pages_return(daemon, pool):
    d = daemon(PAIR)
    total = pool.total
    with Lease(d.socket, "a") as lease:
        lease.fill(1)
        d.kill()
        d.start()
        assert d.states("a") == ["ready", "ready"]
        assert lease.holds_only(1)
    wait_until(lambda: pool.total == total, "the pool is trimmed")


@pytest.mark.parametrize("systemd", [False, True], ids=["alone", "systemd"])
def test_100_kills_of_the_daemon_at_random_moments(daemon, pool, systemd):
    pool.set_aside(3)
    before = pool.total
    d = daemon(arena_toml("a", size="8MiB", cores=[0], instances=3), systemd=systemd)
    running = True

    def lease_over_and_over():
        inodes = []
        while running:
            with contextlib.suppress(OSError), Lease(d.socket, "a") as lease:
                assert lease.pages_filled == 4 and lease.holds_only(0)
                lease.fill(0xA5)
                inodes.append(lease.inode)
                assert lease.holds_only(0xA5)
            time.sleep(0.002)
        return inodes

    moments = random.Random(1)
    with ThreadPoolExecutor() as threads:
        client = threads.submit(lease_over_and_over)
        try:
            for kill in range(100):
                assert d.process.poll() is None
                d.kill()
                d.start(ready=kill % 4 == 3)  # the others die while they start, or soon after
                time.sleep(moments.uniform(0, 0.025))
        finally:
            running = False
        inodes = client.result()
    assert len(set(inodes)) == len(inodes) > 0
    d.wait_for("a", "ready", "ready", "ready")
    d.stop()
    d.supervisor.drop_store()
    assert pool.total == before
