"""Hosts of other ages: old kernels, new systemd, and a file that is newer than the library."""

import json
import subprocess

import pytest
from command import hugeslab, with_files
from harness import MIB, arena_toml

REFUSED = 78


def run(wrapper, env):
    """The library is preloaded into the program alone."""
    variables = [f"{k}={v}" for k, v in env.items() if k.startswith(("HUGESLAB", "LD_PRELOAD"))]
    command = [*wrapper, "/usr/bin/env", *variables, "cat", "/proc/self/maps"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def complaints(build, wrapper, config, topic):
    """Doctor's warnings and failures on that topic, as (level, text and fix)."""
    command = [*wrapper, build.cli, "doctor", "--json", "--config", config]
    findings = json.loads(subprocess.run(command, capture_output=True).stdout)["findings"]
    return [
        (each["level"], f"{each['text']} {each['fix']}")
        for each in findings
        if each["topic"] == topic and each["level"] != "ok"
    ]


@pytest.fixture
def linux_5(build):
    return lambda minor: [build.program("old_kernel"), str(minor)]


@pytest.mark.parametrize("backing", ["reserved", "hugetlb"])
def test_leasing_children_need_linux_5_16(build, arena, linux_5, backing):
    env = arena(backing, size="8MiB", children="lease")
    refused = run(linux_5(15), env)
    assert refused.returncode == REFUSED
    assert 'Use Linux 5.16 or later, or set children = "private"' in refused.stderr
    [(level, text)] = complaints(build, linux_5(15), env["HUGESLAB_CONFIG"], "kernel")
    assert level == "failure" and "Linux 5.16" in text

    assert "/memfd:hugeslab:" in run(linux_5(16), env).stdout
    assert complaints(build, linux_5(16), env["HUGESLAB_CONFIG"], "kernel") == []


@pytest.mark.parametrize(
    "keys",
    [
        {"backing": "thp", "children": "lease"},
        {"backing": "hugetlb", "children": "lease", "if_unavailable": "thp"},
        {"backing": "hugetlb"},
    ],
    ids=["thp", "fallback", "private"],
)
def test_other_arenas_start_on_linux_5_14(arena, linux_5, keys):
    result = run(linux_5(14), arena(size="8MiB", **keys))
    assert result.returncode == 0
    assert ("Linux 5.16" in result.stderr) == ("if_unavailable" in keys)


@pytest.mark.parametrize("keys", [{"threaded_fork": "exact"}, {"grant_userfaultfd": True}], ids=str)
def test_before_linux_5_18_the_pause_serves_for_userfaultfd(build, arena, linux_5, keys):
    env = arena(size="8MiB", **keys)
    result = run(linux_5(17), env)
    assert result.returncode == 0 and "/memfd:hugeslab:" in result.stdout
    assert "Linux 5.18" in result.stderr and "pause" in result.stderr
    [(level, text)] = complaints(build, linux_5(17), env["HUGESLAB_CONFIG"], "kernel")
    assert level == "warning" and "Linux 5.18" in text

    assert run(linux_5(18), env).stderr == ""
    assert complaints(build, linux_5(18), env["HUGESLAB_CONFIG"], "kernel") == []


@pytest.mark.parametrize("backing", ["reserved", "hugetlb", "thp"])
def test_every_arena_needs_linux_5_14(build, arena, linux_5, backing):
    env = arena(backing, size="8MiB")
    refused = run(linux_5(13), env)
    assert refused.returncode == REFUSED and "Use Linux 5.14" in refused.stderr
    [(level, text)] = complaints(build, linux_5(13), env["HUGESLAB_CONFIG"], "kernel")
    assert level == "failure" and "Linux 5.14" in text


@pytest.mark.parametrize(
    ("nodes", "advice"),
    [
        ("0", "boot with `hugepagesz=2M hugepages={0}`."),
        (
            "0-1",
            "boot with `hugepagesz=2M hugepages=0:{0}` "
            "(before Linux 5.16, with `hugepagesz=2M hugepages={1}`",
        ),
    ],
)
def test_advice_on_booting_names_the_page_size(build, workdir, pool, nodes, advice):
    pages, config = pool.total + 3, workdir / "short.toml"
    config.write_text(arena_toml("a", backing="hugetlb", cores=[0], size=pages * 2 * MIB))
    wrapper = with_files({"/sys/devices/system/node/has_memory": nodes}, bind=True)
    assert advice.format(pages, 2 * pages) in run(wrapper, build.environment(config)).stderr
    [(_, text)] = complaints(build, wrapper, config, "fit")
    assert advice.partition("{")[0] in text


def memory_limit(file, size, options, groups="0::/"):
    """A wrapper under which the host seems so. tests/guest has the real thing."""
    mounts = f"cgroup2 /sys/fs/cgroup cgroup2 {options} 0 0"
    process = with_files({"/proc/$$/mounts": mounts, "/proc/$$/cgroup": groups}, bind=True)
    return with_files({f"/sys/fs/cgroup/{file}": str(size)}) + process


COUNTED = "rw,nsdelegate,memory_hugetlb_accounting"


@pytest.mark.parametrize(
    ("host", "setting"),
    [
        (("memory.max", 8 * MIB, COUNTED), "MemoryMax="),
        (("memory.high", 4 * MIB, COUNTED), "MemoryHigh="),
        (("memory.max", 64 * MIB, COUNTED), None),
        (("memory.max", 4 * MIB, "rw,nsdelegate"), None),
        (("memory.max", 4 * MIB, COUNTED, "4:memory:/\n0::/"), None),
    ],
    ids=["max", "high", "roomy", "not counted", "cgroup v1"],
)
def test_library_and_doctor_agree_on_memory_limits(build, arena, host, setting):
    env = arena("hugetlb", size="8MiB", cores=[0])
    result = run(memory_limit(*host), env)
    found = complaints(build, memory_limit(*host), env["HUGESLAB_CONFIG"], "cgroup")
    assert (result.returncode, len(found)) == ((REFUSED, 1) if setting else (0, 0))
    for text in [result.stderr, found[0][1]] if setting else []:
        assert f"/sys/fs/cgroup/{host[0]} allows" in text and setting in text
        assert "hugeadm" not in text


LATER = '[arena.other]\nsize = "2M"\ntier = "cxl"\n[metrics]\nport = 9100\n'


def test_a_library_checks_only_its_own_arena(build, daemon):
    running = daemon(arena_toml("a", size="8M"))
    running.configure(arena_toml("a", size="8M") + LATER)
    assert "/memfd:hugeslab:a" in run([], running.environment("a")).stdout
    hugeslab(build.cli, "run", "--config", running.config, "--arena", "a", "true")

    complaint = 'toml:5: unknown key "tier"'
    refused = run([], running.environment("other"))
    assert refused.returncode == REFUSED and complaint in refused.stderr
    assert complaint in hugeslab(build.cli, "check", "-c", running.config, expect=1).stderr
    assert complaint in hugeslab(build.daemon, "--config", running.config, expect=1).stderr
