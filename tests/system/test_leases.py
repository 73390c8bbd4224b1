"""Programs on the library, as clients of the daemon or of the kernel's pool."""

import os
import random
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest
from command import Tenant, status
from harness import HUGE_PAGE, MIB, arena_toml

REFUSED = 78
MARKER = "s3cr3t-0f-th3-l4st-cl13nt"
# Says when it has filled most of a 32 MiB heap, and stays until its input ends.
HOARDER = [sys.executable, "-Sc", f"x = b'{MARKER}' * 1_000_000; print(flush=True); input()"]


def attached(spawn, env, **options):
    """A cat that has got as far as echoing."""
    cat = spawn(["cat"], env=env, bufsize=1, **options)
    cat.stdin.write("\n")
    assert cat.stdout.readline() == "\n"
    return cat


def arena_of(process):
    """Its bytes, through /proc. Every page must be there already."""
    ranges = re.findall(
        r"^(\w+)-(\w+) rw-s .*/memfd:hugeslab:(?s:.*?)Shared_Hugetlb: +(\d+) kB\s+"
        r"Private_Hugetlb: +(\d+) kB",
        Path(f"/proc/{process.pid}/smaps").read_text(),
        re.MULTILINE,
    )
    content = b""
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        for start, end, shared, private in ranges:
            size = int(end, 16) - int(start, 16)
            assert (int(shared) + int(private)) * 1024 == size
            content += os.pread(memory.fileno(), size, int(start, 16))
    return content


def run(command, env, **options):
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, **options)


@pytest.mark.parametrize("backing", ["reserved", "hugetlb"])
def test_after_kill_9_the_next_client_gets_a_full_arena_without_old_data(arena, spawn, backing):
    env = arena(backing, size="32MiB", cores=[0], when_full="fail")
    first = spawn(HOARDER, env=env)
    first.stdout.readline()
    assert arena_of(first).count(MARKER.encode()) >= 1_000_000
    first.kill()
    if backing == "hugetlb":  # only a daemon can wait for a client that is still dying
        first.wait()
    content = arena_of(attached(spawn, env))
    assert len(content) == 32 * MIB
    assert MARKER.encode() not in content
    assert content.count(0) > 0.98 * len(content)


def test_a_client_beyond_instances_is_refused_with_the_reason(arena, spawn):
    env = arena(size="8MiB")
    first = attached(spawn, env)
    second = run(["cat"], env)
    assert second.returncode == REFUSED
    assert f"no free instance: instances = 1, leased to pid {first.pid}" in second.stderr


def test_a_user_who_is_not_listed_is_refused_with_the_reason(arena, spawn, nobody):
    result = run(["cat"], arena(size="8MiB", users=["daemon"]), **nobody)
    assert result.returncode == REFUSED
    assert "user nobody (uid 65534) is not allowed to lease" in result.stderr
    assert len(arena_of(attached(spawn, arena(size="8MiB", users=["nobody"]), **nobody))) == 8 * MIB


def test_100_kills_of_the_client_at_random_moments(daemon, pool, spawn):
    before = pool.total
    d = daemon(arena_toml("a", size="8MiB", cores=[0]))
    running, moments = pool.total, random.Random(1)
    for _ in range(100):
        client = spawn(["cat"], env=d.environment())
        time.sleep(moments.uniform(0, 0.006))
        client.kill()
        assert len(arena_of(successor := attached(spawn, d.environment()))) == 8 * MIB
        successor.communicate()
        assert client.wait() == -9
    d.wait_for("a", "ready")
    assert pool.total == running
    d.stop()
    assert pool.total == before


def test_a_short_pool_is_refused_with_wanted_and_granted(build, pool, workdir):
    pool.set_aside(3)
    free, config = pool.free, workdir / "short.toml"
    config.write_text(arena_toml("a", backing="hugetlb", cores=[0], size=(free + 5) * HUGE_PAGE))
    result = run(["cat"], build.environment(config))
    assert result.returncode == REFUSED
    granted = rf"needs {free + 5} huge pages on node \d+, and the kernel granted {free}\."
    assert re.search(granted, result.stderr)
    assert pool.free == free


@pytest.mark.parametrize("backing", ["reserved", "hugetlb"])
def test_a_limit_on_file_size_does_not_apply_to_the_arena(arena, spawn, backing):
    cat = attached(
        spawn,
        arena(backing, size="8MiB", cores=[0]),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )
    assert len(arena_of(cat)) == 8 * MIB


def test_one_node_needs_no_memory_policy(arena, pool, workdir):
    if Path("/sys/devices/system/node/has_memory").read_text().strip() != "0":
        pytest.skip("needs a machine with one node")
    env = arena("hugetlb", size="8MiB")
    preload = f"LD_PRELOAD={env.pop('LD_PRELOAD')}"
    trace = workdir / "trace"
    result = run(["strace", "-o", trace, "-E", preload, "cat", "/proc/self/maps"], env)
    assert "/memfd:hugeslab:" in result.stdout
    assert "memfd_create(" in trace.read_text() and "mempolicy(" not in trace.read_text()


def test_a_cgroup_limit_is_named_in_the_refusal(arena, limited):
    result = run(["cat"], arena("hugetlb", size="16MiB"), **limited)
    assert result.returncode == REFUSED
    assert re.search(r"needs 16 MiB .*/hugetlb.2MB.max allows 8 MiB", result.stderr)


def test_a_cgroup_limit_leads_to_the_fallback_that_was_asked_for(arena, limited):
    env = arena("hugetlb", size="16MiB", if_unavailable="thp")
    result = run(["cat", "/proc/self/maps"], env, **limited)
    assert result.returncode == 0 and "/memfd:hugeslab:" not in result.stdout
    assert result.stderr.count("hugetlb.2MB.max") == 1


def test_a_clients_cgroup_limit_does_not_apply_to_a_lease(arena, limited):
    result = run(HOARDER, arena(size="32MiB", when_full="fail"), input="\n", **limited)
    assert result.returncode == 0, result.stderr


def reload(served, toml):
    served.configure(toml)
    assert served.run("--reload").returncode == 0, served.log()


@pytest.mark.parametrize("threaded_fork", ["exact", "copy"])
def test_forks_get_instances_after_the_arena_is_enlarged(build, daemon, spawn, threaded_fork):
    keys = {"instances": 2, "children": "lease", "cores": [0], "threaded_fork": threaded_fork}
    served = daemon(arena_toml("a", size="16MiB", **keys))
    master = Tenant(build, spawn, served.environment(), stderr=subprocess.PIPE).do("hold 100 9000")
    reload(served, arena_toml("a", size="24MiB", **keys))
    figures = status(build, master.do("fork").do("fork").do("vanish").do("hold 100 9000").pid)
    assert (figures["backing"], figures["arena_bytes"]) == ("reserved", 16 * MIB)
    assert served.log().count("(user root): 24 MiB") == 3
    assert master.process.communicate()[1] == ""


def test_forks_go_on_and_say_so_after_the_arena_is_shrunk(build, daemon, spawn):
    keys = {"instances": 2, "children": "lease", "cores": [0]}
    served = daemon(arena_toml("a", size="16MiB", **keys))
    master = Tenant(build, spawn, served.environment(), stderr=subprocess.PIPE)
    reload(served, arena_toml("a", size="8MiB", **keys))
    figures = status(build, master.do("vanish").do("hold 100 9000").pid)
    assert figures["backing"] == "copy" and "has shrunk" in figures["fallback"]
    assert served.log().count("leased to") == 1
    assert "Restart the server" in master.process.communicate()[1]
