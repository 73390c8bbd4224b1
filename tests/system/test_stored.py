"""What any release has left on disk still opens whole: its TOML files, state and profiles."""

import gzip
import json
import os
import re
import subprocess
import tempfile
import tomllib
from pathlib import Path

import protocol
import pytest
from command import Tenant, hugeslab
from harness import MIB, Daemon, arena_toml
from protocol import Lease, Refused
from test_profile import Profiled, pprof

# Between them, each key of 0.1.0 with a value that is not its default.
KEYS_OF_0_1 = arena_toml(
    "shared",
    cores=[0],
    per_core="0.03125 G",
    instances=3,
    users=["root"],
    groups=[65534],
    if_unavailable="thp",
    when_full="fail",
    children="lease",
    threaded_fork="copy",
) + arena_toml("spare", size="20M", backing="thp")
KEYS_OF_0_2 = arena_toml(
    "newer",
    size="16MiB",
    grant_userfaultfd=True,
    page_aligned="ordinary",
    profile="64KiB",
    lock_process=True,
)


@pytest.fixture
def meaning(build, workdir, pool, spawn):
    """meaning(products, toml) is what each arena does under that daemon, library and command."""

    def of_arena(products, served, name):
        def ask(command, *arguments):
            words = [products.cli, command, *map(str, arguments)]
            return subprocess.run(words, capture_output=True, text=True, timeout=60).stdout

        def ends_well(program, **options):
            return subprocess.run(program, env=env, capture_output=True, **options).returncode == 0

        env = served.environment(name)
        found = {"open_to_nobody": ends_well("true", user=65534, group=65534, extra_groups=[])}
        holder = Tenant(build, spawn, env)
        figures = json.loads(ask("status", "--json", holder.pid))
        found |= {key: figures[key] for key in ("backing", "chosen_backing", "when_full")}
        found |= {
            "nodes": {node["node"]: node["arena_bytes"] for node in figures["nodes"]},
            "heaps": 1 + len(figures["other_arenas"]),
            "locked": figures["locked_bytes"] > 0,
            "profile": re.findall("a sample in every (.*)", ask("profile", holder.pid)),
            "instances": len(served.states(name)),
        }
        holder.process.communicate()
        parent = Tenant(build, spawn, env, wrapper=["sh", "-c", '"$0"; exit'])
        found["child"] = json.loads(ask("status", "--json", parent.pid))["role"]
        parent.process.communicate()
        return found

    def of_file(products, toml):
        folder = Path(tempfile.mkdtemp(dir=workdir))
        folder.chmod(0o755)
        served = Daemon(products, folder, re.sub(r"^\[daemon\]\nsocket.*", "", toml, flags=re.M))
        served.start()
        try:
            hugeslab(products.cli, "check", "--config", served.config)
            arenas = {
                name: of_arena(products, served, name) for name in tomllib.loads(toml)["arena"]
            }
        finally:
            served.close()
        for name, found in arenas.items():
            found["needs_daemon"] = (
                subprocess.run("true", env=served.environment(name)).returncode != 0
            )
        return arenas

    return of_file


def test_every_key_means_what_it_did(build, released, meaning):
    manual = (released.root.parent / "docs/configuration.md").read_text()
    rows = re.findall(r"^\| (.*?) \|.*\| \d+\.\d+\.\d+ \|", manual, flags=re.M)
    arenas = tomllib.loads(KEYS_OF_0_1 + KEYS_OF_0_2)["arena"].values()
    assert set(re.findall(r"\w+", " ".join(rows))) == {"socket"}.union(*arenas)

    usual = {
        "open_to_nobody": False,
        "backing": "reserved",
        "chosen_backing": "reserved",
        "when_full": "grow",
        "heaps": 1,
        "locked": False,
        "profile": [],
        "instances": 1,
        "child": "child",
        "needs_daemon": True,
    }
    shared = {"open_to_nobody": True, "when_full": "fail", "instances": 3, "child": "holder"}
    spare = {"open_to_nobody": True, "backing": "thp", "chosen_backing": "thp", "instances": 0}
    newer = {"heaps": 2, "locked": True, "profile": ["64 KiB"]}
    for products in released, build:
        assert meaning(products, KEYS_OF_0_1 + KEYS_OF_0_2) == {
            "shared": usual | shared | {"nodes": {0: 32 * MIB}, "needs_daemon": False},
            "spare": usual | spare | {"nodes": {0: 20 * MIB}, "needs_daemon": False},
            "newer": usual | newer | {"nodes": {0: 16 * MIB}},
        }


@pytest.mark.parametrize(
    "path",
    [f"config/{name}.toml" for name in ("container", "hugeslab", "prefork", "unprivileged")]
    + ["examples/hugeslab.toml"],
)
def test_the_last_releases_files_mean_the_same(build, released, pool, meaning, path):
    toml = (released.root.parent / path).read_text()
    if re.search(r'^backing = "hugetlb"', toml, flags=re.M):
        pool.set_aside(128)
    assert meaning(build, toml) == meaning(released, toml)


# As hugeslabd 0.1.0 wrote them.
STATE_OF_0_1 = {
    "instances": "hugeslab 1 report\nboot {boot}\npid 0\nconfig \narena a\nplan \n"
    "instance leased\nplan 0:4\nfilled 4\ninode {leased}\npid {pid}\nuid 0\nuser root\n"
    "instance ready\nplan 0:4\nfilled 4\ninode {ready}\n\n",
    "pool": "hugeslab 1 pool\nboot {boot}\nnode 0 {added} {size} {size}\n\n",
}


def test_the_state_of_the_first_release_is_adopted(daemon, pool):
    before = pool.total
    served = daemon(arena_toml("a", size="8MiB", cores=[0], instances=2), systemd=True)
    with Lease(served.socket, "a") as lease:
        lease.fill(1)
        instances = sorted(protocol.status(served.socket)["a"], key=str)
        served.kill()
        facts = {each["instance"]: each["inode"] for each in instances} | {
            "boot": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            "pid": os.getpid(),
            "added": pool.total - before,
            "size": pool.total,
        }
        for file in served.socket.with_suffix(".state").iterdir():
            file.unlink()
        for name, text in STATE_OF_0_1.items():
            (served.socket.with_suffix(".state") / name).write_text(text.format(**facts))
        served.start()
        assert sorted(protocol.status(served.socket)["a"], key=str) == instances
        with Lease(served.socket, "a"), pytest.raises(Refused, match="no free instance"):
            Lease(served.socket, "a")
        assert lease.holds_only(1)
    served.wait_for("a", "ready", "ready")
    served.stop()
    served.supervisor.drop_store()
    assert pool.total == before


def sums(path):
    """Of each measure, over a profile's samples."""
    rows = re.findall(r"^((?: +-?\d+){5}):", pprof("-raw", path), flags=re.M)
    return [sum(column) for column in zip(*(map(int, row.split()) for row in rows), strict=True)]


def test_a_profile_of_the_last_release_is_read_whole(build, released, spawn, workdir):
    program = build.program("profiled_sites")
    old, new = (
        Profiled(each, spawn, workdir, program, "survivors", ["--size=256MiB", "--profile=16KiB"])
        for each in (released, build)
    )
    saved, now = old.save(name="old"), new.save(name="new")

    # --since takes only a profile of the same process, so the old one gets the new one's name.
    identity = re.compile(rb".hugeslab process \d+, started \d{19}", re.S)
    name = identity.search(gzip.decompress(now.read_bytes()))[0]
    saved.write_bytes(
        gzip.compress(identity.sub(lambda _: name, gzip.decompress(saved.read_bytes())))
    )

    assert len(sums(saved)) == 5 and all(sums(saved))
    growth = sums(new.save("--since", saved))
    assert growth == [a - b for a, b in zip(sums(now), sums(saved), strict=True)]
