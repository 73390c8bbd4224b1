"""`hugeslab check` and `hugeslab doctor`. Where a fix is a command, the test runs it."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from command import copy_products, hugeslab, plain_environment, with_files
from harness import arena_toml

EXAMPLES = sorted((Path(__file__).resolve().parents[2] / "config").glob("*.toml"))


def doctor(command, config, *, expect=0, wrapper=(), **options):
    """What is not ok, by topic."""
    words = [*wrapper, command, "doctor", "--json", "--config", config]
    report = json.loads(hugeslab(*words, expect=expect, **options).stdout)
    assert report["ok"] == (expect == 0)
    return {each["topic"]: each for each in report["findings"] if each["level"] != "ok"}


def apply_fix(finding, build):
    env = plain_environment(PATH=f"{build.daemon.parent}:{os.environ['PATH']}")
    command = re.search("`(.*?)`", finding["fix"])[1]
    assert "systemctl" not in command
    subprocess.run(["bash", "-c", command], env=env, check=True)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_are_valid(build, example):
    assert "is valid" in hugeslab(build.cli, "check", "--config", example).stdout


def test_check_prints_pages_per_node_and_core(build, config):
    toml = arena_toml("a", cores="2-5", per_core="256MiB", instances=2)
    toml += arena_toml("b", cores=[0], size="3M", backing="hugetlb")
    toml += arena_toml("c", size="1G", backing="thp")
    env = plain_environment(HWLOC_SYNTHETIC="node:2 core:3 pu:1", HUGESLAB_CONFIG=config(toml))
    text = hugeslab(build.cli, "check", env=env).stdout
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert "0 2 128 256 MiB 128 256 MiB" in rows
    assert "1 3-5 384 768 MiB 128 256 MiB" in rows
    assert rows[-2:] == ["0 256 2 258 516 MiB", "1 768 0 768 1.5 GiB"]
    assert "\x1b" not in text


@pytest.mark.parametrize("line", ['cores = "8000"', "sise = 1", 'per_core = "1 parsec"'])
def test_both_name_the_file_and_line_of_a_mistake(build, config, line):
    path = config(f'[arena.a]\nsize = "1G"\n\n{line}\n')
    result = hugeslab(build.cli, "check", "--config", path, expect=1)
    assert result.stderr.startswith(f"hugeslab: {path}:4: ") and result.stdout == ""
    assert doctor(build.cli, path, expect=1)["config"]["text"].startswith(f"{path}:4: ")


def test_check_warns_of_what_is_valid_but_unlikely(build, config):
    path = config(arena_toml("a", size=512, users=["no-such-user"], groups=["no-such-group"]))
    warnings = hugeslab(build.cli, "check", "--config", path).stderr
    assert all(each in warnings for each in ['"512MiB"', "no-such-user", "no-such-group"])


def test_check_foresees_an_exact_fork_without_userfaultfd(build, config, nobody):
    if Path("/proc/sys/vm/unprivileged_userfaultfd").read_text() == "1\n":
        pytest.skip("needs a host where userfaultfd is a privilege")

    def warns(keys, **options):
        path = config(arena_toml("a", size="8M", **{"threaded_fork": "exact"} | keys))
        result = hugeslab(build.public(build.cli), "check", "--config", path, **options)
        return "/dev/userfaultfd" in result.stderr

    assert warns({}, **nobody)
    assert warns({"users": ["nobody"]})
    assert warns({"groups": ["nogroup"]})
    assert not warns({})
    assert not warns({"threaded_fork": "copy"}, **nobody)
    assert not warns({"backing": "thp"}, **nobody)
    assert not warns({"grant_userfaultfd": True}, **nobody)


def test_a_lack_is_never_ok_and_is_said_once(build, config, workdir, nobody):
    command = copy_products(build, workdir)

    def lines(toml, topic, **options):
        words = [command, "doctor", "--config", config(toml)]
        text = subprocess.run(words, capture_output=True, text=True, **options).stdout
        return re.findall(rf"^(\w+) +{topic} +(.*)", text, re.M)

    keys = {"size": "8M", "users": ["nobody"]}
    assert lines(arena_toml("a", **keys), "userfaultfd", **nobody) == [("ok", "no arena needs it")]
    three = "".join(arena_toml(name, **keys, threaded_fork="exact") for name in "abc")
    [(level, text)] = lines(three, "userfaultfd", **nobody)
    assert level == "warn" and 'arenas "a", "b", "c"' in text and "user nobody" in text
    thp = arena_toml("a", size="8M", backing="thp")
    assert lines(thp, "userfaultfd", **nobody) == [("ok", "no arena needs it")]
    config("").chmod(0o600)
    assert [level for level, _ in lines(three, "permissions")] == ["FAIL"]


def test_doctor_covers_the_host(build, config):
    text = hugeslab(build.cli, "doctor", "-c", config(arena_toml("a", size="8M", backing="thp")))
    topics = set(re.findall(r"^ok +(\w+)", text.stdout, re.M))
    assert topics >= {"library", "config", "pool", "thp", "rseq", "userfaultfd", "cgroup"}


def test_the_fix_for_a_short_pool_works(build, config, pool):
    path = config(arena_toml("a", cores=[0], size=(pool.free + 4) * 2 << 20, backing="hugetlb"))
    finding = doctor(build.cli, path, expect=1)["fit"]
    assert "hugeadm" in finding["fix"] and "hugepages=" in finding["fix"]
    before = pool.persistent
    try:
        apply_fix(finding, build)
        assert "fit" not in doctor(build.cli, path)
        hugeslab(build.cli, "run", "--config", path, "true")
    finally:
        (pool.DIR / "nr_hugepages").write_text(str(before))


def test_no_daemon_and_too_little_memory(build, config):
    findings = doctor(build.cli, config(arena_toml("a", size="16T")), expect=1)
    assert "hugeslabd --config" in findings["daemon"]["text"]
    assert "off the arenas" in findings["fit"]["fix"]
    assert "fit" not in doctor(build.cli, config(arena_toml("a", size="8M")), expect=1)


def test_a_daemon_that_has_not_seen_the_latest_file(build, daemon):
    running = daemon(arena_toml("a", size="8M"))
    assert "daemon" not in doctor(build.cli, running.config)
    running.configure(arena_toml("a", size="16M"))
    apply_fix(doctor(build.cli, running.config, expect=1)["daemon"], build)
    assert "daemon" not in doctor(build.cli, running.config)


def test_a_grant_counts_once_the_daemon_has_seen_it(build, daemon):
    keys = {"size": "8M", "users": ["nobody"], "threaded_fork": "exact"}
    running = daemon(arena_toml("a", **keys))
    command = copy_products(build, running.config.parent)
    assert "grant_userfaultfd = true" in doctor(command, running.config)["userfaultfd"]["fix"]
    running.configure(arena_toml("a", grant_userfaultfd=True, **keys))
    apply_fix(doctor(command, running.config, expect=1)["daemon"], build)
    assert not doctor(command, running.config).keys() & {"daemon", "userfaultfd"}
    assert 'grants it for arena "a"' in hugeslab(command, "doctor", "-c", running.config).stdout


@pytest.mark.parametrize(
    "name", ["it's here.toml", "it's\n\x1b[2J\\n.toml"], ids=["quote", "escape"]
)
def test_the_fix_for_an_unreadable_file_works(build, config, workdir, root, name):
    command = copy_products(build, workdir)
    path = config(arena_toml("a", size="8M", backing="thp", users=["nobody"]))
    path = path.rename(workdir / name)
    path.chmod(0o600)
    apply_fix(doctor(command, path, expect=1)["permissions"], build)
    assert "permissions" not in doctor(command, path)


def test_rseq_turned_off_is_a_warning(build, config):
    path = config(arena_toml("a", size="8M", backing="thp"))
    env = plain_environment(GLIBC_TUNABLES="glibc.pthread.rseq=0")
    assert "GLIBC_TUNABLES" in doctor(build.cli, path, env=env)["rseq"]["fix"]


def test_thp_turned_off_fails_a_thp_arena(build, config, root):
    path = config(arena_toml("a", size="8M", backing="thp"))
    wrapper = with_files({"/sys/kernel/mm/transparent_hugepage/enabled": "always madvise [never]"})
    assert "echo madvise" in doctor(build.cli, path, expect=1, wrapper=wrapper)["thp"]["fix"]


@pytest.mark.parametrize(
    ("main", "own", "decides"),
    [
        ("[madvise] never", "inherit [never]", "hugepages-2048kB/enabled"),
        ("madvise [never]", "[inherit] never", "enabled"),
        ("madvise [never]", "inherit [madvise]", None),
        ("[madvise] never", "[inherit] never", None),
    ],
)
def test_library_and_doctor_agree_on_the_thp_switches(build, config, root, main, own, decides):
    path = config(arena_toml("a", size="8M", backing="thp"))
    folder = "/sys/kernel/mm/transparent_hugepage"
    wrapper = with_files({f"{folder}/enabled": main, f"{folder}/hugepages-2048kB/enabled": own})
    findings = doctor(build.cli, path, expect=int(bool(decides)), wrapper=wrapper)
    run = hugeslab(*wrapper, build.cli, "run", "-c", path, "true", expect=78 if decides else 0)
    if decides:
        assert f" {folder}/{decides}" in findings["thp"]["fix"]
        assert f" {folder}/{decides}" in run.stderr


def test_daemon_and_doctor_agree_on_spare_memory(build, config, pool):
    path = config(arena_toml("a", cores=[0], size="16T"))
    kib = {"MemTotal": 64 << 20, "MemFree": 300 << 10, "SReclaimable": 100 << 10}
    meminfo = "".join(f"Node 0 {key}: {value} kB\n" for key, value in kib.items())
    wrapper = with_files({"/sys/devices/system/node/node0/meminfo": meminfo}, bind=True)
    assert (
        "memory for 72 more" in hugeslab(*wrapper, build.daemon, "--config", path, expect=1).stderr
    )
    assert "memory for 72 more" in doctor(build.cli, path, expect=1, wrapper=wrapper)["fit"]["text"]


ODD_NAME = "a\nb\x1b[2J\x9bc"


@pytest.mark.parametrize(
    "toml",
    [
        None,
        "sise = 1",
        arena_toml("a", size=512, backing="thp", users=[ODD_NAME]),
        arena_toml("a", size="2M", if_unavailable="thp", users=[ODD_NAME]),
    ],
    ids=["missing", "bad", "warned", "fallback"],
)
def test_control_characters_in_a_path_are_spelled_out(build, workdir, toml):
    path = workdir / ODD_NAME
    if toml:
        path.write_text(f"{toml}\n[daemon]\nsocket = {json.dumps(f'{path}.sock')}\n")
    runs = [
        ([build.cli, "check", "--config", path], {}),
        ([build.cli, "doctor", "--config", path], {}),
        ([build.daemon, "--reload", "--config", path], {}),
        (["true"], build.environment(path, "b" if toml and "512" in toml else "a")),
    ]
    for words, env in runs:
        result = subprocess.run(words, env=env, capture_output=True, text=True)
        text = result.stdout + result.stderr
        assert not re.search("a\nb|\x1b|\x9b", text) and r"a\nb\x1b[2J" in text, words


def test_a_cgroup_limit_below_the_arena(build, config, root):
    path = config(arena_toml("a", cores=[0], size="8M", backing="hugetlb"))
    wrapper = with_files({"/sys/fs/cgroup/hugetlb.2MB.max": str(4 << 20)})
    finding = doctor(build.cli, path, expect=1, wrapper=wrapper)["cgroup"]
    assert f"echo {8 << 20} > /sys/fs/cgroup/hugetlb.2MB.max" in finding["fix"]


@pytest.mark.parametrize(("limit", "fails"), [(4 << 20, True), (64 << 20, False)])
def test_a_memory_limit_against_a_thp_arena(build, config, root, limit, fails):
    path = config(arena_toml("a", cores=[0], size="8M", backing="thp"))
    wrapper = with_files({"/sys/fs/cgroup/memory.max": str(limit)})
    findings = doctor(build.cli, path, expect=int(fails), wrapper=wrapper)
    assert ("MemoryMax=" in findings.get("cgroup", {}).get("fix", "")) == fails


def test_output_that_is_lost_is_a_failure(build):
    with open("/dev/full", "w") as full:
        command = [build.cli, "check", "--config", EXAMPLES[0]]
        assert subprocess.run(command, stdout=full, stderr=subprocess.DEVNULL).returncode == 1
