"""Arenas that several processes share."""

import errno
import json
import os
import signal
import subprocess
from pathlib import Path

import protocol
import pytest
from command import Sharer
from harness import MIB, arena_toml, wait_until

SIZE = 64 * MIB
FORK, FORK_WITHOUT_HANDLERS, CLONE, SYSCALL = range(4)


def ticks(**keys):
    return arena_toml("ticks", **{"size": SIZE, "shared": True} | keys)


@pytest.fixture
def start(build, spawn):
    def start(daemon, opens=True, arena=None, library=None, wrapper=(), **options):
        env = daemon.environment(arena, library)
        sharer = Sharer(
            spawn([*wrapper, build.public(build.program("sharer"))], env=env, **options)
        )
        if opens:
            assert sharer.open() == (0, "")
        return sharer

    return start


def holders(daemon):
    _, fields, _ = protocol.ask(daemon.socket, b"hugeslab 1 status\n\n")
    assert "address" not in dict(fields)
    return {int(value) for key, value in fields if key == "holder"}


def assert_they_share(first, second, size=100):
    assert first.root() == second.root() != 0
    block = first.alloc(size, 7)
    assert second.holds(block, size, 7)
    second.free(block)


@pytest.mark.parametrize("library", ["library", "checked"])
def test_blocks_pass_between_users_by_pointer(build, daemon, start, nobody, library):
    server = daemon(ticks(users=["root", "nobody"]))
    # With its header, a block that fills a run. Runs of several pack differently each time.
    unit = (64 << 10) - (32 if library == "checked" else 0)
    library = getattr(build, library)
    feed, strategy = start(server, library=library), start(server, library=library, **nobody)
    assert feed.holds(feed.root(), 4096, 0)
    feed.write(feed.root(), 4096, 9)
    assert strategy.holds(feed.root(), 4096, 9)
    whole = feed.capacity(unit)
    for size in (1, 100, 40_000, 5 * MIB):
        block = feed.alloc(size, 1)
        assert strategy.range_of(block) == feed.range_of(block) == 0
        moved = strategy.realloc(block, 3 * size)
        assert feed.holds(moved, size, 1)
        feed.free(moved)
    strategy.kill()
    assert feed.capacity(unit) == whole < SIZE
    assert feed.holds(feed.root(), 4096, 9)


def test_a_member_takes_no_fault(daemon, start):
    server = daemon(ticks())
    first, second = start(server), start(server)
    assert first.faults() < 5 and second.faults() < 5  # the program's own code, at most
    assert second.faults() == 0


def test_it_never_serves_malloc(build, daemon, start):
    server = daemon(ticks())
    sharer = start(server)
    assert not sharer.malloc_is_shared()
    assert sharer.malloc_root() == errno.EINVAL
    env = server.environment("ticks")
    result = subprocess.run(["true"], env=env, capture_output=True, text=True)
    assert result.returncode == 78 and "hugeslab_arena_open" in result.stderr
    with pytest.raises(protocol.Refused, match="is shared"):
        protocol.Lease(server.socket, "ticks")


def test_the_only_other_arena_serves_malloc(daemon, start):
    server = daemon(ticks() + arena_toml("heap", size="16MiB"))
    start(server)
    assert server.states("heap") == server.states("ticks") == ["leased"]


def test_a_stranger_is_refused(daemon, start, nobody):
    server = daemon(ticks())
    start(server)
    code, why = start(server, opens=False, **nobody).open()
    assert code == errno.EACCES and "not allowed" in why


def test_an_address_that_is_taken_is_named(daemon, start):
    server = daemon(ticks())
    first, second = start(server), start(server, opens=False)
    page = first.alloc(MIB, 1) & -4096
    assert second.occupy(page) == page
    second.write(page, 4096, 5)
    code, why = second.open()
    assert code == errno.EEXIST and "is taken" in why and "0x" in why
    assert second.holds(page, 4096, 5) and holders(server) == {first.pid}
    second.vacate(page)
    assert second.open() == (0, "")
    assert_they_share(first, second)


def test_another_layout_is_refused_with_both_versions(build, daemon, start):
    server = daemon(ticks())
    request = b"hugeslab 1 share\narena ticks\nlayout 9999\nrelease 9.9.9\n\n"
    version = subprocess.check_output([build.cli, "--version"], text=True).split()[-1]
    both = rf"9\.9\.9.*layout 9999.*{version}.*layout \d+"
    with pytest.raises(protocol.Refused, match=both):
        protocol.ask(server.socket, request)
    assert server.states("ticks") == ["ready"]
    start(server)
    with pytest.raises(protocol.Refused, match=both):
        protocol.ask(server.socket, request)
    # Its blocks have headers.
    code, why = start(server, opens=False, library=build.checked).open()
    assert code == errno.EPROTONOSUPPORT and "checked" in why


def test_it_lives_until_the_last_holder_and_is_then_scrubbed(daemon, start):
    server = daemon(ticks())
    first = start(server)
    block = first.alloc(MIB, 3)
    first.write(first.root(), 4096, 3)
    second = start(server)
    first.kill()
    third = start(server)
    assert holders(server) == {second.pid, third.pid}
    assert third.holds(block, MIB, 3)
    second.kill()
    third.kill()
    # At once, before the daemon has had a reason to look.
    fourth = start(server)
    assert fourth.holds(fourth.root(), 4096, 0)
    fourth.kill()
    server.wait_for("ticks", "ready")


@pytest.mark.parametrize("wrapper", [(), ("unshare", "--pid", "--fork", "--kill-child")])
def test_the_cache_of_the_dead_comes_back_and_that_of_the_stopped_stays(daemon, start, wrapper):
    server = daemon(ticks())
    survivor = start(server)
    whole = survivor.capacity(MIB)
    victim = start(server, wrapper=wrapper)
    assert victim.churn() > MIB
    victim.close()
    victim.process.send_signal(signal.SIGSTOP)
    assert survivor.capacity(MIB) < whole
    victim.kill()
    wait_until(lambda: holders(server) == {survivor.pid}, "it has gone")
    survivor.close()
    assert survivor.capacity(MIB) == whole


@pytest.mark.parametrize("way", [FORK, FORK_WITHOUT_HANDLERS, CLONE, SYSCALL])
@pytest.mark.parametrize("beside", ["", arena_toml("heap", size="16MiB")], ids=["alone", "lease"])
def test_a_child_shares_it_as_a_member_of_its_own(daemon, start, way, beside):
    server = daemon(ticks() + beside)
    sharer = start(server)
    whole = sharer.capacity(MIB)
    inherited = sharer.alloc(100, 1)
    child = sharer.child(way)
    assert holders(server) == {sharer.pid, child}
    sharer.free(inherited)
    block = sharer.alloc(MIB, 2)
    sharer.churn()
    assert sharer.exit() == 0
    assert holders(server) == {sharer.pid}
    assert sharer.holds(block, MIB, 2)
    sharer.free(block)
    assert sharer.capacity(MIB) == whole


def test_children_that_are_cloned_during_the_first_open_are_members_too(daemon, start):
    server = daemon(ticks())
    sharer = start(server, opens=False)
    assert sharer.open_amid_clones() + 1 == len(holders(server))


def test_only_the_parent_finishes_a_call_that_a_forking_handler_interrupts(daemon, start):
    sharer = start(daemon(ticks()), stderr=subprocess.PIPE)
    whole = sharer.capacity(MIB)
    sharer.write(sharer.root(), 1, 42)
    assert sharer.fork_amid_call(0) == 42
    assert sharer.fork_amid_call(1) == signal.SIGABRT
    assert sharer.capacity(MIB) == whole
    assert "a signal handler forked it" in sharer.process.communicate()[1]


def test_a_call_on_another_arena_leaves_such_a_child_free_to_write(daemon, start):
    others = [arena_toml(name, size="4MiB", backing="thp") for name in ("heap", "own")]
    sharer = start(daemon(ticks() + "".join(others)), arena="heap")
    assert sharer.fork_amid_private_calls() == 0


def test_a_child_that_has_not_joined_cannot_take_its_parents_blocks(daemon, start):
    sharer = start(daemon(ticks()))
    sharer.churn()
    assert sharer.clone_behind_libc() == 1


def test_a_child_needs_either_the_descriptor_or_the_daemon(daemon, start):
    server = daemon(ticks())
    sharer = start(server)
    server.process.send_signal(signal.SIGSTOP)
    child = sharer.child(FORK)
    server.process.send_signal(signal.SIGCONT)
    sharer.close()
    grandchild = sharer.child(FORK)
    assert holders(server) == {sharer.pid, child, grandchild}
    assert sharer.exit() == sharer.exit() == 0


def test_a_65th_process_is_refused_until_one_ends(daemon, start):
    server = daemon(ticks())
    first, second, late = start(server), start(server), start(server, opens=False)
    first.idlers(62)
    assert len(holders(server)) == 64
    code, why = late.open()
    assert code == errno.EUSERS and "64 processes" in why
    second.kill()
    assert late.open() == (0, "")
    assert_they_share(first, late)
    first.kill()
    late.kill()
    server.wait_for("ticks", "ready")


def test_a_65th_child_shares_it_with_no_cache(daemon, start, capfd):
    server = daemon(ticks())
    sharer = start(server)
    whole = sharer.capacity(MIB)
    sharer.idlers(63)
    inherited = sharer.alloc(100, 1)
    child = sharer.child(FORK)
    assert child not in holders(server) and "with no cache" in capfd.readouterr().err
    sharer.free(inherited)
    blocks = {size: sharer.alloc(size, 2) for size in (100, 40_000, MIB)}
    assert sharer.capacity(MIB) > whole - 4 * MIB
    assert sharer.exit() == 0
    for size, block in blocks.items():
        assert sharer.holds(block, size, 2)
        sharer.free(block)
    assert sharer.capacity(MIB) == whole


def test_64_busy_members_share_it_though_seats_are_few(daemon, start):
    server = daemon(ticks() + arena_toml("heap", size="2MiB", backing="thp"))
    members = [start(server) for _ in range(64)]
    whole = members[0].capacity(MIB)
    blocks = [each.alloc(100, number) for number, each in enumerate(members)]
    assert len(set(blocks)) == 64
    for number, each in enumerate(members):
        each.churn()
        assert members[number - 1].holds(blocks[number], 100, number)
        members[number - 1].free(blocks[number])
    for each in members[:-1]:
        each.kill()
    assert members[-1].capacity(MIB) == whole


@pytest.mark.parametrize("systemd", [True, False])
@pytest.mark.parametrize("end", ["stop", "kill"])
def test_it_lives_through_a_restart_of_the_daemon(daemon, start, systemd, end):
    server = daemon(ticks(), systemd=systemd)
    first = start(server)
    first.close()
    for _ in range(2):
        getattr(server, end)()
        block = first.alloc(100, 4)
        server.start()
        second = start(server)
        assert second.holds(block, 100, 4)
        assert holders(server) == {first.pid, second.pid}
        second.kill()
    first.kill()
    server.wait_for("ticks", "ready")


def start_without_capabilities(server):
    """As under the packaged unit, where it can look into no other process."""
    command = server.command
    server.command = lambda *flags: ["setpriv", "--bounding-set=-all", *command(*flags)]
    server.start()
    server.command = command


@pytest.mark.parametrize("closes", [False, True], ids=["descriptor", "mapping"])
def test_it_lives_through_a_stop_that_empties_the_store(daemon, start, nobody, closes):
    users = ["root", "nobody"]
    server = daemon(ticks(users=users) + arena_toml("heap", size="8MiB", users=users), systemd=True)
    first = start(server, **nobody)
    if closes:
        first.close()
    server.stop()
    server.supervisor.drop_store()
    assert server.supervisor.launch(server.command("--recover")).wait() == 0
    server.supervisor.sync()
    assert len(server.supervisor.store) == 1  # and not the private lease, which is the holder's
    start_without_capabilities(server)
    second = start(server)
    assert_they_share(first, second)
    first.kill()
    second.kill()
    server.wait_for("ticks", "ready")


def test_recovering_before_the_first_start_creates_nothing(build, tmp_path):
    path = tmp_path / "f.toml"
    path.write_text(f'{ticks()}[daemon]\nsocket = "{tmp_path}/run/sock"\n')
    subprocess.run([build.daemon, "--config", path, "--recover"], check=True)
    assert not (tmp_path / "run").exists()


def test_recovering_drops_its_privileges_before_it_reads_anything(build, spawn, tmp_path):
    path = tmp_path / "f.toml"
    os.mkfifo(path)
    recovering = spawn([build.daemon, "--config", path, "--recover"])
    with path.open("w") as file:  # which returns once it is being read
        status = Path(f"/proc/{recovering.pid}/status").read_text()
        file.write(f'{ticks()}[daemon]\nsocket = "{tmp_path}/sock"\n')
    assert recovering.wait() == 0
    assert "CapPrm:\t0000010000080004\n" in status and "NoNewPrivs:\t1\n" in status


def test_a_daemon_that_has_lost_the_file_makes_no_second_arena(daemon, start):
    server = daemon(ticks())
    first = start(server)
    server.stop()
    start_without_capabilities(server)
    second = start(server, opens=False)
    code, why = second.open()
    assert code == errno.EBUSY and "still in use" in why and "--recover" in why
    first.kill()
    assert second.open() == (0, "")
    second.kill()


def test_a_reload_leaves_the_holders_together(daemon, start):
    server = daemon(ticks())
    first = start(server)
    server.configure(ticks(size=2 * SIZE))
    assert server.run("--reload").returncode == 0
    second = start(server)
    assert_they_share(first, second)
    first.kill()
    second.kill()
    assert start(server).capacity(MIB) > SIZE


def test_a_private_lease_is_never_shared(daemon, start):
    server = daemon(ticks(shared=False, instances=2))
    with protocol.Lease(server.socket, "ticks"):
        server.configure(ticks())
        sharer = start(server, opens=False)
        code, why = sharer.open()
        assert code == errno.EINVAL and "--reload" in why
        assert server.run("--reload").returncode == 0
        assert sharer.open()[0] == errno.EBUSY
    assert sharer.open() == (0, "")


def test_a_thousand_kills(build, daemon):
    server = daemon(ticks(size=256 * MIB))
    env = server.environment()
    del env["LD_PRELOAD"]
    command = [build.root / "tests/unit/shared_kills", "1000"]
    outcome = json.loads(subprocess.check_output(command, env=env, timeout=120))
    print(outcome)
    assert outcome["kills"] == 1000 and outcome["steps"] > 256_000
    assert outcome["fault"] == ""
    assert outcome["before"] > 240 * MIB and outcome["after"] > outcome["before"] * 0.9


def test_status_and_metrics_show_it_once_with_its_holders(build, daemon, start, nobody):
    server = daemon(ticks())
    first, *others = (start(server) for _ in range(3))
    first.alloc(5 * MIB, 1)
    first.kill()
    pids = sorted(each.pid for each in others)

    def show(*words, **options):
        command = [build.public(build.cli), *map(str, words), "--config", server.config]
        return subprocess.check_output(command, text=True, **options)

    for options, command in (({}, "sharer"), (nobody, None)):
        (arena,) = json.loads(show("status", "--json", **options))["arenas"]
        (instance,) = arena["instances"]
        assert arena["shared"] and instance["state"] == "leased"
        assert instance["holders"] == [{"pid": pid, "command": command} for pid in pids]
    holding = f"held by {pids[0]} (sharer), {pids[1]} (sharer)"
    assert holding in show("status") and holding in show("status", pids[0])
    assert show("status").count("64 MiB") == 1

    view = json.loads(show("status", pids[1], "--json"))
    (arena,) = view["other_arenas"]
    assert not view["shared"] and arena["shared"] and arena["role"] == "holder"
    assert [each["pid"] for each in arena["holders"]] == pids
    assert 5 * MIB <= arena["live_bytes"] < 6 * MIB and arena["loss_bound_bytes"] == MIB

    lines = [line for line in show("metrics").splitlines() if 'arena="ticks"' in line]

    def values(name):
        return [int(line.split()[-1]) for line in lines if line.startswith(f"hugeslab_{name}{{")]

    assert values("arena_bytes") == [SIZE] and values("live_bytes") == [arena["live_bytes"]]
    assert values("shared_holders") == [2] and values("client_info") == [1, 1]
