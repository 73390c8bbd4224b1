"""The cross-built project in arm64 guests, with pages of 4 and 16 KiB.

Emulation shows that the instructions are right. It shows neither speed nor a weak memory order.
"""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
MIB = 1 << 20
MACHINE = """
    -accel tcg,thread=multi -M virt -cpu neoverse-n1 -smp 2 -m 1G
    -nodefaults -nic none -display none -no-reboot
""".split()
THP = "/sys/kernel/mm/transparent_hugepage"
RUN = "env LD_PRELOAD=/lib/libhugeslab.so.0 "
# A program that stays while `hugeslab status` looks at it.
STATUS = f"""
    rm -f /tmp/in /tmp/out; mkfifo /tmp/in /tmp/out
    {RUN} tenant </tmp/in >/tmp/out &
    exec 3>/tmp/in 4</tmp/out
    echo hold 1000 1000 >&3
    read -r pid <&4
    hugeslab status "$pid" --json
"""


class Guest:
    def __init__(self, built, page_kib):
        self.page_kib = page_kib
        self._port, theirs = socket.socketpair()
        self._port.settimeout(600)
        with theirs:
            self._qemu = subprocess.Popen(
                ["qemu-system-aarch64", *MACHINE, "-kernel", built / f"vmlinuz-{page_kib}"]
                + ["-initrd", built / "initramfs"]
                + ["-append", "console=ttyAMA0 loglevel=1 panic=-1 mitigations=off"]
                + ["-chardev", f"socket,id=port,fd={theirs.fileno()}", "-serial", "chardev:port"],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
            )

    def answer(self):
        received = b""
        while received.count(b"\0") < 2:
            more = self._port.recv(65536)
            assert more, f"the guest is gone:\n{received}"
            received += more
        output, status, _ = received.split(b"\0")
        return int(status), output.decode(errors="replace")

    def run(self, script, fails=False):
        """The output of a shell script, run as root under `set -e`."""
        self._port.sendall(script.encode() + b"\0")
        status, output = self.answer()
        assert (status != 0) == fails, f"{script}\n{output}"
        return output

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
        self._port.close()


def arena(**keys):
    """The start of a script whose programs get this arena."""
    keys = {"size": "32MiB"} | keys
    table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    script = f"""
        printf %s '[daemon]\nsocket = "/run/socket"\n[arena.test]\n{table}' >/tmp/toml
        export HUGESLAB_CONFIG=/tmp/toml
    """
    if keys.get("backing") == "thp":
        return script
    return f"""{script}
        rm -f /run/socket
        hugeslabd --config /tmp/toml 2>/tmp/log &
        trap "exec 3>&-; kill $!; wait" EXIT
        until [ -S /run/socket ]; do
            kill -0 $! || {{ cat /tmp/log; exit 1; }}
            sleep 0.05
        done
    """


@pytest.fixture(scope="session")
def built():
    directory = Path(
        os.environ.get("HUGESLAB_BUILD", HERE / "../../build"), "tests/arm64"
    ).resolve()
    subprocess.run([HERE / "build", directory], check=True, stdin=subprocess.DEVNULL)
    return directory


def boot(built, page_kib):
    guest = Guest(built, page_kib)
    try:
        guest.answer()
        assert guest.run("grep -m1 KernelPageSize /proc/self/smaps").split()[1] == str(page_kib)
        yield guest
    finally:
        guest.close()


@pytest.fixture(scope="session")
def guest(built):
    yield from boot(built, 4)


@pytest.fixture(scope="session")
def guest_16k(built):
    yield from boot(built, 16)


@pytest.fixture(params=["guest", "guest_16k"])
def each_guest(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("symbol", ["malloc", "free", "_Znwm", "_ZdlPv"])
def test_fast_path_is_pinned(built, symbol):
    library = built / "build/src/api/libhugeslab.so.0"
    listing = subprocess.check_output(
        ["aarch64-linux-gnu-objdump", "--no-show-raw-insn", f"--disassemble={symbol}", library],
        text=True,
    )
    instructions = re.findall(r"^ +[0-9a-f]+:\t(.*)", listing, flags=re.M)
    path = instructions[: instructions.index("ret") + 1]
    assert any("tpidr_el0" in each for each in path), "this is not the rseq section"
    assert len(path) <= 34, listing
    # No call, jump, frame, barrier, atomic, or access that acquires or releases.
    forbidden = r"^(blr?|br?|d[ms]b|isb)\s|^(cas|swp|ld[ax]|st[lx]|ld(set|clr|eor))|\bsp\b"
    assert not [each for each in path if re.search(forbidden, each)], listing


def test_needs_no_glibc_after_2_34(built):
    library = built / "build/src/api/libhugeslab.so.0"
    versions = subprocess.check_output(["readelf", "-V", library], text=True)
    assert max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", versions))) <= 34


def test_a_lease_has_the_rseq_front_on_huge_pages(each_guest):
    status = json.loads(each_guest.run(arena() + STATUS))
    assert (status["front"], status["backing"]) == ("rseq", "reserved")
    assert (status["page_size"], status["grown_bytes"]) == (2 * MIB, 0)
    assert status["live_bytes"] >= 1000 * 1000


def test_a_lease_takes_no_fault(each_guest):
    assert each_guest.run(arena(size="256MiB") + RUN + "no_kernel").split() == ["0"] * 4


def test_aborted_sections_change_nothing(guest):
    output = guest.run("heap_threads_test --gtest_color=no --gtest_filter='Rseq.*'")
    assert "[       OK ] Rseq.SectionsThatAreAbortedChangeNothing" in output


def test_the_heap_stays_valid_while_it_keeps_running_full(each_guest):
    keys = {"backing": "thp", "size": "64MiB", "when_full": "fail", "if_unavailable": "thp"}
    output = each_guest.run(arena(**keys) + "heap_soak 2 75")
    assert "the heap is valid" in output
    counts = {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", output)}
    assert all(counts[name] > 0 for name in ("forks", "signals", "migrations", "drains"))


def test_a_child_of_vfork_may_allocate(guest):
    assert guest.run(RUN + "vforking vfork 2") == "done"


@pytest.mark.parametrize(
    "way", ["without_handlers", "terminal", "daemonize", "atfork_handlers", "clone_on_heap_stack"]
)
def test_each_side_of_a_threaded_fork_sees_only_its_own_writes(guest, way):
    # `cat` waits for a child that is left behind.
    assert guest.run(arena() + f"{RUN} THREADED=1 fork_ways {way} | cat") == "ok"


def test_a_child_finds_its_heap_though_it_has_its_parents_pid(guest):
    command = f"unshare -pf {RUN} THREADED=1 BLOCKED=1 fork_ways init_of_init"
    assert guest.run(arena() + command) == "ok"


def test_a_static_program_with_one_thread_forks(guest):
    assert guest.run(arena() + "fork_ways_static plain") == "ok"


def test_a_grown_heap_and_a_leasing_child_fork_beside_threads(each_guest):
    script = arena(size="4MiB", children="lease", instances=3)
    output = each_guest.run(script + RUN + "THREADED=1 fork_ways grandchild")
    assert "has grown" in output and output.endswith("\nok")


def test_no_child_is_torn_beside_busy_threads(guest):
    assert guest.run(arena() + RUN + "fork_busy 30") == "0"


@pytest.mark.parametrize("case", ["deadlines", "signals_during_a_hold", "long_transfers"])
def test_waiting_threads_notice_nothing(guest, case):
    assert guest.run(arena() + f"{RUN} fork_waits {case}") == ""


def test_debians_redis_saves_one_moment_under_writes_as_its_own_user(guest):
    server = "redis-server --port 0 --dir /tmp/redis --save '' --enable-debug-command yes"
    output = guest.run(f"""{arena(size="64MiB", users=["redis"])}
        chmod 644 /tmp/toml; mkdir -m 777 /tmp/redis
        ask() {{ name=$1; shift; redis-cli -s /tmp/redis/$name "$@"; }}
        start() {{
            nsenter -F -S 100 -G 100 $2 {server} \\
                --unixsocket /tmp/redis/$1 >/tmp/redis/$1.log 2>&1 &
            until ask $1 ping 2>&1 | grep -q PONG; do
                kill -0 $! || {{ cat /tmp/redis/$1.log; exit 1; }}
                sleep 0.1
            done
        }}
        start saver "{RUN}"
        grep -q memfd:hugeslab:test /proc/$(pidof redis-server)/maps
        ask saver debug populate 3000 key 1000 >/dev/null
        ask saver debug digest
        {{ echo bgsave; seq 300 | sed 's/.*/setrange key:& 0 changed/'; }} | ask saver >/dev/null
        until ask saver info | grep -q rdb_bgsave_in_progress:0; do sleep 0.1; done
        ask saver debug digest
        start loader ""
        ask loader debug digest
        ask saver shutdown nosave; ask loader shutdown nosave
    """)
    at_fork, afterwards, saved = output.split()
    assert saved == at_fork != afterwards


@pytest.mark.parametrize("program", [RUN + "fork_ways", "fork_ways_static"])
def test_the_pause_serves_for_userfaultfd(guest, program):
    output = guest.run(arena(threaded_fork="exact") + f"THREADED=1 {program} plain")
    at_start, verdict = output.splitlines()
    assert "pause" in at_start and "Syscall User Dispatch" in at_start
    assert verdict == "ok"


@pytest.mark.parametrize(
    "keys, way, reason",
    [
        ({"children": "lease"}, "refused", "instances"),
        ({}, "refused_on_a_coroutine", "a stack in the heap"),
        ({}, "on_a_stack_from_malloc", "control block is in the heap"),
    ],
)
def test_any_other_refusal_fails_the_fork_and_crashes_no_child(guest, keys, way, reason):
    output = guest.run(arena(**keys) + f"{RUN} THREADED=1 BLOCKED=1 fork_ways {way}")
    assert "fork refused" in output and reason in output and output.endswith("\nok")


def test_doctor_knows_that_userfaultfd_is_out_of_reach(guest):
    output = guest.run(arena(threaded_fork="exact") + "hugeslab doctor || true")
    assert "Syscall User Dispatch" in output


def test_large_pages_refuse_thp_until_those_of_2_mib_are_on(guest_16k):
    switch = f"{THP}/hugepages-2048kB/enabled"
    thp = arena(backing="thp")
    assert f"echo madvise > {switch}" in guest_16k.run(thp + RUN + "true", fails=True)
    assert json.loads(guest_16k.run(STATUS))["page_size"] == 16 << 10  # the embedded default
    output = guest_16k.run(f"""{thp}
        echo madvise >{switch}
        trap 'echo never >{switch}' EXIT
        {STATUS}
        cat {THP}/hugepages-2048kB/stats/anon_fault_alloc
    """)
    status, pages = output.rsplit("\n", 1)
    assert json.loads(status)["page_size"] == 2 * MIB and int(pages) >= 16


def test_large_pages_on_a_kernel_without_that_switch_refuse_thp(guest_16k):
    older = f"""
        mount -t tmpfs none {THP}/hugepages-2048kB
        trap 'umount {THP}/hugepages-2048kB' EXIT
    """
    for command in [RUN + "true", "hugeslab doctor"]:
        output = guest_16k.run(older + arena(backing="thp") + command, fails=True)
        assert "pages of 16 KiB" in output and "32 MiB" in output
