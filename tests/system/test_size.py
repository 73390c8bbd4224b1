"""`hugeslab size`: what it proposes must be enough, and not much more."""

import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from command import copy_products, hugeslab, plain_environment, status
from harness import HUGE_PAGE, MIB, arena_toml
from prometheus import expect_alerts, samples

SERVER = Path(__file__).parent / "workloads/server.py"

# Mixed values, then churn.
REDIS_LOAD = """
    redis-server --port 0 --unixsocket sock --save '' &
    trap 'kill $! 2>/dev/null; wait' EXIT
    until redis-cli -s sock ping; do kill -0 $! || exit; sleep 0.01; done 2>/dev/null
    redis-cli -s sock eval "
        math.randomseed(1)
        for i = 1, 120000 do
            local size = math.floor(16 * 2 ^ (math.random() * 9))
            redis.call('set', 'key:' .. math.random(60000), string.rep('x', size))
            if i % 4 == 0 then redis.call('hset', 'hash:' .. i % 500, i, i) end
        end
        return 'loaded'" 0 | tee reply | grep -x loaded
"""


def proposal(toml):
    ((name, keys),) = tomllib.loads(toml)["arena"].items()
    return name, int(keys["size"].removesuffix("MiB")) * MIB


def capped(workdir, toml):
    """The proposal as it was printed, without a daemon and without growth."""
    (workdir / "f.toml").write_text(toml + 'backing = "thp"\nwhen_full = "fail"\n')
    return ["run", "--config", workdir / "f.toml"]


def test_the_arena_for_a_redis_load_is_enough_and_at_most_30_percent_above(build, workdir):
    result = hugeslab(build.cli, "size", "--", "sh", "-c", REDIS_LOAD, cwd=workdir)
    name, size = proposal(result.stdout)
    assert name == "redis-server"
    run = [build.cli, *capped(workdir, result.stdout)]

    def suffices(*options):
        # The shell stays outside, so that the server holds the arena.
        prefix = " ".join(map(str, [*run, *options]))
        script = REDIS_LOAD.replace("redis-server", f"{prefix} redis-server --crash-log-enabled no")
        limits = "ulimit -c 0\n"
        result = subprocess.run(["sh", "-c", limits + script], cwd=workdir, capture_output=True)
        said = result.stdout + (workdir / "reply").read_bytes()
        assert result.returncode == 0 or re.search(b"Out Of Memory|not enough memory", said), said
        return result.returncode == 0

    assert suffices()
    # If the last size below size / 1.3 is too small, the smallest that works is not below that.
    assert not suffices("--size", (int(size / 1.3) - 1) // HUGE_PAGE * HUGE_PAGE)


@pytest.mark.parametrize(
    "orders",
    [
        "hold 1 1",
        "hold 50000 1000\nhalve",
        f"hold 40 {MIB}",
        f"double {256 * MIB}",
        "hold 20000 1000\nhalve\nhold 600 40000\nhalve\nhold 50 300000\nhalve\nhold 9 3000000",
    ],
)
def test_a_peak_is_caught_however_brief(build, workdir, orders):
    tenant = build.program("tenant")
    result = hugeslab(build.cli, "size", "--arena", "a.b", tenant, input=orders + "\n")
    assert proposal(result.stdout)[0] == "a.b"
    run = [build.cli, *capped(workdir, result.stdout), tenant]
    with subprocess.Popen(run, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(orders, file=process.stdin, flush=True)
        assert all(process.stdout.readline() for _ in orders.splitlines())
        assert "failed allocations 0," in hugeslab(build.cli, "status", process.pid).stdout
        metrics = hugeslab(build.cli, "metrics", process.pid, "--config", workdir / "f.toml")
        expect_alerts(samples(metrics.stdout), [])


def test_headroom_is_stated_and_added(build):
    def size_with(headroom):
        words = ["size", "--headroom", headroom, build.program("tenant")]
        result = hugeslab(build.cli, *words, input="hold 40960 1024\n")
        assert f"{headroom}% headroom" in result.stdout
        assert ("NearlyFull may fire" in result.stdout) == (headroom == 0)
        return proposal(result.stdout)[1]

    assert 40 * MIB < size_with(0) <= 44 * MIB
    assert 80 * MIB < size_with(100) <= 88 * MIB


def test_it_needs_no_root(build, workdir, nobody):
    words = ["size", build.public(build.program("tenant"))]
    result = hugeslab(copy_products(build, workdir), *words, input=f"hold 10 {MIB}\n", **nobody)
    assert 14 * MIB <= proposal(result.stdout)[1] <= 16 * MIB


def test_a_failed_workload_is_measured_and_reported(build):
    result = hugeslab(build.cli, "size", "sh", "-c", "echo out; kill -KILL $$", expect=137)
    assert proposal(result.stdout) == ("sh", 2 * MIB)
    assert result.stderr.startswith("out\n") and "may need more" in result.stderr
    assert hugeslab(build.cli, "size", "no-such-program", expect=127).stdout == ""


@pytest.mark.parametrize("ending", ["interrupt", "daemonize", "daemonize and interrupt"])
def test_a_server_is_followed_to_its_end(build, spawn, root, ending):
    command = [build.cli, "size", build.program("tenant")]
    sizing = spawn(command, env=plain_environment(), stderr=subprocess.PIPE)
    if "daemonize" in ending:
        # The answers come by standard error, and a daemon keeps them as its standard output.
        print("vanish", file=sizing.stdin, flush=True)
        sizing.stderr.readline()
        assert "waiting for what the program left" in sizing.stderr.readline()
    print(f"hold 30 {MIB}", file=sizing.stdin, flush=True)
    sizing.stderr.readline()
    if "interrupt" in ending:
        sizing.send_signal(signal.SIGTERM)
    else:
        sizing.stdin.close()
    assert sizing.wait(30) == 0
    assert 36 * MIB <= proposal(sizing.stdout.read())[1] <= 42 * MIB


def test_gaps_that_no_later_block_fits_are_counted(build):
    """A buffer that doubles has 1.5 GiB at its peak, and spans 2."""
    tenant = build.program("tenant")
    result = hugeslab(build.cli, "size", "--headroom=0", tenant, input=f"double {1024 * MIB}\n")
    assert 2000 * MIB <= proposal(result.stdout)[1] <= 2100 * MIB


def keys_of(toml):
    ((_, keys),) = tomllib.loads(toml)["arena"].items()
    return keys


def test_the_server_is_chosen_over_a_larger_load_generator(build, workdir):
    script = f"""
        rm -f orders answers; mkfifo orders answers
        {sys.executable} {SERVER} listen <orders >answers &
        exec 3>orders
        read ready <answers
        echo hold 60 {MIB} | {build.program("tenant")}
    """

    def size(*options, **expect):
        return hugeslab(build.cli, "size", *options, "sh", "-c", script, cwd=workdir, **expect)

    result = size()
    assert proposal(result.stdout)[0].startswith("python")
    assert re.search(r"^# \* +python.* yes ", result.stdout, re.M)
    listed = re.search(r"^# +tenant +6\d\S* MiB +(\d+)MiB +no ", result.stdout, re.M)
    assert list(keys_of(result.stdout)) == ["size"]

    for wanted in "tenant", "programs/ten":
        assert proposal(size("--process", wanted).stdout) == ("tenant", int(listed[1]) * MIB)
    missing = size("--process", "no-such-one", expect=1)
    assert "tenant" in missing.stdout and "[arena" not in missing.stdout
    assert "no-such-one" in missing.stderr


def test_a_command_that_inherits_a_listener_is_no_server(build):
    toml = hugeslab(build.cli, "size", sys.executable, SERVER, "listen", "command", input="").stdout
    assert re.search(r"^# +sh .* no ", toml, re.M)


LEASE = {"children": "lease"}


@pytest.mark.parametrize(
    "steps, keys",
    [
        ("listen worker worker worker", LEASE | {"instances": 8}),
        ("hoarder", LEASE | {"instances": 4}),
        ("daemonize listen", LEASE | {"instances": 4}),
        ("listen thread worker", LEASE | {"instances": 4}),
        ("listen thread snapshot", {}),
        ("listen snapshot command", {}),
    ],
)
def test_children_and_forks_shape_the_proposal(build, daemon, spawn, steps, keys):
    command = [sys.executable, SERVER, *steps.split()]
    toml = hugeslab(build.cli, "size", *command, input="").stdout
    assert {key: value for key, value in keys_of(toml).items() if key != "size"} == keys

    server = spawn(command, env=daemon(toml).environment())
    figures = status(build, server.stdout.readline().strip())
    assert (figures["backing"], figures["growths"], figures["findings"]) == ("reserved", 0, [])


# Named arenas

# Each argument is NAME:MIB, or "fork" for a worker that goes on with the rest beside its master.
OPENER = """
import ctypes, os, socket, sys, time
api = ctypes.CDLL(None)
api.hugeslab_arena_open.restype = api.hugeslab_alloc.restype = ctypes.c_void_p
listener = socket.create_server(("127.0.0.1", 0))
for word in sys.argv[1:]:
    if word == "fork":
        if os.fork() != 0:
            sys.exit(os.wait()[1] != 0)
        continue
    name, size = word.split(":")
    arena = ctypes.c_void_p(api.hugeslab_arena_open(name.encode(), None, 0))
    assert arena and all(api.hugeslab_alloc(arena, 1 << 20) for _ in range(int(size)))
time.sleep(0.35 * ("fork" in sys.argv))
os._exit(0)  # still listening, for the last look
"""


def opener(*words):
    return ["--", sys.executable, "-S", "-c", OPENER, *words]


def mebibytes(keys):
    return int(keys["size"].removesuffix("MiB"))


def test_named_arenas_are_sized_and_the_rest_of_the_file_is_kept(build, workdir, daemon):
    text = arena_toml("heap", size="2MiB", users=["root", 0], lock_process=False)
    text += arena_toml('"net.rx"', per_core="2MiB", cores=[0], when_full="fail", instances=2)
    text += arena_toml("idle", size="6MiB", groups=['odd "\\ é'], backing="thp")
    (workdir / "old.toml").write_text(text)
    program = opener("net.rx:40")
    result = hugeslab(build.cli, "size", "-c", workdir / "old.toml", "-a", "heap", *program)

    old, new = tomllib.loads(text)["arena"], tomllib.loads(result.stdout)["arena"]
    assert list(new) == list(old) and new["idle"] == old["idle"]
    assert 48 <= mebibytes(new["net.rx"]) <= 54 and 2 < mebibytes(new["heap"]) < 16
    del old["net.rx"]["per_core"]
    for name in "heap", "net.rx":
        assert new[name] == old[name] | {"size": new[name]["size"]}
    running = daemon(result.stdout.replace("groups", "# groups"))
    assert hugeslab(build.cli, "run", "-c", running.config, "-a", "heap", *program).stderr == ""


def test_malloc_gets_the_arena_that_run_would_give_it(build, workdir):
    def arenas(text, *words):
        (workdir / "f.toml").write_text('[daemon]\nsocket = "/no/sock"\n' + text)
        toml = hugeslab(build.cli, "size", "-c", workdir / "f.toml", *opener(*words)).stdout
        assert tomllib.loads(toml)["daemon"] == {"socket": "/no/sock"}
        return {name: mebibytes(keys) for name, keys in tomllib.loads(toml)["arena"].items()}

    a, b = arena_toml("a", size="2MiB"), arena_toml("b", size="2MiB")
    only, several = arenas(a, "a:20"), arenas(a + b, "a:20", "b:4")
    assert list(only) == ["a"] and min(only["a"], several["a"]) > 24 > several["b"] > 4
    assert list(several)[2].startswith("python")


@pytest.mark.parametrize(
    "words, keys",
    [(["a:4", "fork"], LEASE | {"instances": 4}), (["fork", "a:4"], {"instances": 2})],
)
def test_workers_need_instances_of_a_named_arena_too(build, workdir, words, keys):
    (workdir / "f.toml").write_text(arena_toml("a", size="2MiB"))
    toml = hugeslab(
        build.cli, "size", "-c", workdir / "f.toml", "-a", "heap", *opener(*words)
    ).stdout
    named = tomllib.loads(toml)["arena"]["a"]
    assert named == keys | {"size": named["size"]}


def test_a_bad_file_is_refused_before_the_run(build, workdir):
    (workdir / "f.toml").write_text("[arena.a]\nsise = 1\n")
    result = hugeslab(build.cli, "size", "-c", workdir / "f.toml", "echo", "ran", expect=125)
    assert "f.toml:2" in result.stderr and "ran\n" not in result.stderr
