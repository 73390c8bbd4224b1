"""Who may lease, and what a client that misbehaves can't do."""

import contextlib
import errno
import fcntl
import os
import random
import signal
import socket
import struct
from pathlib import Path

import protocol
import pytest
from harness import HUGE_PAGE, arena_toml, wait_until
from protocol import Lease, Refused

SMALL = arena_toml("a", size="8MiB", cores=[0])
LEASE = b"hugeslab 1 lease\narena a\n\n"
NOBODY = 65534
USERFAULTFD_IOC_NEW = 0xAA00


@contextlib.contextmanager
def acting_as(uid, gid=NOBODY, groups=()):
    own = os.getgroups()
    os.setgroups(groups)
    os.setegid(gid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(own)


@pytest.mark.parametrize(
    ("keys", "caller", "admitted"),
    [
        ({}, (0,), True),
        ({}, (NOBODY,), False),
        ({"users": ["nobody"]}, (NOBODY,), True),
        ({"users": ["nobody"]}, (0,), False),
        ({"users": [4242]}, (4242,), True),
        ({"users": [4242]}, (4243, 4242), False),
        ({"groups": ["nogroup"]}, (4242,), True),
        ({"groups": [77]}, (4242, 1, [*range(2, 200)]), True),
        ({"groups": [77]}, (77, 1, [76, 78]), False),
    ],
)
def test_only_the_listed_may_lease(daemon, keys, caller, admitted):
    d = daemon(arena_toml("a", size="2MiB", cores=[0], **keys))
    refusal = pytest.raises(
        Refused, match=rf"\(uid {caller[0]}\) is not allowed .* users or groups"
    )
    with acting_as(*caller), contextlib.nullcontext() if admitted else refusal:
        Lease(d.socket, "a").unmap()
    assert ("leased to" in d.log()) == admitted


def test_userfaultfd_goes_only_to_the_users_of_an_arena_that_grants_it(daemon):
    keys = {"size": "2MiB", "cores": [0], "users": ["nobody"]}
    d = daemon(arena_toml("a", grant_userfaultfd=True, **keys) + arena_toml("b", **keys))

    def ask(arena):
        return protocol.ask(d.socket, f"hugeslab 1 userfaultfd\narena {arena}\n\n".encode())

    before = descriptors(d)
    with acting_as(NOBODY):
        verb, _, [device] = ask("a")
        full = fcntl.ioctl(device, USERFAULTFD_IOC_NEW, os.O_CLOEXEC)
        assert verb == "device" and "userfaultfd" in os.readlink(f"/proc/self/fd/{full}")
        os.close(full)
        os.close(device)
        with pytest.raises(Refused, match="Set grant_userfaultfd = true"):
            ask("b")
    with acting_as(4242), pytest.raises(Refused, match="is not allowed"):
        ask("a")
    assert d.log().count("granted /dev/userfaultfd to pid") == 1
    assert d.states("a") == ["ready"]
    wait_until(lambda: descriptors(d) <= before, "the daemon has closed the device")

    d.configure(arena_toml("a", **keys))
    assert d.run("--reload").returncode == 0
    with acting_as(NOBODY), pytest.raises(Refused, match="does not grant"):
        ask("a")


def test_a_daemon_that_has_no_userfaultfd_to_grant_says_so(daemon, nobody):
    d = daemon(SMALL + "grant_userfaultfd = true", ready=False, **nobody)
    d.process.wait(30)  # the folder of its socket is not this user's
    assert "forks pause their other threads" in d.log()
    assert "toml:1: " in d.log() and "can't open /dev/userfaultfd: Permission denied" in d.log()


def test_a_private_daemon_names_its_own_reload(daemon):
    d = daemon(SMALL)
    fix = f"run hugeslabd --reload --config {d.config}\\.$"
    with Lease(d.socket, "a"):
        for uid, arena in [(0, "a"), (0, "b"), (NOBODY, "a")]:
            with acting_as(uid), pytest.raises(Refused, match=fix):
                Lease(d.socket, arena)


def test_only_an_operator_may_reload(daemon, nobody):
    d = daemon(SMALL)
    result = d.run("--reload", **nobody)
    assert result.returncode == 1 and "only root" in result.stderr


def test_records_in_someone_elses_directory_are_not_trusted(daemon):
    d = daemon(SMALL)
    d.stop()
    os.chown(d.socket.with_suffix(".state"), NOBODY, NOBODY)
    assert "only the daemon's user can write" in d.run().stderr


@pytest.mark.parametrize(
    ("request_bytes", "code", "reason"),
    [
        (b"hugeslab 2 lease\narena a\n\n", errno.EPROTONOSUPPORT, "version 2, .* version 1"),
        (b"hugeslab 1 borrow\n\n", errno.EOPNOTSUPP, 'no request "borrow"'),
        (b"hugeslab 1 lease\n\n", errno.ENOENT, 'no arena ""'),
        (b"hugeslab 1 lease\narena {}%n\xff\n\n", errno.ENOENT, r'no arena "\{\}%n\\xff"'),
        (b"hugeslab 1 lease\narena a\x00\n\n", errno.EPROTO, "not in hugeslab's protocol"),
        (b"hugeslab 1 lease\narena " + b"a" * 5000, errno.EMSGSIZE, "limit of 1024 bytes"),
        (b"GET / HTTP/1.1\r\n", errno.EPROTO, "not in hugeslab's protocol"),
    ],
    ids=["version", "verb", "no-arena", "odd-arena", "control", "long", "foreign"],
)
def test_a_bad_request_is_refused_with_the_reason(daemon, request_bytes, code, reason):
    d = daemon(SMALL)
    with pytest.raises(Refused, match=reason) as refusal:
        protocol.ask(d.socket, request_bytes)
    assert refusal.value.errno == code
    assert d.states("a") == ["ready"]


def test_a_request_may_come_in_pieces_and_with_fields_from_the_future(daemon):
    d = daemon(SMALL)
    with protocol.connect(d.socket) as connection:
        for byte in b"hugeslab 1 lease\nnovelty 1\narena a\n\n":
            assert d.states("a") == ["ready"]
            connection.send(bytes([byte]))
        verb, _, [fd] = protocol.read_answer(connection)
    os.close(fd)
    assert verb == "granted"


def descriptors(d):
    return len(os.listdir(f"/proc/{d.process.pid}/fd"))


def test_a_flood_of_garbage_leaks_nothing_and_spares_the_log(daemon):
    d = daemon(SMALL)
    before, noise = descriptors(d), random.Random(1)
    for _ in range(2000):
        with protocol.connect(d.socket) as connection, contextlib.suppress(OSError):
            text = LEASE[: noise.randrange(len(LEASE) - 1)] + noise.randbytes(noise.randrange(99))
            socket.send_fds(connection, [text], [0, 1, 2])
    assert d.states("a") == ["ready"]
    wait_until(lambda: descriptors(d) == before, "every descriptor is closed")
    assert len(d.log().splitlines()) < 100


def test_stalled_connections_of_one_user_do_not_displace_another(daemon):
    d = daemon(SMALL)
    with protocol.connect(d.socket) as slow, contextlib.ExitStack() as stack:
        slow.send(LEASE[:5])
        with acting_as(NOBODY):
            stalled = [stack.enter_context(protocol.connect(d.socket)) for _ in range(700)]
        assert d.states("a") == ["ready"]
        assert descriptors(d) < 550
        assert stalled[0].recv(1) == b""
        slow.send(LEASE[5:])
        os.close(*protocol.read_answer(slow)[2])


def test_a_descriptor_that_is_slow_to_close_does_not_block_the_daemon(daemon):
    d = daemon(SMALL)
    with socket.create_server(("127.0.0.1", 0)) as unread, protocol.connect(d.socket) as connection:
        with socket.create_connection(unread.getsockname()) as lingering:
            lingering.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while True:
                    lingering.send(bytes(1 << 16))
            lingering.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 120))
            d.process.send_signal(signal.SIGSTOP)  # so that the daemon's close is the last
            socket.send_fds(connection, [b"h"], [lingering.fileno()])
        d.process.send_signal(signal.SIGCONT)
        assert d.states("a") == ["ready"]


def test_an_answer_that_is_never_read_frees_its_instance_when_the_client_goes(daemon):
    d = daemon(SMALL)
    with protocol.connect(d.socket) as connection:
        connection.send(LEASE)
        d.wait_for("a", "leased")
    d.wait_for("a", "ready")


def shrink(lease):
    os.ftruncate(lease.fd, HUGE_PAGE)


def grow(lease):
    os.posix_fallocate(lease.fd, lease.size, 2 * HUGE_PAGE)


def seal(lease):
    with pytest.raises(PermissionError):
        fcntl.fcntl(lease.fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)


@pytest.mark.parametrize("damage", [shrink, grow, seal])
def test_a_file_that_is_damaged_and_kept_open_gives_way_to_a_new_one(daemon, pool, damage):
    d = daemon(SMALL)
    pool.set_aside(2)
    total, free = pool.total, pool.free
    with Lease(d.socket, "a", keep_fd=True) as old:
        old.fill(0xA5)
        damage(old)
        fcntl.flock(old.fd, fcntl.LOCK_UN)  # ends the lease, with the file still mapped
        with Lease(d.socket, "a") as new:
            assert new.holds_only(0) and new.pages_filled == 4
            new.fill(0x5A)
            assert Path(f"/proc/self/fd/{old.fd}").read_bytes() == b""
            assert (pool.total, pool.free) == (total, free)
