"""Arenas on pages of 1 GiB. Zeroing one takes a while, so each test goes a long way with it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import protocol
import pytest
from command import Sharer, Tenant, hugeslab, plain_environment, status, with_files
from harness import MIB, KernelPool, arena_toml, wait_until

GIB = 1024 * MIB
REFUSED = 78
LARGE = {"size": "1GiB", "page_size": "1GiB", "cores": [0]}


class LargePool(KernelPool):
    DIR = Path("/sys/kernel/mm/hugepages/hugepages-1048576kB")

    def __init__(self, small_pool):
        super().__init__()
        self._small_pool = small_pool

    def set_aside(self, pages):
        """The kernel finds whole gibibytes more readily once it has had to find smaller pages."""
        before, small = self.persistent, self._small_pool.persistent
        for detour in 1024, 2048, 4096:
            self._resize(before + pages)
            if self.persistent == before + pages:
                break
            self._small_pool._resize(small + detour)
            self._small_pool._resize(small)
        self._expected = self.persistent
        super().set_aside(before + pages - self.persistent)

    def clear_room(self, pages):
        """Leaves the pool as it is, and so many whole gibibytes free."""
        self.set_aside(pages)
        super().set_aside(-pages)


@pytest.fixture
def large_pool(pool, children):
    if not LargePool.DIR.exists():
        pytest.skip("needs a CPU with pages of 1 GiB")
    large = LargePool(pool)
    yield large
    children.close()
    large.restore()


def kernel_pages_of(pid):
    """The sizes of page, in bytes, that the kernel shows for the arena's mappings."""
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    sizes = re.findall(r" rw-s .*/memfd:hugeslab:(?s:.*?)KernelPageSize: +(\d+) kB", smaps)
    return {int(size) * 1024 for size in sizes}


def findings(build, path, topic, *wrapper, **options):
    words = [*wrapper, build.cli, "doctor", "--json", "--config", path]
    report = json.loads(subprocess.run(words, capture_output=True, **options).stdout)
    return [each for each in report["findings"] if (each["topic"], each["level"]) == topic]


def test_check_says_how_far_each_node_is_rounded_up(build, config):
    toml = arena_toml("a", cores="2-5", per_core="512MiB", page_size="1GiB", instances=2)
    toml += arena_toml("b", cores=[0], size="3M", backing="hugetlb")
    env = plain_environment(HWLOC_SYNTHETIC="node:2 core:3 pu:1", HUGESLAB_CONFIG=config(toml))
    text = hugeslab(build.cli, "check", env=env).stdout
    assert re.findall(r"Node (\d) is rounded up by (.*), from (.*) to", text) == [
        ("0", "512 MiB", "512 MiB"),
        ("1", "512 MiB", "1.5 GiB"),
    ]
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert rows[-7:] == [
        "In all, from the kernel's pool of 2 MiB pages:",
        "NODE RESERVED HUGETLB PAGES SIZE",
        "0 0 2 2 4 MiB",
        "In all, from the kernel's pool of 1 GiB pages:",
        "NODE RESERVED HUGETLB PAGES SIZE",
        "0 2 0 2 2 GiB",
        "1 4 0 4 4 GiB",
    ]


def test_a_lease_lasts_through_a_killed_daemon_and_the_pool_ends_as_it_began(
    build, large_pool, pool, daemon, spawn, nobody
):
    large_pool.clear_room(1)
    before = large_pool.persistent, pool.persistent
    toml = arena_toml("a", users=["nobody"], **LARGE | {"size": "100MiB"})
    served = daemon(toml + arena_toml("small", size="8MiB", cores=[0]), systemd=True)
    assert (large_pool.total, pool.total) == (before[0] + 1, before[1] + 4)
    tenant = Tenant(build, spawn, served.environment("a"), **nobody).do(f"hold 900 {MIB}")
    assert kernel_pages_of(tenant.pid) == {GIB}
    figures = status(build, tenant.pid)
    assert (figures["page_size"], figures["arena_bytes"], figures["grown_bytes"]) == (GIB, GIB, 0)

    served.kill()
    served.start()
    (instance,) = protocol.status(served.socket)["a"]
    assert (instance["instance"], instance["page_size"]) == ("leased", str(GIB))
    assert large_pool.total == before[0] + 1
    shown = status(build, "--config", served.config)["arenas"][0]
    assert (shown["arena_bytes"], shown["page_size"]) == (GIB, GIB)
    assert shown["nodes"][0]["pages"] == 1
    assert ":1 of 1 GiB" in hugeslab(build.cli, "status", "--config", served.config).stdout
    assert not findings(build, served.config, ("daemon", "failure"))

    served.configure(arena_toml("a", size="8MiB", cores=[0]))
    assert served.run("--reload").returncode == 0
    tenant.process.communicate()
    wait_until(lambda: large_pool.total == before[0], "the large page is given back")
    served.wait_for("a", "ready")
    served.kill()
    served.supervisor.drop_store()
    assert served.run("--settle").returncode == 0
    assert (large_pool.persistent, pool.persistent) == before


def test_processes_share_an_arena_through_a_restart(build, large_pool, daemon, spawn):
    large_pool.clear_room(1)
    served = daemon(arena_toml("ticks", shared=True, **LARGE))
    first, second = (
        Sharer(spawn([build.program("sharer")], env=served.environment())) for _ in range(2)
    )
    assert first.open() == (0, "")
    block = first.alloc(900 * MIB, 7)
    served.stop()
    served.start()
    assert second.open() == (0, "")
    assert kernel_pages_of(first.pid) == kernel_pages_of(second.pid) == {GIB}
    first.kill()
    assert kernel_pages_of(second.child(0)) == {GIB}
    assert second.holds(block, 900 * MIB, 7)
    second.free(block)
    assert second.exit() == 0
    assert second.capacity(MIB) > 950 * MIB
    second.kill()


def test_a_fork_beside_threads_has_a_heap_of_its_own(build, large_pool, config, spawn):
    large_pool.set_aside(2)
    # No userfaultfd serves such pages, so "exact" must give way to the pause.
    for keys, page_size in ({"threaded_fork": "exact"}, 2 * MIB), ({"children": "lease"}, GIB):
        env = build.environment(config(arena_toml("a", backing="hugetlb", **LARGE, **keys)))
        parent = spawn([build.program("fork_ways"), "stay"], env=env | {"THREADED": "1"})
        child = int(parent.stdout.readline())
        assert parent.stdout.readline() == "paused\n"
        assert kernel_pages_of(parent.pid) == {GIB}
        assert kernel_pages_of(child) == {page_size} & {GIB}
        assert status(build, child)["page_size"] == page_size
        parent.communicate()


def test_a_short_pool_is_refused_with_the_boot_line(build, large_pool, config):
    wanted = large_pool.free + 1
    path = config(arena_toml("a", backing="hugetlb", **LARGE | {"size": wanted * GIB}))
    refusal = hugeslab("true", env=build.environment(path), expect=REFUSED).stderr
    assert re.search(rf"needs {wanted} huge pages? of 1 GiB on node", refusal)
    assert "hugeadm --pool-pages-min 1GB:" in refusal and "`hugepagesz=1G hugepages=" in refusal
    (finding,) = findings(build, path, ("fit", "failure"))
    assert "1GB:" in finding["fix"] or "hugepages-1048576kB" in finding["fix"]
    assert "`hugepagesz=1G hugepages=" in finding["fix"]


def test_a_daemon_that_finds_no_whole_gibibyte_has_the_boot_line(build, large_pool, daemon):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    served = daemon(arena_toml("a", **LARGE | {"size": 2 * memory}), ready=False)
    assert served.process.wait(60) == 1
    assert "huge pages of 1 GiB on node" in served.log()
    assert "`hugepagesz=1G hugepages=" in served.log()


def test_doctor_warns_of_pages_that_the_daemon_has_yet_to_find(build, large_pool, config):
    path = config(arena_toml("a", **LARGE | {"size": (large_pool.free + 1) * GIB}))
    (finding,) = findings(build, path, ("fit", "warning"))
    assert "`hugepagesz=1G hugepages=" in finding["fix"]


def test_the_cgroups_limit_on_that_size_is_the_one_that_counts(build, large_pool, limited, config):
    path = config(arena_toml("a", backing="hugetlb", **LARGE))
    assert not findings(build, path, ("cgroup", "failure"), **limited)
    (limited.group / "hugetlb.1GB.max").write_text("0")
    refusal = hugeslab("true", env=build.environment(path), expect=REFUSED, **limited).stderr
    assert "hugetlb.1GB.max allows 0 MiB" in refusal and "hugepages-1Gi in Kubernetes" in refusal
    (finding,) = findings(build, path, ("cgroup", "failure"), **limited)
    assert "hugetlb.1GB.max" in finding["fix"] and "hugepages-1Gi" in finding["fix"]


def test_a_machine_without_such_pages_is_named(build, root, config):
    without = with_files({"/sys/kernel/mm/hugepages/none": ""})
    path = config(arena_toml("a", **LARGE))
    run = [*without, build.cli, "run", "--config", path, "--", "true"]
    assert "pdpe1gb" in hugeslab(*run, expect=REFUSED).stderr
    assert "pdpe1gb" in hugeslab(*without, build.daemon, "--config", path, expect=1).stderr
    assert "pdpe1gb" in findings(build, path, ("pool", "failure"), *without)[0]["fix"]


def test_the_benchmark_chases_pointers_on_both_sizes(build, large_pool):
    large_pool.set_aside(1)
    script = Path(__file__).resolve().parents[2] / "bench/page_sizes.py"
    text = hugeslab(sys.executable, "-B", script, build.root, "--mib", 64, "--rounds", 1).stdout
    times = dict(re.findall(r"on pages of (.*): median ([\d.]+) ns", text))
    assert times.keys() == {"1 GiB", "2 MiB"} and all(float(each) > 0 for each in times.values())
