"""Hostile hosts and awkward habits. Fork, kills and short grants have files of their own."""

import ctypes
import json
import os
import re
import resource
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from harness import MIB, arena_toml


def run(command, env, **options):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True} | options
    return subprocess.run(command, env=env, timeout=60, **options)


@pytest.fixture
def status(build):
    """Waits until the program pauses, and returns its figures. It then goes on at resume()."""

    def read(process):
        assert process.stdout.readline() == "paused\n"
        return json.loads(
            subprocess.check_output([build.cli, "status", str(process.pid), "--json"])
        )

    return read


def resume(process):
    print(file=process.stdin, flush=True)


def resident_bytes(process):
    return (
        int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) << 10
    )


def without_daemon(build, workdir, **keys):
    config = workdir / "hugeslab.toml"
    config.write_text(arena_toml("a", size="8MiB", **keys) + f'[daemon]\nsocket = "{workdir}/no"')
    return build.environment(config)


def disable_thp():
    assert ctypes.CDLL(None).prctl(41, 1, 0, 0, 0) == 0  # PR_SET_THP_DISABLE


def test_the_embedded_default_needs_no_root_and_no_file(build, spawn, status, nobody):
    process = spawn(
        [build.public(build.program("habits")), "pause"], env=build.environment(), **nobody
    )
    figures = status(process)
    assert (figures["backing"], figures["front"]) == ("thp", "rseq")
    assert (figures["arena_bytes"], figures["page_size"]) == (64 * MIB, 2 * MIB)
    assert resident_bytes(process) >= 64 * MIB


def test_where_thp_is_off_only_the_default_takes_small_pages(build, spawn, status, arena):
    command = [build.program("habits"), "pause"]
    process = spawn(command, env=build.environment(), preexec_fn=disable_thp)
    assert status(process)["page_size"] == 4096
    refused = run(command, arena(backing="thp"), preexec_fn=disable_thp)
    assert refused.returncode == 78 and "transparent huge pages, which are off" in refused.stderr


def test_no_daemon_is_a_refusal(build, workdir):
    result = run(["/bin/echo", "ran"], without_daemon(build, workdir))
    assert (result.returncode, result.stdout) == (78, "")
    assert f"{workdir}/no" in result.stderr


def test_a_fallback_is_logged_once_and_visible(build, workdir, spawn, status):
    env = without_daemon(build, workdir, if_unavailable="thp")
    process = spawn([build.program("habits"), "pause"], env=env, stderr=subprocess.PIPE)
    assert status(process)["backing"] == "thp"
    assert process.communicate()[1].count("Using transparent huge pages instead") == 1


def test_a_misspelt_key_is_a_refusal(build, workdir):
    result = run(["/bin/true"], without_daemon(build, workdir, when_ful="fail"))
    assert result.returncode == 78
    assert "hugeslab.toml:3:" in result.stderr and "when_full" in result.stderr


def test_another_allocator_loaded_first_is_named(build):
    result = run(["/bin/true"], {"LD_PRELOAD": f"libjemalloc.so.2 {build.library}"})
    assert result.returncode == 0 and "another allocator serves malloc" in result.stderr


@pytest.mark.parametrize("redirect", ["2>&-", "2>/dev/null"])
def test_messages_reach_the_system_log_when_stderr_is_gone(build, workdir, root, redirect):
    # A private /dev, in which this test's socket is the log.
    dev = workdir / "dev"
    dev.mkdir()
    (dev / "null").touch()
    script = (
        f'mount --bind /dev/null {dev}/null && mount --rbind {dev} /dev && exec "$@" {redirect}'
    )
    variables = [f"{k}={v}" for k, v in without_daemon(build, workdir).items() if "HUGESLAB" in k]
    command = ["env", f"LD_PRELOAD={build.library}", *variables, "/bin/true"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
        log.bind(str(dev / "log"))
        assert run(["unshare", "-m", "sh", "-c", script, "sh", *command], None).returncode == 78
        record = log.recv(2048, socket.MSG_DONTWAIT).decode()
    assert re.match(rf"<12>true\[\d+\]: hugeslab: .*{workdir}/no", record)


def test_a_message_to_a_broken_pipe_is_no_signal(build, workdir):
    read_end, write_end = os.pipe()
    os.close(read_end)
    env = without_daemon(build, workdir, if_unavailable="thp")
    # Without a /dev, the message goes no further.
    command = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none /dev && exec env "$@"', "sh"]
    variables = [f"{k}={v}" for k, v in env.items() if k.startswith(("HUGESLAB", "LD_PRELOAD"))]
    assert subprocess.run([*command, *variables, "/bin/true"], stderr=write_end).returncode == 0
    os.close(write_end)


@pytest.mark.parametrize(
    "hostility, front",
    [
        ("none", "rseq"),
        ("one CPU at first", "rseq"),
        ("tunable", "portable"),
        ("rseq", "portable"),
        ("membarrier", "portable"),
        ("mbind", "rseq"),
        ("set_mempolicy", "rseq"),
        ("sysinfo", "rseq"),
        ("no /sys or /proc", "rseq"),
    ],
)
@pytest.mark.parametrize("backing", ["thp", "hugetlb"])
def test_no_block_has_two_owners(build, arena, spawn, status, backing, hostility, front):
    env = arena(backing=backing, size="8MiB")
    variables = [f"{k}={v}" for k, v in env.items() if k.startswith(("HUGESLAB", "LD_PRELOAD"))]
    hide = 'mount -t tmpfs none /sys && mount -t tmpfs none /proc && exec "$@"'
    wrapper = {
        "none": [],
        "one CPU at first": ["taskset", "-c", str(max(os.sched_getaffinity(0)))],
        "tunable": ["env", "GLIBC_TUNABLES=glibc.pthread.rseq=0"],
        "no /sys or /proc": ["unshare", "-m", "sh", "-c", hide, "sh"],
    }.get(hostility, [build.program("sandbox"), hostility])
    process = spawn([*wrapper, "/usr/bin/env", *variables, build.program("stamping")])
    figures = status(process)
    assert (figures["backing"], figures["front"]) == (backing, front)
    assert figures["live_bytes"] < 64 << 10
    resume(process)
    assert process.wait(60) == 0


def test_closing_descriptors_touches_neither_lease_nor_files(build, workdir, arena, spawn, status):
    env = arena()
    file = workdir / "data"
    file.write_text("mine")
    process = spawn([build.program("habits"), "close-descriptors", file], env=env)
    assert status(process)["backing"] == "reserved"
    assert run(["/bin/true"], env).returncode == 78
    resume(process)
    assert process.wait(60) == 0 and file.read_text() == "mine"


def test_a_wrapper_that_execs_hands_its_lease_on(build, arena, spawn, status):
    process = spawn(["/bin/sh", "-c", 'exec "$0" pause', build.program("habits")], env=arena())
    assert status(process)["backing"] == "reserved"


def test_producers_and_a_consumer_level_off(build, arena, spawn, status):
    # 1.6 GB pass through queues that hold 4.3 MB.
    env = arena(backing="thp", size="256MiB")
    assert status(spawn([build.program("habits"), "produce"], env=env))["peak_bytes"] < 32 * MIB


@pytest.mark.parametrize("keys", [{"size": "8MiB"}, {"size": "400MiB", "when_full": "fail"}])
def test_growing_by_realloc_copies_a_linear_amount(build, arena, keys):
    result = run([build.program("habits"), "realloc"], arena(backing="thp", **keys))
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) < 6 * 128 * MIB


def test_mlockall_does_not_fill_reserved_address_space(build, root, spawn, status):
    process = spawn([build.program("habits"), "mlockall"], env=build.environment())
    for _ in ("before growth", "after it"):
        assert status(process)["grown_bytes"] == 0
        assert resident_bytes(process) < 96 * MIB
        resume(process)
    assert process.wait(60) == 0


def test_growth_goes_back_to_the_kernel(build, spawn, status):
    process = spawn([build.program("habits"), "give-back"], env=build.environment())
    for grown in (True, False, True, False):
        assert (status(process)["grown_bytes"] >= 128 * MIB) == grown
        assert resident_bytes(process) > 192 * MIB if grown else resident_bytes(process) < 80 * MIB
        resume(process)
    assert process.wait(60) == 0


@pytest.mark.parametrize("backing", ["reserved", "hugetlb", "thp"])
def test_a_core_dump_has_the_heap_and_not_the_reserve(build, workdir, arena, backing):
    pattern = Path("/proc/sys/kernel/core_pattern").read_text()
    if pattern.startswith(("|", "@", "/")):
        pytest.skip(f"needs core dumps in the working directory, not at {pattern}")
    cores = workdir / "cores"
    cores.mkdir()
    result = run(
        [build.program("habits"), "dump-core"],
        arena(backing=backing, size="16MiB"),
        cwd=cores,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (1024 * MIB, 1024 * MIB)),
    )
    assert result.returncode == -signal.SIGABRT
    (core,) = cores.iterdir()
    assert core.stat().st_size < 160 * MIB
    dump = core.read_bytes()
    assert all(b"marker-in-the-heap-%d\0" % size in dump for size in (100, 10**5, 10**8))
