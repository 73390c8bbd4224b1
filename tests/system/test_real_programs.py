"""Unmodified programs, preloaded. Each does real work, has its results checked, and is asked
through `hugeslab status` what it ran on."""

import contextlib
import fcntl
import functools
import gzip
import os
import random
import re
import select
import signal
import socket
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from command import plain_environment, status
from harness import HUGE_PAGE, MIB, wait_until

WORKLOADS = Path(__file__).with_name("workloads")

# Those of CPython's regression tests that lean on the allocator, threads, fork and dlopen.
CPYTHON_TESTS = """
    array bigmem bytes ctypes dict fork1 list memoryview mmap re struct thread zlib
""".split()


class Setting:
    """Where a program runs: on the embedded default, on a lease, or on the checked library."""

    def __init__(self, name, build, arena):
        self.name = name
        self._build = build
        self._arena = arena

    def environment(self, **keys_of_the_lease):
        if self.name == "lease":
            return self._arena(**keys_of_the_lease)
        return self._build.environment(
            library=self._build.checked if self.name == "checked" else None
        )

    def expect(self, pid, live_bytes, on_a_lease="reserved"):
        """The process is on the right pages, and has at least so much of its data there."""
        report = status(self._build, pid)
        assert report["backing"] == (on_a_lease if self.name == "lease" else "thp")
        assert report["live_bytes"] >= live_bytes
        if report["backing"] == "reserved":
            pages = re.findall(
                r"_Hugetlb: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text()
            )
            assert sum(map(int, pages)) * 1024 >= report["arena_bytes"]
            assert report["page_size"] == HUGE_PAGE
        return report


@pytest.fixture(params=["default", "lease", "checked"])
def setting(request, build, arena):
    return Setting(request.param, build, arena)


def output(*command, **options):
    defaults = {"capture_output": True, "text": True, "timeout": 120, "env": plain_environment()}
    done = subprocess.run(list(map(str, command)), **defaults | options)
    assert done.returncode == 0, (done.stdout, done.stderr)
    return done.stdout.strip()


def children_of(pid):
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def connect(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    wait_until(lambda: connection.connect_ex(str(path)) == 0, f"{path} accepts")
    with connection:
        return connection.makefile("rwb")


def send(stream, data):
    stream.write(data)
    stream.flush()
    return stream


def test_redis(setting, spawn, workdir):
    path = workdir / "sock"
    flags = ["--port", "0", "--unixsocket", path, "--dir", workdir, "--save", ""]
    flags += ["--enable-debug-command", "yes", "--logfile", "log"]
    server = spawn(["redis-server", *flags], env=setting.environment(size="640MiB"))
    connect(path).close()

    def redis(*words):
        return output("redis-cli", "-s", path, "-e", *words)

    def memory():
        return {k: int(v) for k, v in re.findall(r"(?m)^(\w+):(\d+)$", redis("info", "memory"))}

    output("redis-benchmark", "-s", path, *"-n 20000 -r 500 -P 16 -t lpush,hset,zadd,set".split())
    assert redis("eval", "return #string.rep('x', 1000000)", 0) == "1000000"
    digest = redis("debug", "digest")
    assert (redis("debug", "reload"), redis("debug", "digest")) == ("OK", digest)

    data = 490_000_000
    redis("debug", "populate", data // 1000, "big", 1000)
    report = setting.expect(server.pid, data)
    # The allocator's figures are as of the last round of cron. used_memory is Redis's own count.
    wait_until(lambda: memory()["allocator_allocated"] > data, "cron has run")
    full = memory()
    assert full["allocator_allocated"] == pytest.approx(report["live_bytes"], rel=0.01)
    if setting.name != "checked":  # which adds its headers
        assert full["allocator_allocated"] == pytest.approx(full["used_memory"], rel=0.01)
        assert full["allocator_active"] == pytest.approx(full["used_memory"], rel=0.1)
    assert full["allocator_resident"] == report["arena_bytes"] + report["grown_bytes"]
    assert "hugeslab statistics" in redis("memory", "malloc-stats")

    assert (redis("flushall"), redis("memory", "purge")) == ("OK", "OK")
    assert setting.expect(server.pid, 0)["grown_bytes"] < data / 10
    redis("shutdown", "nosave")
    assert server.wait(30) == 0


def test_memcached(setting, spawn, workdir):
    path = workdir / "sock"
    command = ["memcached", "-s", path, "-u", "root", "-t", "4", "-m", "256"]
    server = spawn(command, env=setting.environment(size="128MiB"))

    def client(seed):
        chance = random.Random(seed)
        values = {b"%d:%d" % (seed, n): chance.randbytes(n * 5) for n in range(2000)}
        with connect(path) as stream:
            for key, value in values.items():
                stream.write(b"set %s 0 0 %d noreply\r\n%s\r\n" % (key, len(value), value))
            for key, value in values.items():
                reply = b"VALUE %s 0 %d\r\n%s\r\nEND\r\n" % (key, len(value), value)
                assert send(stream, b"get %s\r\n" % key).read(len(reply)) == reply
        return sum(map(len, values.values()))

    with ThreadPoolExecutor(4) as clients:
        setting.expect(server.pid, sum(clients.map(client, range(4))))
    server.terminate()
    assert server.wait(30) == 0


def test_nginx(setting, children, workdir):
    path, config = workdir / "sock", workdir / "nginx.conf"
    config.write_text((WORKLOADS / "nginx.conf").read_text().replace("@SOCKET@", str(path)))
    page = random.Random(1).randbytes(20_000).hex().encode()
    (workdir / "page").write_bytes(page)

    # The master and two workers, and two more while a reload replaces those.
    env = setting.environment(size="16MiB", children="lease", instances=5)
    output("/usr/sbin/nginx", "-p", workdir, "-c", config, "-e", "error.log", env=env)
    pid_file = workdir / "nginx.pid"
    master = int(wait_until(lambda: pid_file.exists() and pid_file.read_text(), "it has a pid"))
    handle = os.pidfd_open(master)

    @children.callback
    def stop():
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, signal.SIGTERM)
        select.select([handle], [], [], 30)
        os.close(handle)

    def fetch(_):
        with connect(path) as stream:
            request = b"GET /proxied/page HTTP/1.0\r\nAccept-Encoding: gzip\r\n\r\n"
            reply = send(stream, request).read()
        return gzip.decompress(reply.partition(b"\r\n\r\n")[2])

    def new_workers(old):
        workers = set(children_of(master))
        titles = [Path(f"/proc/{each}/cmdline").read_text() for each in workers - old]
        return len(workers) == sum("worker process" in each for each in titles) == 2 and workers

    workers = set()
    for generation in range(2):
        if generation != 0:
            signal.pidfd_send_signal(handle, signal.SIGHUP)
        workers = wait_until(lambda old=workers: new_workers(old), "it has two new workers")
        with ThreadPoolExecutor(8) as clients:
            assert set(clients.map(fetch, range(200))) == {page}
        for pid in master, *workers:
            setting.expect(pid, 50_000)
    children.close()
    assert (workdir / "error.log").read_text() == ""


def test_postgresql(setting, spawn, children, workdir, nobody):
    tools = max(Path("/usr/lib/postgresql").glob("*/bin"))
    home = workdir / "postgres"
    home.mkdir()
    os.chown(home, nobody["user"], nobody["group"])
    env = setting.environment(users=["nobody"])
    output(
        tools / "initdb",
        "--no-sync",
        "--no-locale",
        "-A",
        "trust",
        home / "data",
        env=env,
        **nobody,
    )
    command = [tools / "postgres", "-D", home / "data", "-k", home, "-p", "5432", "-h", "", "-F"]
    server = spawn(command, env=env, **nobody)
    children.callback(lambda: (server.send_signal(signal.SIGINT), server.wait(60)))

    address = f"host={home} port=5432 user=nobody dbname=postgres"
    ready = [tools / "pg_isready", "-q", "-d", address]
    wait_until(lambda: subprocess.run(ready).returncode == 0, "it accepts connections")
    output(tools / "pgbench", "-i", address)
    assert "processed: 1000/1000" in output(tools / "pgbench", "-c", 4, "-t", 250, address)

    session = spawn([tools / "psql", "-XAt", address])
    query = """select pg_backend_pid(), (select sum(delta) from pgbench_history) =
        (select sum(abalance) from (select * from pgbench_accounts order by md5(aid::text)) t);\n"""
    send(session.stdin, query)
    backend, balanced = session.stdout.readline().split("|")
    assert balanced == "t\n"
    setting.expect(server.pid, 100_000)
    setting.expect(backend, 500_000, on_a_lease="copy")
    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 0


@pytest.mark.parametrize(("runtime", "source"), [("node", "work.js"), ("java", "Work.java")])
def test_runtime(setting, spawn, runtime, source):
    env = setting.environment(size="256MiB")
    process = spawn([runtime, WORKLOADS / source], env=env, stderr=subprocess.STDOUT)
    assert process.stdout.readline() == "paused\n"
    setting.expect(process.pid, 25 * MIB)
    assert (process.communicate("\n", timeout=60)[0], process.returncode) == ("450\n", 0)


def test_gxx(setting, spawn, workdir):
    source = """#include <map>
        #include <sstream>
        int main() {
          std::map<std::string, int> counts;
          std::istringstream words("a b a c a");
          for (std::string word; words >> word;) ++counts[word];
          return counts["a"] - 3;
        }"""
    command = ["g++", "-O2", "-x", "c++", "-", "-o"]
    # The driver, collect2 and ld run at once.
    env = setting.environment(children="lease", instances=3)
    driver = spawn([*command, workdir / "ours"], env=env)
    send(driver.stdin, source)
    unread = functools.partial(fcntl.ioctl, driver.stdin, termios.FIONREAD, bytes(4))
    wait_until(lambda: unread() == bytes(4), "cc1plus waits for the end of the source")
    setting.expect(*children_of(driver.pid), 100_000)
    driver.communicate(timeout=120)
    assert driver.returncode == 0
    output(workdir / "ours")
    output(*command, workdir / "glibcs", input=source)
    assert (workdir / "ours").read_bytes() == (workdir / "glibcs").read_bytes()


# Not checked: stress-ng 0.15 stores a word in blocks from calloc(n, 0), and is rightly aborted.
@pytest.mark.parametrize("setting", ["default", "lease"], indirect=True)
def test_stress_ng(setting, spawn, workdir):
    flags = "--malloc 2 --malloc-pthreads 2 --malloc-max 1000 --verify --timeout 3 --verbose"
    # Each of the two stressors forks the process that does the work.
    env = setting.environment(children="lease", instances=5)
    process = spawn(["stress-ng", *flags.split()], env=env, cwd=workdir, stderr=subprocess.STDOUT)

    def at_work():
        pids = [pid for parent in children_of(process.pid) for pid in children_of(parent)]
        return len(pids) == 2 and all(len(os.listdir(f"/proc/{p}/task")) > 1 for p in pids) and pids

    for pid in wait_until(at_work, "both stressors have their threads"):
        setting.expect(pid, 10_000)
    log = process.communicate(timeout=90)[0]
    assert process.returncode == 0 and " successful run" in log, log
    assert not re.search("fail:|child died|hugeslab", log), log


@pytest.mark.parametrize("setting", ["default", "lease"], indirect=True)
def test_cpython(setting, spawn, workdir):
    env = setting.environment(size="256MiB") | {"PYTHONMALLOC": "malloc"}
    command = ["/usr/bin/python3", "-Bu", "-m", "test", "--wait", "-W", "--tempdir", workdir]
    tests = [f"test_{name}" for name in CPYTHON_TESTS]
    process = spawn([*command, *tests], env=env, stderr=subprocess.STDOUT)
    assert process.stdout.read(5) == "Press"
    setting.expect(process.pid, 4 * MIB)
    log = process.communicate("\n", timeout=600)[0]
    assert process.returncode == 0 and f"All {len(tests)} tests OK" in log, log
