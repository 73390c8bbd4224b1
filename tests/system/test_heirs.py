"""A server that daemonizes, or starts its successor, gets its arena if a restart can too."""

import os
import select
import subprocess
import time
from pathlib import Path

import pytest
from command import Tenant, status
from harness import MIB, arena_toml, wait_until

SIZE = {"size": "32MiB", "cores": [0]}


class Server:
    """tests/programs/heir.c. `process` is the holder, and `pid` whoever took the last step."""

    def __init__(self, build, spawn, steps, env, **options):
        self._build = build
        command = [build.public(build.program("heir")), *steps.split()]
        self.process = spawn(command, env=env, stderr=subprocess.PIPE, **options)
        self.pid = int(self.process.stdout.readline())

    def figures(self):
        return status(self._build, self.pid)

    def end_holder(self):
        self.process.kill()
        self.process.wait()
        return self

    def wait_for_arena(self):
        wait_until(lambda: self.figures()["role"] == "holder", "it holds the arena", timeout=10)
        return self.figures()

    def next_message(self):
        assert select.select([self.process.stderr], [], [], 10)[0]
        return self.process.stderr.readline()

    def finish(self):
        """What it has logged."""
        output, log = self.process.communicate(timeout=30)
        assert output == "ok\n", log
        return log


@pytest.fixture
def server(build, spawn):
    return lambda steps, env, **options: Server(build, spawn, steps, env, **options)


def pool_bytes_of(pid):
    text = Path(f"/proc/{pid}/status").read_text()
    return int(text.split("HugetlbPages:")[1].split()[0]) * 1024


@pytest.mark.parametrize("backing", ["reserved", "hugetlb"])
@pytest.mark.parametrize(
    "steps", ["daemon", "by_hand", "by_hand cancelled", "helper threads", "successor threads"]
)
def test_it_gets_the_arena_and_a_restart_gets_one_too(
    build, arena, spawn, server, nobody, backing, steps
):
    env = arena(backing, instances=2, users=["nobody"], **SIZE)
    heir = server(steps, env, **nobody).end_holder()
    figures = heir.wait_for_arena()
    assert (figures["backing"], figures["arena_bytes"]) == (backing, 32 * MIB)
    wait_until(lambda: pool_bytes_of(heir.pid) == 32 * MIB, "every page is mapped")
    assert pool_bytes_of(Tenant(build, spawn, env, **nobody).pid) == 32 * MIB
    assert heir.finish() == ""


@pytest.mark.parametrize("step", ["cloning", "bound"])
def test_its_heap_stays_its_own(arena, server, step):
    heir = server(f"helper {step}", arena(instances=2, **SIZE)).end_holder()
    assert heir.wait_for_arena()["backing"] == "reserved" and heir.finish() == ""


def test_a_ring_is_found_after_the_first_thread_has_ended(arena, server):
    heir = server("helper uring headless", arena(instances=2, **SIZE)).end_holder()
    assert "io_uring" in heir.next_message() and heir.finish() == ""


def test_it_need_not_leave_the_fast_path(arena, server):
    one_core = {"preexec_fn": lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})}
    heir = server("helper frugal", arena(instances=2, **SIZE), **one_core).end_holder()
    assert heir.wait_for_arena()["backing"] == "reserved" and heir.finish() == ""


def test_a_successor_gets_transparent_huge_pages_too(arena, server):
    heir = server("successor threads", arena("thp", **SIZE))
    assert heir.figures()["page_size"] < 2 * MIB
    assert heir.end_holder().wait_for_arena()["page_size"] == 2 * MIB
    assert heir.finish() == ""


def test_each_successor_waits_for_the_one_before(build, daemon, spawn):
    served = daemon(arena_toml("a", instances=2, **SIZE))
    script = """
import os, subprocess, sys
while order := os.read(0, 1):
    bytearray(1 << 20)
    if order == b"s":
        subprocess.Popen(sys.orig_argv).wait()
    print(os.getpid(), flush=True)
"""
    first = spawn(["/usr/bin/python3", "-Sc", script], env=served.environment(), bufsize=1)

    def role_after(order):
        print(order, end="", file=first.stdin, flush=True)
        pid = int(first.stdout.readline())
        return pid, status(build, pid)["role"]

    holder = first.pid
    for _ in range(3):
        successor, role = role_after("s.")
        assert role == "child" and role_after(".") == (successor, "child")
        os.kill(holder, 9)
        wait_until(lambda: role_after(".")[1] == "holder", "it holds the arena", timeout=10)
        served.wait_for("a", "leased", "ready")
        holder = successor
    assert served.log().count("leased to") == 4


@pytest.mark.parametrize("steps", ["helper", "successor"])
def test_no_child_takes_pages_while_the_holder_runs(daemon, server, steps):
    served = daemon(arena_toml("a", instances=3, **SIZE))
    child = server(steps, served.environment())
    time.sleep(0.2)
    assert child.figures()["role"] == "child" and served.log().count("leased to") == 1


def test_an_orphaned_worker_takes_no_pages(daemon, server):
    served = daemon(arena_toml("a", instances=3, **SIZE))
    orphan = server("worker", served.environment()).end_holder()
    time.sleep(0.2)
    assert orphan.finish() == "" and served.log().count("leased to") == 1


@pytest.mark.parametrize(
    "backing, fix", [("reserved", "Raise instances"), ("hugetlb", "Keep twice that many")]
)
@pytest.mark.parametrize("steps", ["by_hand", "successor"])
def test_the_last_instance_is_left_for_a_restart(build, arena, spawn, server, backing, fix, steps):
    env = arena(backing, **SIZE)
    heir = server(steps, env).end_holder()
    message = heir.next_message()
    assert f"process {heir.pid} goes on after {heir.process.pid}" in message and fix in message
    assert pool_bytes_of(Tenant(build, spawn, env).pid) == 32 * MIB
    assert heir.finish() == ""


@pytest.mark.parametrize(
    "step, cause",
    [
        ("uring", "io_uring"),
        ("aio", "AIO"),
        ("guard", "mprotect"),
        ("heap_stack", "stack"),
        ("lodger", "clone"),
    ],
)
def test_a_heap_that_cannot_move_stays_and_says_why(daemon, server, step, cause):
    served = daemon(arena_toml("a", instances=2, **SIZE))
    heir = server(f"helper {step}", served.environment()).end_holder()
    message = heir.next_message()
    assert cause in message and 'children = "lease"' in message
    assert pool_bytes_of(heir.pid) == 0
    served.wait_for("a", "ready", "ready")
    assert heir.finish() == ""


def test_a_child_of_the_same_program_starts_even_if_the_file_is_gone(arena):
    script = 'rm "$HUGESLAB_CONFIG"; sh -c "echo started"; :'
    done = subprocess.run(["sh", "-c", script], env=arena("thp"), capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\n", "")


def test_a_hard_cap_binds_a_successor_once_it_has_the_arena(build, arena, spawn):
    script = """
import ctypes, subprocess, sys
if len(sys.argv) == 1:
    subprocess.run([*sys.orig_argv, "successor"])
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
for size in sys.stdin:
    print(libc.malloc(int(size)) is not None, flush=True)
"""
    env = arena(instances=2, when_full="fail", **SIZE)
    first = spawn(["/usr/bin/python3", "-Sc", script], env=env, bufsize=1)

    def gets(size):
        print(size, file=first.stdin)
        return first.stdout.readline() == "True\n"

    assert gets(64 * MIB)
    first.kill()
    wait_until(lambda: not gets(64 * MIB), "the cap binds", timeout=10)


def test_redis_that_daemonizes_saves_on_its_arena(build, arena, workdir, children, nobody):
    env = arena(size="64MiB", instances=2, users=["nobody"])
    workdir.chmod(0o777)
    socket, pid_file = workdir / "redis", workdir / "pid"
    settings = {
        "port": 0,
        "unixsocket": socket,
        "pidfile": pid_file,
        "dir": workdir,
        "daemonize": "yes",
    }
    flags = [word for key, value in settings.items() for word in (f"--{key}", str(value))]
    subprocess.run(["redis-server", *flags], env=env, check=True, **nobody)
    pid = int(wait_until(lambda: pid_file.exists() and pid_file.read_text(), "it has started"))
    children.callback(os.kill, pid, 9)

    def ask(*words):
        return subprocess.run(["redis-cli", "-s", socket, *words], capture_output=True).stdout

    wait_until(lambda: ask("SET", "key", "value") == b"OK\n", "it answers")
    wait_until(
        lambda: ask("APPEND", "log", "x" * 30000) and pool_bytes_of(pid) == 64 * MIB,
        "it is on its arena",
        timeout=10,
    )
    ask("BGSAVE")
    wait_until((workdir / "dump.rdb").exists, "it has saved")
    assert b"value" in (workdir / "dump.rdb").read_bytes()
