"""`status`, `metrics`, `doctor` and the alerts never say that all is well when it isn't."""

import json
import os
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest
from command import Tenant, hugeslab, status
from harness import MIB, arena_toml, wait_until
from prometheus import expect_alerts, samples
from test_redis import Redis

SERVER = [sys.executable, Path(__file__).parent / "workloads/server.py"]


@pytest.fixture
def tenant(build, spawn):
    return lambda env=None, **options: Tenant(build, spawn, env, **options)


@pytest.fixture
def metrics(build, workdir):
    """metrics(pid...), on a host without a daemon."""
    config = workdir / "no-daemon.toml"
    config.write_text(arena_toml("other", size="8M", backing="thp"))
    return lambda *pids: samples(hugeslab(build.cli, "metrics", *pids, "-c", config).stdout)


def metric(found, name):
    (value,) = [value for key, value in found.items() if key.startswith(f"hugeslab_{name}{{")]
    return value


def shown(build, *arguments):
    return hugeslab(build.cli, "status", *arguments).stdout


def diagnosis(build, env, topic):
    doctor = [build.cli, "doctor", "--json", "--config", env["HUGESLAB_CONFIG"]]
    findings = json.loads(subprocess.run(doctor, capture_output=True).stdout)["findings"]
    return [each for each in findings if each["topic"] == topic]


# Room and evidence


def test_free_blocks_in_used_slabs_are_no_room(build, tenant, arena, metrics):
    subject = tenant(arena("thp", size="32MiB", when_full="fail"))
    assert status(build, subject.pid)["room_bytes"] > 30 * MIB
    expect_alerts(metrics(subject.pid), [])

    figures = status(build, subject.do("hold 140000 208").do("halve").pid)
    assert figures["free_bytes"] > 15 * MIB and figures["room_bytes"] < 4 * MIB
    found = metrics(subject.pid)
    assert metric(found, "room_bytes") == figures["nodes"][0]["room_bytes"] == figures["room_bytes"]
    assert re.search(r"^room [\d.]+ MiB \(1?\d%\)", shown(build, subject.pid), re.M)
    expect_alerts(found, ["ArenaNearlyFull"])

    # It is all that another size can have.
    after = status(build, subject.do("hold 100000 1024").pid)
    assert after["live_bytes"] - figures["live_bytes"] == pytest.approx(
        figures["room_bytes"], abs=MIB // 2
    )


@pytest.mark.parametrize("slabs_left", [1, 2, 3, 4, 5, 40])
def test_the_largest_free_run_fits(build, tenant, arena, slabs_left):
    subject = tenant(arena("thp", size="8MiB", when_full="fail"))
    free = status(build, subject.pid)["largest_free_run_bytes"]
    largest = status(build, subject.do(f"hold 1 {free - slabs_left * 65536}").pid)[
        "largest_free_run_bytes"
    ]
    assert 0 < largest <= slabs_left * 65536
    assert status(build, subject.do(f"hold 1 {largest}").pid)["failed_allocations"] == 0


def test_growth_that_is_given_back_leaves_evidence(build, tenant, arena, metrics):
    subject = tenant(arena("thp", size="8MiB"), stderr=subprocess.PIPE)
    before = status(build, subject.pid)
    assert (before["growths"], before["first_growth_time"]) == (0, None)

    start = int(time.time()) - 1  # the coarse clock lags
    first = status(build, subject.do(f"double {256 * MIB}").pid)
    wait_until(lambda: time.time() > first["last_growth_time"] + 1.1, "the next second")
    later = status(build, subject.do(f"double {1024 * MIB}").pid)
    assert 0 < first["growths"] < later["growths"]
    assert start <= first["first_growth_time"] == later["first_growth_time"]
    assert first["last_growth_time"] < later["last_growth_time"] <= time.time()

    found = metrics(subject.pid)
    assert metric(found, "growths_total") == later["growths"]
    assert metric(found, "last_growth_timestamp_seconds") == later["last_growth_time"]
    expect_alerts({k: 0 if "grown_bytes" in k else v for k, v in found.items()}, ["ArenaHasGrown"])
    (line,) = subject.process.communicate()[1].splitlines()
    assert re.search(r'toml:1: arena "test" \(8 MiB\) .* has grown.* Raise its size', line)


def test_the_first_failure_is_logged_and_all_are_counted(build, tenant, arena, metrics):
    subject = tenant(arena("thp", size="8MiB", when_full="fail"), stderr=subprocess.PIPE)
    start = int(time.time()) - 1
    for size in 2**60, 9 * MIB, 10 * MIB:
        subject.do(f"hold 1 {size}")
    figures = status(build, subject.pid)
    assert figures["failed_allocations"] == 3
    assert start <= figures["first_failure_time"] <= figures["last_failure_time"] <= time.time()
    expect_alerts(metrics(subject.pid), ["AllocationsFail"])
    (line,) = subject.process.communicate()[1].splitlines()
    assert f"no room for {9 * MIB} bytes" in line and 'when_full = "grow"' in line


def test_what_nobody_configured_grows_in_silence(build, tenant, arena, metrics):
    embedded = tenant(stderr=subprocess.PIPE).do(f"double {256 * MIB}")
    wrapper = ["sh", "-c", '"$0"; true']
    child = tenant(arena("thp"), wrapper=wrapper, stderr=subprocess.PIPE).do(f"hold 40 {MIB}")
    expect_alerts(metrics(child.pid, child.process.pid), [])
    for each in embedded, child:
        assert status(build, each.pid)["growths"] > 0
        assert each.process.communicate()[1] == ""


def test_a_fallback_and_a_missing_daemon_raise_their_alerts(build, tenant, workdir):
    config = workdir / "f.toml"
    toml = arena_toml("a", size="8M", if_unavailable="thp")
    config.write_text(f'{toml}[daemon]\nsocket = "{workdir}/sock"\n')
    pid = tenant(build.environment(config)).pid
    found = samples(hugeslab(build.cli, "metrics", pid, "--config", config).stdout)
    expect_alerts(found, ["FellBack", "DaemonDown"])


def test_a_refused_fork_raises_its_alert(build, arena, spawn, nobody, metrics):
    env = arena("reserved", users=["nobody"], children="lease")  # with no instance for the child
    program = build.public(build.program("fork_ways"))
    process = spawn([program, "refused_twice"], env=env, **nobody)
    assert process.stdout.readline() == "paused\n"
    found = metrics(process.pid)
    assert metric(found, "refused_forks_total") == 2
    assert "refused forks 2" in shown(build, process.pid)
    expect_alerts(found, ["ForksRefused"])


# Workers


@pytest.fixture
def server(spawn):
    """server(steps, env) is the pid of workloads/server.py in that shape."""

    def start(steps, env, wrapper=()):
        return int(spawn([*wrapper, *SERVER, *steps.split()], env=env).stdout.readline())

    return start


@pytest.mark.parametrize(
    "backing, steps, causes, fix",
    [
        ("reserved", "listen worker worker", ["forked"] * 2, "instances = 3 or more"),
        ("thp", "listen_unix worker", ["forked"], 'backing = "reserved" and children = "lease"'),
        ("hugetlb", "threaded", ["forked"], '"lease"'),
        ("thp", "hoarder", ["forked"], '"lease"'),
        ("thp", "busy", ["forked"], '"lease"'),
        ("reserved", "daemonize", ["daemonized"], "in the foreground"),
        ("thp", "daemonize listen snapshot", ["daemonized"], "in the foreground"),
    ],
)
def test_workers_that_miss_the_arena(build, arena, server, metrics, backing, steps, causes, fix):
    env = arena(backing)
    pid = server(steps, env)
    figures = status(build, pid)
    workers = figures["workers_off_arena"]
    assert [each["cause"] for each in workers] == causes
    (finding,) = figures["findings"]
    assert str(workers[0]["pid"]) in finding["text"] and fix in finding["fix"]
    assert f"warning: {finding['text']}\nfix: {finding['fix']}\n" in shown(build, pid)
    assert diagnosis(build, env, "workers") == [finding]
    assert status(build, workers[0]["pid"])["workers_off_arena"] == workers[:1]
    expect_alerts(metrics(pid, *(each["pid"] for each in workers)), ["WorkersMissArena"])
    if backing == "reserved" and causes[0] == "forked":
        assert finding["text"] in shown(build, "--config", env["HUGESLAB_CONFIG"])


def test_a_server_that_a_script_starts_without_exec_misses_it(build, arena, server):
    env = arena("thp")
    pid = server("listen", env, ["sh", "-c", '"$@"; true', "sh"])
    assert [each["cause"] for each in status(build, pid)["workers_off_arena"]] == ["started"]
    (finding,) = diagnosis(build, env, "workers")
    assert str(pid) in finding["text"] and "`exec`" in finding["fix"]


@pytest.mark.parametrize(
    "steps, keys",
    [
        ("listen snapshot command", {}),
        ("listen worker worker", {"children": "lease", "instances": 3}),
        ("daemonize listen", {"children": "lease", "instances": 2}),
    ],
)
def test_children_that_miss_nothing(build, arena, server, metrics, steps, keys):
    env = arena("reserved", **keys)
    pid = server(steps, env)
    family = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    assert [status(build, each)["findings"] for each in family] == [[]] * len(family)
    assert diagnosis(build, env, "workers") == []
    expect_alerts(metrics(*family), [])


def test_a_subshell_that_a_script_leaves_beside_its_server_is_no_worker(build, arena, tenant):
    env = arena("thp")
    never = Path(env["HUGESLAB_CONFIG"]).with_name("never")
    os.mkfifo(never)
    pid = tenant(env, wrapper=["sh", "-c", f'(read line <{never}) & exec "$0"']).pid
    with never.open("w"):
        (subshell,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        assert status(build, subshell)["role"] == "child"
        assert status(build, pid)["findings"] == []


def test_the_child_of_a_bgsave_is_no_worker(build, arena, spawn, workdir):
    redis = Redis(spawn, workdir, "sock", arena("reserved"))
    for command in "DEBUG POPULATE 50000", "CONFIG SET rdb-key-save-delay 100000", "BGSAVE":
        assert redis.ask(command).startswith("+")
    pid = redis.process.pid
    (child,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    try:
        wait_until(lambda: list(workdir.glob("temp-*.rdb")), "the child saves")
        assert status(build, child)["backing"] == "copy"
        assert status(build, child)["findings"] == status(build, pid)["findings"] == []
    finally:
        os.kill(int(child), 9)


# Versions and leases


def test_the_library_has_its_version(build, daemon, tenant, metrics):
    running = daemon(arena_toml("a", size="8M"))
    version = hugeslab(build.cli, "--version").stdout.split()[-1]
    pid = tenant(running.environment("a")).do(f"hold 2 {MIB}").do("halve").pid
    figures = status(build, pid)
    assert (figures["version"], figures["configured_bytes"]) == (version, 8 * MIB)
    assert 6 * MIB < figures["room_bytes"] < 7 * MIB
    assert f"library {version}" in shown(build, pid)
    assert any(f'version="{version}"' in each for each in metrics(pid) if "library_info" in each)
    (instance,) = status(build, "--config", running.config)["arenas"][0]["instances"]
    assert instance["version"] == version


def test_a_lease_that_is_smaller_than_the_file_now_asks_for(build, daemon, tenant, metrics):
    running = daemon(arena_toml("a", size="8M"))
    env = running.environment() | {"HUGESLAB_CONFIG": running.config.name}
    pid = tenant(env, cwd=running.config.parent).pid
    for size in "4M", "8M":
        running.configure(arena_toml("a", size=size))
        assert status(build, pid)["findings"] == []

    running.configure(arena_toml("a", size="16M"))
    (finding,) = status(build, pid)["findings"]
    assert 'holds 8 MiB of arena "a", and the file now asks for 16 MiB' in finding["text"]
    assert "--reload" in finding["fix"] and str(running.config) in finding["fix"]
    assert finding["text"] in shown(build, "--config", running.config)
    assert diagnosis(build, running.environment(), "lease") == [finding]
    expect_alerts(metrics(pid), ["LeaseTooSmall"])

    running.config.unlink()
    os.mkfifo(running.config)
    assert status(build, pid)["configured_bytes"] is None


# Memory outside malloc


@pytest.fixture
def outside(build, spawn):
    """outside(env, ...) runs outside_malloc.c, and gives its pid and its faults by kind."""

    def start(env, *arguments, **options):
        program = build.public(build.program("outside_malloc"))
        faults = json.loads(spawn([program, *arguments], env=env, **options).stdout.readline())
        return faults.pop("pid"), faults

    return start


def test_faults_and_small_pages_outside_the_heap_show(build, arena, outside, metrics):
    pid, faults = outside(arena("hugetlb"))
    assert all(faults.values())
    figures = status(build, pid)
    assert figures["page_faults"] > faults["pool"] >= 80 * MIB // 4096
    assert 80 * MIB < figures["small_page_bytes"] < 100 * MIB and figures["locked_bytes"] == 0
    (finding,) = figures["findings"]
    assert "on small pages" in finding["text"] and "lock_process = true" in finding["fix"]
    found = metrics(pid)
    assert metric(found, "page_faults_total") == pytest.approx(figures["page_faults"], abs=20)
    assert metric(found, "small_page_bytes") == pytest.approx(figures["small_page_bytes"], rel=0.05)


def limit_locking():
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (8 * MIB, 8 * MIB))


@pytest.mark.parametrize(
    "backing, how, keys",
    [
        ("thp", "", {}),
        ("reserved", "", {}),
        ("reserved", "fork", {"children": "lease", "instances": 2}),
    ],
)
def test_lock_process_leaves_no_fault_for_later(build, arena, outside, root, backing, how, keys):
    pid, faults = outside(arena(backing, size="8MiB", lock_process=True, **keys), how)
    assert faults == {"stack": 0, "thread": 0, "variables": 0, "pool": 0}
    figures = status(build, pid)
    assert figures["findings"] == [] and figures["grown_bytes"] >= 40 * MIB
    # The pool, the stacks and the growth, but nothing of the address space that is kept for more.
    assert 120 * MIB < figures["locked_bytes"] < 200 * MIB


def test_locked_growth_is_advised_before_it_is_filled(build, arena, outside, root):
    pid, _ = outside(arena("thp", size="8MiB", lock_process=True))
    huge = re.search(r"AnonHugePages: *(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1]
    assert int(huge) * 1024 > 8 * MIB


def test_a_private_child_is_not_locked(build, arena, outside, root):
    pid, faults = outside(arena("thp", lock_process=True), "fork")
    assert faults["pool"] > 0 and status(build, pid)["locked_bytes"] == 0


def test_lock_process_refuses_a_limit_that_could_be_reached_later(build, arena, nobody):
    env = arena("thp", size="2MiB", lock_process=True)
    result = hugeslab("true", env=env, expect=78, preexec_fn=limit_locking, **nobody)
    assert "lock_process = true" in result.stderr and "LimitMEMLOCK=infinity" in result.stderr


@pytest.mark.parametrize(
    "flags, warns",
    [
        ("--reuid=65534 --inh-caps=+ipc_lock --ambient-caps=+ipc_lock", False),
        ("--bounding-set=-sys_resource", True),
    ],
)
def test_cap_ipc_lock_will_do_while_it_lasts(build, arena, root, flags, warns):
    env = arena("thp", lock_process=True)
    variables = [f"{k}={v}" for k, v in env.items() if k.startswith(("HUGESLAB_", "LD_"))]
    words = [*flags.split(), "env", *variables, build.public(build.program("outside_malloc"))]
    result = hugeslab("setpriv", *words, input="", preexec_fn=limit_locking)
    assert json.loads(result.stdout)["pool"] == 0
    assert ("if it gives up root" in result.stderr) == warns
