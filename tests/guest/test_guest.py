"""The Debian package on real systemd and real NUMA nodes. One boot serves all tests."""

import json
import re
import time
from contextlib import closing
from pathlib import Path

import pytest
from guest import BOOT_PAGES, CONFIG, FOUR_NODES, HERE, Guest, write

ORDERS = (HERE / "files/hugeslab.toml").read_text()
AT_REST = {0: 32, 1: 32, 3: BOOT_PAGES[3]}  # the pool under ORDERS, by node
BOTH_NODES = "round 0:0 2:1 1:0 3:1"
NODES = "/sys/devices/system/node"
POOL = "hugepages/hugepages-2048kB"


@pytest.fixture(scope="module")
def machine(image):
    pages = ",".join(f"{node}:{pages}" for node, pages in BOOT_PAGES.items() if pages)
    with closing(Guest(image, FOUR_NODES, "6.1", f"hugepagesz=2M hugepages={pages}")) as guest:
        guest.wait_for_boot()
        yield guest


@pytest.fixture
def guest(machine, request):
    failures = request.session.testsfailed
    yield machine
    if request.session.testsfailed > failures:
        print(machine.run("journalctl -n 25 -o short-monotonic"))


def figures(line):
    return {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", line)}


def assert_local(line):
    result = figures(line)
    assert result["blocks"] > 0 and result["remote"] == result["damaged"] == 0, line
    return result


def server_round(guest):
    """The server's pid, once it has shown that its heap is intact and local."""
    return assert_local(guest.run(f"ask '{BOTH_NODES}'"))["pid"]


def pools(guest, counter="nr_hugepages"):
    counts = guest.run("cat " + " ".join(f"{NODES}/node{n}/{POOL}/{counter}" for n in BOOT_PAGES))
    return dict(zip(BOOT_PAGES, map(int, counts.split()), strict=True))


def unit(guest, key):
    return guest.run(f"systemctl show --value -p {key} hugeslabd")


def journal(guest):
    return guest.run("journalctl --sync; journalctl -o cat -n 40 -t hugeslabd")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def wait_for_spare(guest):
    wait_until(lambda: unit(guest, "StatusText").startswith("instances: 1 ready, 1 leased"))


def stored_files(guest):
    """The inodes of the instances in systemd's store."""
    listing = guest.run("find /proc/1/fd -lname '/memfd:hugeslab:*' -exec stat -L -c %i {} +")
    return set(listing.split())


def mapped_file(guest, pid):
    [inode] = set(
        guest.run(f"grep hugeslab:orders /proc/{pid}/maps | tr -s ' ' | cut -d' ' -f5").split()
    )
    return inode


def reload(guest, toml):
    return guest.attempt(write(CONFIG, toml) + "systemctl reload hugeslabd")


def test_the_server_runs_from_boot_unprivileged_and_wholly_local(guest):
    assert guest.run("systemctl is-system-running") == "running"
    for _ in range(3):
        result = assert_local(guest.run(f"ask '{BOTH_NODES}'"))
    assert result["uid"] != 0 and result["faults"] == 0
    ranges = guest.run(f"grep hugeslab:orders /proc/{result['pid']}/numa_maps")
    assert sorted(re.findall(r"N\d+=\d+", ranges)) == ["N0=16", "N1=16"]
    assert f"leased to pid {result['pid']} (user orders)" in journal(guest)


def test_the_daemon_starts_early_and_hardened(guest):
    sysinit = guest.run("systemctl show --value -p ActiveEnterTimestampMonotonic sysinit.target")
    assert int(unit(guest, "InactiveExitTimestampMonotonic")) < int(sysinit)
    assert int(unit(guest, "WatchdogTimestampMonotonic")) > 0
    guest.run("systemd-analyze security --offline=true --threshold=20 hugeslabd.service")


def test_the_package_has_what_an_operator_and_a_developer_need(guest):
    names = {Path(path).name for path in guest.run("dpkg -L hugeslab").split()}
    assert names >= {"hugeslabd.8.gz", "hugeslab.toml.5.gz", "libhugeslab.so", "libhugeslab.a"}


def test_pages_from_the_command_line_are_used_first(guest):
    assert pools(guest) == AT_REST
    assert pools(guest, "free_hugepages") == {0: 0, 1: 0, 3: BOOT_PAGES[3]}
    assert re.search(r"2097152 +66 +66 ", guest.run("hugeadm --pool-list"))


@pytest.mark.parametrize(
    "blow",
    ["systemctl restart hugeslabd", "systemctl kill --kill-whom=main -s KILL hugeslabd"],
    ids=["restart", "kill"],
)
def test_a_restart_of_the_daemon_costs_the_server_nothing(guest, blow):
    server, daemon, files = server_round(guest), unit(guest, "MainPID"), stored_files(guest)
    # A caller waits for the new daemon, which knows that root is not among the arena's users.
    assert (
        "is not allowed to lease"
        in guest.attempt(f"{blow}; hugeslab run --arena orders -- true")[1]
    )
    wait_until(lambda: unit(guest, "MainPID") not in ["0", daemon])
    wait_for_spare(guest)
    assert server_round(guest) == server
    assert stored_files(guest) == files and len(files) == 2
    assert pools(guest) == AT_REST
    assert f"adopted an instance, leased to pid {server} (user orders)" in journal(guest)


def test_the_server_restarts_onto_the_warm_spare(guest):
    old = server_round(guest)
    [spare] = stored_files(guest) - {mapped_file(guest, old)}
    guest.run("systemctl restart orders")
    new = server_round(guest)
    assert new != old and mapped_file(guest, new) == spare
    wait_for_spare(guest)


def test_a_reload_resizes_the_spare_and_leaves_the_server_alone(guest):
    server = server_round(guest)
    assert reload(guest, ORDERS.replace("16MiB", "24MiB"))[0] == 0
    wait_until(lambda: pools(guest) == {0: 16 + 24, 1: 16 + 24, 3: BOOT_PAGES[3]})
    assert server_round(guest) == server
    assert reload(guest, ORDERS)[0] == 0
    wait_until(lambda: pools(guest) == AT_REST)


# Prints both nodes' free pages, from the end of a lease until they are all taken again.
WATCH_A_REFILL = f"""
hugeslab run --arena big -- true
until [[ $seen && $a$b == 00 ]]; do
  read -r a <{NODES}/node0/{POOL}/free_hugepages
  read -r b <{NODES}/node1/{POOL}/free_hugepages
  ((a + b == 0)) || seen=1
  echo $a $b
done | uniq
"""


def test_the_nodes_fill_in_parallel(guest):
    assert reload(guest, ORDERS + '[arena.big]\ncores = "1-2"\nper_core = "256MiB"\n')[0] == 0
    free = [tuple(map(int, line.split())) for line in guest.run(WATCH_A_REFILL).splitlines()]
    filling = free[free.index(max(reversed(free), key=sum)) :]
    assert any(0 < first < 128 and 0 < second < 128 for first, second in filling), free
    assert reload(guest, ORDERS)[0] == 0
    wait_until(lambda: pools(guest) == AT_REST)


def test_a_reload_with_a_short_node_is_explained_and_undone(guest):
    server = server_round(guest)
    short = ORDERS + '[arena.big]\ncores = "2"\nsize = "700MiB"\n'
    assert reload(guest, short)[0] != 0
    assert re.search(
        r'toml:7: arena "big" needs 350 huge pages on node 1, and the kernel granted \d+',
        unit(guest, "StatusText"),
    )
    assert 'filling "big": node 1 0%' in journal(guest)
    assert pools(guest) == AT_REST
    assert server_round(guest) == server


def test_an_unprivileged_server_forks_exactly_beside_a_thread(guest):
    assert figures(guest.run("ask fork")) == {"forks": 5, "refused": 0, "torn": 0}
    server_round(guest)


@pytest.fixture(scope="module")
def backings(machine):
    """An arena over all CPUs for each backing, named after it."""
    arenas = [
        f'[arena.{backing}]\nbacking = "{backing}"\nper_core = "6MiB"\nwhen_full = "fail"\n'
        for backing in ["reserved", "hugetlb", "thp"]
    ]
    assert reload(machine, ORDERS + "".join(arenas))[0] == 0
    return ["reserved", "hugetlb", "thp"]


@pytest.fixture
def free_pages(guest):
    """Sets pages aside for backing = "hugetlb", as an operator would."""

    def change(pages):
        for file in [f"{NODES}/node{node}/{POOL}/nr_hugepages" for node in [0, 1]]:
            guest.run(f"echo $(($(<{file}) + {pages})) >{file}")

    change(10)
    yield
    change(-10)


def cgroup(name, **settings):
    """Script lines that move the script into a new cgroup."""
    lines = "echo +cpuset +hugetlb >/sys/fs/cgroup/cgroup.subtree_control\n"
    lines += f"mkdir -p /sys/fs/cgroup/{name}\n"
    for key, value in settings.items():
        lines += write(f"/sys/fs/cgroup/{name}/{key}", value)
    return lines + f"echo 0 >/sys/fs/cgroup/{name}/cgroup.procs\n"


def rounds(guest, arena, *steps, prologue=""):
    """Runs the program by hand. A step is one of its commands, or else a line of bash."""
    script = prologue + f"coproc {{ exec hugeslab run --arena {arena} -- orders; }}\n"
    for step in steps:
        asks = f"echo {step} >&${{COPROC[1]}}; read -r -u ${{COPROC[0]}}; echo $REPLY"
        script += (asks if step.startswith("round") else step) + "\n"
    return guest.run(script + "kill $COPROC_PID; wait").splitlines()


@pytest.mark.usefixtures("backings", "free_pages")
@pytest.mark.parametrize("backing", ["reserved", "hugetlb", "thp"])
def test_memory_stays_local_under_remote_frees_and_migration(guest, backing):
    # CPU 4 has no memory of its own.
    lines = rounds(guest, backing, *["round 0:0 2:1", "round 4:1 1:0"] * 3)
    assert [assert_local(line)["faults"] for line in lines][1:] == [0] * 5


@pytest.mark.usefixtures("backings")
def test_a_spill_to_the_other_node_is_counted(guest):
    crowd = "round" + " 0:0" * 5  # more than node 0 has
    line, *status = rounds(guest, "reserved", crowd, "hugeslab status $COPROC_PID --json")
    assert figures(line)["remote"] > 0 and figures(line)["damaged"] == 0
    assert json.loads("".join(status))["remote_spills"] > 0


@pytest.mark.usefixtures("backings")
def test_a_sparse_cpuset_that_widens_later(guest):
    widen = write("/sys/fs/cgroup/sparse/cpuset.cpus", "0-4")
    prologue = cgroup("sparse", **{"cpuset.cpus": "1,3"})
    lines = rounds(guest, "reserved", "round 1:0 3:1", widen, "round 2:1 0:0", prologue=prologue)
    assert len([assert_local(line) for line in lines]) == 2


@pytest.mark.usefixtures("backings")
def test_cpus_come_and_go(guest):
    def plug(cpu, online):
        return f"echo {online} >/sys/devices/system/cpu/cpu{cpu}/online\n"

    steps = ["round 1:0 2:1", plug(3, 1) + plug(1, 0), "round 3:1 0:0", plug(1, 1), "round 1:0 4:1"]
    lines = rounds(guest, "reserved", *steps, prologue=plug(3, 0))
    assert len([assert_local(line) for line in lines]) == 3


@pytest.mark.usefixtures("backings", "free_pages")
@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ({"hugetlb.2MB.max": "8M"}, "/sys/fs/cgroup/limited/hugetlb.2MB.max allows 8 MiB"),
        ({"hugetlb.2MB.max": "max", "cpuset.mems": "0"}, "node 1: .* cpuset.mems"),
    ],
    ids=["limit", "mems"],
)
def test_a_cgroup_that_rules_the_arena_out_is_named(guest, setting, complaint):
    script = cgroup("limited", **setting) + "hugeslab run --arena hugetlb -- true"
    status, output = guest.attempt(script)
    assert 0 < status < 128 and re.search(complaint, output), output


@pytest.mark.usefixtures("backings")
def test_a_short_node_is_named_although_another_has_pages(guest):
    guest.run(f"echo 40 >{NODES}/node3/{POOL}/nr_hugepages")
    status, output = guest.attempt("hugeslab run --arena hugetlb -- true")
    guest.run(f"echo {BOOT_PAGES[3]} >{NODES}/node3/{POOL}/nr_hugepages")
    assert status != 0
    assert "6 huge pages on node 0, and the kernel granted 0; 9 huge pages on node 1" in output


# Under emulation a daemon-reload takes seconds.
REDIS_DROP_IN = """
file=/etc/systemd/system/redis-server.service.d/hugeslab.conf
command=$(sed -n 's/^ExecStart=//p' /lib/systemd/system/redis-server.service)
sed -e "s|orders -- .*|redis -- $command|" -e '{edit}' \\
  /usr/share/doc/hugeslab/examples/systemd/server.conf >/run/drop-in
cmp -s /run/drop-in $file || {{ install -D -m 644 /run/drop-in $file && systemctl daemon-reload; }}
"""


@pytest.fixture
def redis(guest):
    """Starts Debian's own unit under the example drop-in. Gives its status, log and numa_maps."""

    def start(backing, keys="", allow_placement=False):
        arena = f'[arena.redis]\nbacking = "{backing}"\ncores = "0-3"\nsize = "32MiB"\n{keys}'
        assert reload(guest, ORDERS + arena)[0] == 0
        edit = "s/^#SystemCallFilter/SystemCallFilter/" if allow_placement else ""
        guest.run(REDIS_DROP_IN.format(edit=edit) + "systemctl start redis-server")
        pid = guest.run("systemctl show --value -p MainPID redis-server")
        assert guest.run("redis-cli set key value") == "OK"
        status = json.loads(guest.run(f"hugeslab status {pid} --json"))
        assert status["backing"] == backing and status["live_bytes"] > 0
        log = guest.run(f"journalctl --sync; journalctl -o cat _PID={pid}")
        return status, log, guest.run(f"cat /proc/{pid}/numa_maps")

    yield start
    guest.run("systemctl stop redis-server")
    assert reload(guest, ORDERS)[0] == 0


def pool_pages_by_node(numa_maps):
    ranges = [line for line in numa_maps.splitlines() if "hugeslab:redis" in line]
    return sorted(re.findall(r"N\d+=\d+", " ".join(ranges)))


@pytest.mark.parametrize("grant", ["", "grant_userfaultfd = true\n"], ids=["paused", "granted"])
def test_debians_redis_unit_runs_on_a_lease_and_saves(guest, redis, grant):
    status, _, numa_maps = redis("reserved", 'users = ["redis"]\n' + grant)
    assert status["fallback"] is None and pool_pages_by_node(numa_maps) == ["N0=8", "N1=8"]
    assert not grant or "granted /dev/userfaultfd to pid" in journal(guest)
    assert "started" in guest.run("redis-cli bgsave")
    wait_until(lambda: "rdb_bgsave_in_progress:0" in guest.run("redis-cli info persistence"))
    assert "rdb_last_bgsave_status:ok" in guest.run("redis-cli info persistence")
    assert guest.run("redis-cli set key other") == "OK"


@pytest.mark.usefixtures("free_pages")
@pytest.mark.parametrize("backing", ["hugetlb", "thp"])
def test_debians_redis_unit_runs_unplaced_and_says_so(redis, backing):
    status, log, _ = redis(backing, "")
    assert "may be remote" in status["fallback"] and "SystemCallFilter=mbind" in log


@pytest.mark.usefixtures("free_pages")
def test_debians_redis_unit_is_placed_with_the_line_that_the_log_names(redis):
    status, log, numa_maps = redis("hugetlb", "", allow_placement=True)
    assert status["fallback"] is None and "remote" not in log
    assert pool_pages_by_node(numa_maps) == ["N0=8", "N1=8"]


def test_the_drop_in_makes_nothing_writable(guest):
    drop_in = "/etc/systemd/system/orders.service.d/hugeslab.conf"
    lines = guest.run(f"grep '^[A-Za-z]*Paths=' {drop_in}").splitlines()
    find = f"find {lines[0].partition('=')[2]} -maxdepth 0 -writable"
    assert guest.run(find)
    settings = ["Type=oneshot", "StandardOutput=file:/run/writable", "ProtectSystem=strict", *lines]
    guest.run("systemd-run " + "".join(f"-p '{each}' " for each in settings) + find)
    assert guest.run("cat /run/writable") == ""


def test_an_upgrade_from_the_last_release_leaves_the_server_its_lease(guest):
    guest.run(write(CONFIG, ORDERS) + "dpkg --force-confold --install /srv/released.deb")
    guest.run("systemctl restart orders")
    server = server_round(guest)
    wait_for_spare(guest)
    daemon, files, lease = unit(guest, "MainPID"), stored_files(guest), mapped_file(guest, server)

    guest.run("dpkg --install /srv/new.deb")  # would fail at a question
    assert guest.run(f"cat {CONFIG}") == ORDERS.strip()
    assert re.search(r"libhugeslab\.so\S* \(deleted\)", guest.run(f"cat /proc/{server}/maps"))
    wait_until(lambda: unit(guest, "MainPID") not in ["0", daemon])
    wait_for_spare(guest)
    assert f"adopted an instance, leased to pid {server} (user orders)" in journal(guest)
    assert server_round(guest) == server
    assert (stored_files(guest), mapped_file(guest, server)) == (files, lease)
    assert "Restart the process" in guest.run(f"! hugeslab status {server} 2>&1")

    guest.run("systemctl restart orders")
    server = server_round(guest)
    assert mapped_file(guest, server) in files - {lease}
    status = json.loads(guest.run(f"hugeslab status {server} --json"))
    assert status["backing"] == "reserved" and status["live_bytes"] > 0
    wait_for_spare(guest)


def test_a_restart_on_a_bad_file_fails_for_good_and_loses_no_page_on_either_node(guest):
    server = server_round(guest)
    assert guest.attempt(write(CONFIG, "[arena.orders") + "systemctl restart hugeslabd")[0] != 0
    assert unit(guest, "ActiveState") == "failed"
    assert server_round(guest) == server
    guest.run("systemctl stop orders")
    assert pools(guest) == BOOT_PAGES
    guest.run(write(CONFIG, ORDERS) + "systemctl start orders")


# A kill counts once systemd has exec'd the program. It may be starting, running or settling.
KILLS = """
RANDOM=1
declare -A kills
for ((total = 0; total < 100;)); do
  read -r -t 0.$((RANDOM % 2))$((RANDOM % 10))1 -u 5 || :
  ((RANDOM % 5)) && unit=orders || unit=hugeslabd
  {
    read -r pid </sys/fs/cgroup/system.slice/$unit.service/cgroup.procs &&
      read -r name </proc/$pid/comm && [[ $name =~ ^(hugeslabd?|orders)$ ]] && kill -9 $pid
  } 2>/dev/null || continue
  ((++total, ++kills[$unit]))
done
echo daemon=${kills[hugeslabd]} server=${kills[orders]}
"""


def test_after_100_random_kills_the_pool_is_as_it_was(guest, record_testsuite_property):
    kills = figures(guest.run(KILLS))
    record_testsuite_property("kills", kills)
    assert min(kills.values()) >= 10
    server_round(guest)
    wait_for_spare(guest)
    wait_until(lambda: pools(guest) == AT_REST)
    guest.run("systemctl stop orders hugeslabd")
    assert pools(guest) == BOOT_PAGES


class Sharer:
    """tests/programs/sharer.c, unprivileged and on one CPU. A call is one of its commands."""

    def __init__(self, guest, cpu):
        self._guest, self._fifo = guest, f"/run/sharer{cpu}"
        self.pid = guest.run(f"""
            mkfifo {self._fifo}.{{in,out}}
            HUGESLAB_CONFIG={CONFIG} taskset -c {cpu} setpriv --reuid=orders sharer \\
                <>{self._fifo}.in 1<>{self._fifo}.out 2>{self._fifo}.log &
            echo $!
        """)
        assert self("open") == 0

    def __call__(self, command):
        script = f"echo {command} >{self._fifo}.in; read -r -t 120 <{self._fifo}.out; echo $REPLY"
        answer = self._guest.run(script)
        assert answer.isdigit(), answer
        return int(answer)


def test_a_shared_arena_spans_the_nodes_and_lives_through_a_stop_of_the_daemon(guest):
    ticks = '[arena.ticks]\nshared = true\ncores = "0-3"\nsize = "32MiB"\nusers = ["orders"]\n'
    guest.run(write(CONFIG, ticks) + "systemctl stop orders; systemctl restart hugeslabd")
    first = Sharer(guest, cpu=0)
    whole = first("capacity 1048576")
    assert whole > 16 << 20  # more than its own node has
    near = first("alloc 1000 7")

    guest.run("systemctl stop hugeslabd; systemctl start hugeslabd")
    second = Sharer(guest, cpu=2)
    far = second("alloc 1000 8")
    ranges = guest.run(f"grep hugeslab:ticks /proc/{second.pid}/numa_maps")
    assert re.findall(r"N\d+=\d+", ranges) == ["N0=8", "N1=8"]
    assert (second(f"range_of {near}"), first(f"range_of {far}")) == (0, 1)
    assert second(f"holds {near} 1000 7") and first(f"holds {far} 1000 8")
    second(f"free {near}")
    first(f"free {far}")

    guest.run("systemctl restart hugeslabd")
    assert unit(guest, "NFileDescriptorStore") == "1"
    assert second("churn") > 0
    guest.run(f"kill -9 {second.pid}")
    wait_until(lambda: first("capacity 1048576") == whole)
    guest.run(f"kill {first.pid}; systemctl stop hugeslabd")
    wait_until(lambda: pools(guest) == BOOT_PAGES)
