"""One start costs one instance, however many programs the process is on the way to the server."""

import ctypes
import os
import subprocess
import sys

import protocol
import pytest
from command import Tenant, status
from harness import MIB, arena_toml
from protocol import Lease
from test_leases import MARKER, arena_of, attached

SIZE = {"size": "32MiB", "cores": [0]}
WRAPPERS = {
    "script": ["sh", "-c", 'here=$(dirname "$0"); ls "$here" | wc -l >/dev/null; exec "$0"'],
    "chain": ["env", "A=1", "nice", "taskset", "-c", "0", "bash", "-c", 'exec "$0"'],
    "background": ["sh", "-c", 'sleep 0.1 & exec "$0"'],
}


def inodes(served):
    return sorted(each["inode"] for each in protocol.status(served.socket)["a"])


@pytest.mark.parametrize("instances", [1, 2])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_hands_its_instance_on(build, daemon, spawn, nobody, wrapper, instances):
    served = daemon(arena_toml("a", instances=instances, users=["nobody"], **SIZE))
    filled = inodes(served)
    server = Tenant(build, spawn, served.environment(), WRAPPERS[wrapper], **nobody)
    figures = status(build, server.do(f"hold 25 {MIB}").pid)
    assert (figures["role"], figures["backing"], figures["growths"]) == ("holder", "reserved", 0)
    assert served.states("a") == ["leased", "ready"][:instances]
    assert inodes(served) == filled


def test_the_next_program_finds_none_of_the_last_ones_data(daemon, spawn):
    served = daemon(arena_toml("a", when_full="fail", **SIZE))
    filled = inodes(served)
    script = f"""
import os
marker = b"{MARKER[:4]}" + os.environ.pop("REST").encode()
blocks = [marker * count for count in [30] * 3000 + [3000] * 100 + [100_000] * 4]
del blocks[::2]
os.execv("/bin/cat", ["cat"])
"""
    env = served.environment() | {"REST": MARKER[4:]}
    content = arena_of(
        attached(lambda _, **options: spawn([sys.executable, "-Sc", script], **options), env)
    )
    assert inodes(served) == filled
    assert MARKER.encode() not in content and content.count(0) > 0.98 * len(content)


def test_what_a_wrapper_has_lent_a_pipe_outlasts_its_exec(daemon, spawn):
    served = daemon(arena_toml("a", **SIZE))
    filled = inodes(served)
    script = """
import ctypes, os
libc = ctypes.CDLL(None)
source, sink = os.pipe()
blocks = [ctypes.create_string_buffer(b"x" * size) for size in (4096, 5 << 20)]
for lent in blocks:
    end = ctypes.addressof(lent) + len(lent) - 1
    assert libc.vmsplice(sink, (ctypes.c_size_t * 2)(end - 4096, 4096), 1, 0) == 4096
os.dup2(source, 3 + sink)
os.execv("/bin/bash", ["bash", "-c", f"head -c 8192 <&{3 + sink}; read"])
"""
    server = spawn([sys.executable, "-Sc", script], env=served.environment())
    assert server.stdout.read(8192) == "x" * 8192
    assert inodes(served) == filled and served.states("a") == ["leased"]


def renew(served, lease, first, pages, node=0):
    keys = {"arena": "a", "inode": lease.inode, "node": node, "first": first, "pages": pages}
    lines = "".join(f"{key} {value}\n" for key, value in keys.items())
    return protocol.ask(served.socket, f"hugeslab 1 renew\n{lines}\n".encode())[0]


def resumed(served, layout):
    with Lease(served.socket, "a", layout=layout) as first:
        first.fill(1)
        with pytest.raises(protocol.Refused, match="resumed no such instance"):
            renew(served, first, 0, 1)
    return Lease(served.socket, "a", layout=layout)


def test_a_renewal_replaces_just_those_pages_of_just_that_instance(daemon):
    served = daemon(arena_toml("a", instances=2, **SIZE))
    with resumed(served, "one") as older, resumed(served, "two") as newer:
        for beyond in [(0, 17), (16, 1), (2**64 - 1, 2), (0, 0), (0, 1, 1)]:
            with pytest.raises(protocol.Refused, match="no such pages"):
                renew(served, newer, *beyond)
        assert renew(served, newer, 0, 15) == "renewed" and not newer.holds_only(0)
        assert renew(served, newer, 15, 1) == "renewed" and newer.holds_only(0)
        assert older.holds_only(1)
        newer.fill(2)
        assert renew(served, older, 0, 16) == "renewed"
        assert older.holds_only(0) and newer.holds_only(2)


def test_an_instance_whose_renewal_has_failed_is_not_resumed(limited, daemon):
    served = daemon(arena_toml("a", size="8MiB", cores=[0]), **limited)
    source, sink = os.pipe()
    # The page that the pipe has still counts against the daemon's limit.
    with resumed(served, "one") as lease, open(source), open(sink, "w"):
        assert protocol.libc.vmsplice(sink, (ctypes.c_size_t * 2)(lease.address, 1), 1, 0) == 1
        with pytest.raises(protocol.Refused, match="huge pages"):
            renew(served, lease, 0, 1)
    with Lease(served.socket, "a", layout="one") as fresh:
        assert not fresh.resumed and fresh.holds_only(0)


def test_another_user_gets_another_instance(build, daemon, spawn, nobody):
    served = daemon(arena_toml("a", users=["root", "nobody"], **SIZE))
    filled = inodes(served)
    server = Tenant(
        build,
        spawn,
        served.environment(),
        ["setpriv", f"--reuid={nobody['user']}", f"--regid={nobody['group']}", "--clear-groups"],
    )
    assert status(build, server.pid)["backing"] == "reserved"
    assert inodes(served) != filled


def test_only_the_same_process_with_the_same_layout_gets_it_back(daemon):
    served = daemon(arena_toml("a", **SIZE))
    with Lease(served.socket, "a", layout="one") as first:
        first.fill(1)
    with Lease(served.socket, "a", layout="one") as again:
        assert again.resumed and again.holds_only(1)
    with Lease(served.socket, "a", layout="two") as other:
        assert not other.resumed and other.holds_only(0)
        other.fill(2)
    script = (
        "import sys, protocol; assert protocol.Lease(sys.argv[1], 'a', layout='two').holds_only(0)"
    )
    subprocess.run(
        [sys.executable, "-Bc", script, served.socket], cwd=os.path.dirname(__file__), check=True
    )


def test_a_program_without_the_library_does_not_keep_the_instance(daemon, spawn):
    served = daemon(arena_toml("a", **SIZE))
    filled = inodes(served)
    attached(
        lambda _, **options: spawn(["env", "-u", "LD_PRELOAD", "cat"], **options),
        served.environment(),
    )
    served.wait_for("a", "ready")
    assert inodes(served) != filled
