"""fork on the kernel's huge pages: docs/fork.md. The pool has no spare page in any of these."""

import os
import re
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from command import status, without_trouble
from harness import MIB, arena_toml, wait_until

DEVICE = "/dev/userfaultfd"
METHODS = ["alone", "pause", "handover"]
HANDOVER = {"threaded_fork": "exact"}
PAUSES_INSTEAD = "will pause the other threads instead"
WAYS = [
    "plain",
    "without_handlers",
    "terminal",
    "daemonize",
    "parent_exits",
    "parent_execs",
    "grandchild",
    "coroutine",
    "signal_handler",
    "atfork_handlers",
    "from_atfork_handler",
    "raw_clone",
    "clone_behind_libc",
    "clone_on_static_stack",
    "clone_on_heap_stack",
]
CLONE = {
    "FILES": 0x400,
    "PIDFD": 0x1000,
    "VFORK": 0x4000,
    "NEWNS": 0x20000,
    "SETTLS": 0x80000,
    "PARENT_SETTID": 0x100000,
    "CHILD_SETTID": 0x1000000,
    "NEWPID": 0x20000000,
}


def run(command, env, **options):
    """Also waits for the children that it leaves, since they have its pipes."""
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True} | options
    result = subprocess.run(command, env=env, timeout=300, **options)
    assert result.returncode == 0, result.stderr
    return result


def instances_of(pid):
    maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split()[4] for line in maps if "memfd:hugeslab:" in line}


@pytest.fixture
def forking(arena):
    """The environment in which fork_ways takes one of the METHODS."""

    def prepare(method, **keys):
        env = arena(**(HANDOVER if method == "handover" else {}), **keys)
        return env if method == "alone" else env | {"THREADED": "1"}

    return prepare


@pytest.fixture
def ways(build):
    """Runs a case of fork_ways, and returns what the library said."""

    def run_way(way, env, program="fork_ways", wrapper=(), **options):
        result = run([*wrapper, build.public(build.program(program)), way], env, **options)
        assert result.stdout == "ok\n", f"{way}: {result.stderr}"
        return result.stderr

    return run_way


@pytest.fixture
def untrapped(build):
    """The start of a command that lacks Syscall User Dispatch, as every one on arm64 does."""

    def wrap(env):
        preload = f"LD_PRELOAD={env.pop('LD_PRELOAD')}"
        return [build.program("sandbox"), "prctl", "/usr/bin/env", preload]

    return wrap


@pytest.fixture
def family(build, spawn):
    """Starts a parent whose child stays, and returns both pids."""

    def start(env):
        parent = spawn([build.program("fork_ways"), "stay"], env=env)
        child = int(parent.stdout.readline())
        assert parent.stdout.readline() == "paused\n"
        return parent.pid, child

    return start


@pytest.mark.parametrize("heirs", ["private", "lease"])
@pytest.mark.parametrize("method", METHODS)
def test_each_side_sees_only_its_own_writes(forking, ways, method, heirs):
    env = forking(method, children=heirs, instances=3 if heirs == "lease" else 1)
    for way in WAYS:
        ways(way, env)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "keys", [{"backing": "hugetlb"}, {"backing": "thp"}, {"size": "4MiB"}], ids=str
)
def test_other_backings_and_a_grown_heap(forking, ways, method, keys):
    env = forking(method, **keys)
    assert without_trouble(ways("plain", env) + ways("grandchild", env)) == ""


@pytest.mark.parametrize("second", ["exact", "copy"])
@pytest.mark.parametrize("first", ["exact", "copy"])
def test_each_open_arena_keeps_to_its_own_settings(daemon, ways, first, second):
    server = daemon(
        arena_toml("first", size="32MiB", threaded_fork=first)
        + arena_toml("second", size="32MiB", threaded_fork=second, children="lease", instances=3)
    )
    env = server.environment("first") | {"THREADED": "1", "SECOND": "second"}
    assert ways("grandchild", env) == ""
    assert server.log().count('"first": leased') == 1
    assert server.log().count('"second": leased') == 3


def test_pool_pages_may_come_amid_forks(daemon, ways):
    server = daemon(
        arena_toml("first", size="64MiB", backing="thp") + arena_toml("late", size="8MiB")
    )
    for _ in range(5):
        ways("opening_amid_forks", server.environment("first") | {"LATE": "late"})


@pytest.mark.parametrize("method", METHODS)
def test_the_checked_library(build, forking, ways, method):
    assert ways("grandchild", forking(method, library=build.checked)) == ""


@pytest.mark.parametrize("method", METHODS)
def test_a_static_program(forking, ways, method):
    env = forking(method)
    for way in ["plain", "daemonize", "coroutine", "atfork_handlers", "clone_on_heap_stack"]:
        ways(way, env, program="fork_ways_static")


@pytest.mark.parametrize("method", ["pause", "untrapped", "handover"])
def test_no_child_is_torn_beside_busy_threads(build, forking, untrapped, method):
    env = forking(method, size="16MiB")
    wrapper = untrapped(env) if method == "untrapped" else []
    result = run(
        [*wrapper, build.program("fork_busy"), "1000" if method == "pause" else "300"], env
    )
    assert (result.stdout, result.stderr) == ("0\n", "")


def test_no_child_is_torn_beside_the_threads_of_go(arena, nobody, workdir):
    source = Path(__file__).parent / "workloads/forking.go"
    env = os.environ | {"GOCACHE": str(workdir / "cache"), "GOROOT": ""}
    run(["/usr/bin/go", "build", "-buildvcs=false", "-o", workdir / "forking", source], env)
    result = run([workdir / "forking"], arena(size="16MiB", users=["nobody"]), **nobody)
    assert (result.stdout, result.stderr) == ("0\n", "")


@pytest.mark.parametrize("program", ["fork_waits", "fork_waits_static"])
def test_waiting_threads_notice_nothing(build, arena, program):
    env = arena(size="32MiB")
    cases = ["deadlines", "signals_afterwards", "signals_during_a_hold", "cancellation"]
    for case in [*cases, "long_transfers"]:
        assert run([build.program(program), case], env).stderr == ""


@pytest.mark.parametrize(
    "case",
    [
        "stray_signals",
        "earlier_children",
        "first_thread",
        "queued_in_order",
        "cancelled_in_syscall",
        "masks_and_descriptors",
        "changing_ids",
        "executing",
    ],
)
def test_other_threads_may_do_anything_meanwhile(build, arena, case):
    env = arena(size="8MiB", instances=3)
    assert run([build.program("fork_waits"), case], env).stderr == ""


def test_threads_of_any_number_and_state_are_held(forking, ways):
    env = forking("pause")
    assert ways("beside_a_crowd", env) + ways("after_main_has_exited", env) == ""
    # /proc is then that of another pid namespace.
    command = ["unshare", "--pid", "--fork", "env", f"LD_PRELOAD={env.pop('LD_PRELOAD')}"]
    assert ways("init_of_init", env, wrapper=command) == ""


def test_a_fork_that_cannot_hold_every_thread_is_refused(forking, ways):
    env = forking("pause", instances=2)
    assert re.fullmatch(".*fork refused.*needs /proc.*\n", ways("without_proc", env))
    no_signals = ["prlimit", "--sigpending=0"]
    with ThreadPoolExecutor() as both:  # each takes 6 s
        deaf = both.submit(ways, "beside_a_deaf_thread", env)
        full = both.submit(ways, "refused", env, wrapper=no_signals)
    assert re.fullmatch(".*fork refused.*blocked signal 33.*\n", deaf.result())
    assert re.fullmatch(".*fork refused.*RLIMIT_SIGPENDING.*\n", full.result())


def test_a_fork_is_refused_while_a_child_shares_the_memory(forking, ways):
    assert "fork refused: a child of clone shares" in ways("beside_a_lodger", forking("alone"))


def test_a_fork_under_callgrind(forking, ways, workdir):
    env = forking("pause")
    callgrind = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={workdir}/out"]
    assert "hugeslab" not in ways("plain", env, wrapper=callgrind)


@pytest.mark.parametrize("backing", ["reserved", "thp"])
def test_no_child_is_torn_on_the_portable_front(build, arena, backing):
    env = arena(backing, size="16MiB") | {"GLIBC_TUNABLES": "glibc.pthread.rseq=0"}
    assert run([build.program("fork_busy"), "150"], env).stdout == "0\n"


@pytest.mark.parametrize(
    "case",
    [
        "no_faults_afterwards",
        "forks_in_a_row",
        "killed_child",
        "killed_child_beside_spawns",
        "stopped_child",
        "failed_clone",
        "locked_memory",
        "closed_streams",
        "few_descriptors",
        "priority_mutex_during_a_fork",
    ],
)
def test_the_parent_of_a_handover(build, arena, case):
    run([build.program("fork_handover"), case], arena(size="256MiB", **HANDOVER))


def test_a_child_that_can_be_neither_awaited_nor_killed_keeps_the_pages(build, arena):
    env, sandbox = arena(size="256MiB", **HANDOVER), build.program("sandbox")
    command = [sandbox, "ppoll", sandbox, "pidfd_send_signal"]
    command += ["/usr/bin/env", f"LD_PRELOAD={env.pop('LD_PRELOAD')}"]
    assert run([*command, build.program("fork_handover"), "one_moment"], env).stderr == ""


@pytest.mark.parametrize("method", METHODS)
def test_a_private_child_keeps_no_huge_pages(build, forking, family, method):
    parent, child = family(forking(method))
    figures = [status(build, parent), status(build, child)]
    assert [each["backing"] for each in figures] == ["reserved", "copy"]
    assert [each["fork_copies"] for each in figures] == [1, 0]
    pauses = [each["longest_fork_pause_ns"] > 0 for each in figures]
    assert pauses == [method != "handover", False]
    assert instances_of(parent) and not instances_of(child)


@pytest.mark.parametrize("backing", ["reserved", "hugetlb"])
@pytest.mark.parametrize("method", METHODS)
def test_a_leasing_child_has_an_instance_of_its_own(build, forking, family, method, backing):
    parent, child = family(forking(method, backing=backing, children="lease", instances=2))
    assert status(build, child)["backing"] == backing
    assert len(instances_of(parent)) == len(instances_of(child)) == 1
    assert instances_of(parent) != instances_of(child)


def test_a_child_without_an_instance_is_refused(forking, ways):
    message = ways("refused", forking("alone", children="lease"))
    assert "fork refused" in message and "instances" in message


@pytest.mark.parametrize("method", METHODS)
def test_a_child_without_an_instance_may_fall_back(build, forking, family, method):
    _, child = family(forking(method, children="lease", if_unavailable="thp"))
    figures = status(build, child)
    assert figures["backing"] == "copy" and "leased" in figures["fallback"]


@pytest.fixture
def unprivileged(nobody):
    if Path("/proc/sys/vm/unprivileged_userfaultfd").read_text() != "0\n":
        pytest.skip("every user has userfaultfd here")
    return nobody


@pytest.mark.parametrize("keys", [{}, {"threaded_fork": "copy"}], ids=str)
def test_a_fork_beside_threads_needs_no_privilege(forking, ways, unprivileged, keys):
    env = forking("pause", users=["nobody"], **keys)
    assert ways("after_joining", env, **unprivileged) == ""


def test_userfaultfd_is_used_only_where_the_file_asks(build, forking, workdir):
    def uses_userfaultfd(**keys):
        env = forking("pause", **keys)
        command = ["strace", "-o", workdir / "trace", "env", f"LD_PRELOAD={env.pop('LD_PRELOAD')}"]
        run([*command, build.program("fork_ways"), "plain"], env)
        return "UFFDIO" in (workdir / "trace").read_text()

    assert uses_userfaultfd(threaded_fork="exact") and uses_userfaultfd(grant_userfaultfd=True)
    assert not uses_userfaultfd()
    assert not uses_userfaultfd(grant_userfaultfd=True, threaded_fork="copy")


@pytest.mark.parametrize(
    "backing, fix", [("reserved", "grant_userfaultfd"), ("hugetlb", "access to /dev/userfaultfd")]
)
def test_a_lack_of_userfaultfd_is_said_once_and_the_pause_serves(
    forking, ways, unprivileged, backing, fix
):
    keys = {"users": ["nobody"]} if backing == "reserved" else {}
    env = forking("handover", backing=backing, **keys)
    (at_start,) = run(["/bin/true"], env, **unprivileged).stderr.splitlines()
    assert PAUSES_INSTEAD in at_start and fix in at_start
    assert ways("plain", env, **unprivileged).splitlines() == [at_start]


@pytest.mark.parametrize("heirs", ["private", "lease"])
def test_the_grant_needs_no_privilege(forking, ways, unprivileged, heirs):
    env = forking("pause", users=["nobody"], grant_userfaultfd=True, children=heirs, instances=3)
    for way in ["plain", "grandchild", "after_closing_descriptors"]:
        assert ways(way, env, **unprivileged) == ""


def test_refused_forks_are_counted(build, forking, spawn):
    command = [build.program("fork_ways"), "refused_twice"]
    process = spawn(command, env=forking("alone", children="lease"))
    assert process.stdout.readline() == "paused\n"
    assert status(build, process.pid)["refused_forks"] == 2


def test_only_the_holder_keeps_the_grant(forking, family):
    def devices(pid):
        return [os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()].count(DEVICE)

    parent, child = family(forking("handover", grant_userfaultfd=True))
    assert (devices(parent), devices(child)) == (1, 0)


def test_a_thread_that_lives_in_the_heap_is_refused(forking, ways):
    assert "stack from malloc" in ways("on_a_stack_from_malloc", forking("alone"))


def test_a_priority_mutex_in_the_heap_rules_out_only_a_handover(forking, ways):
    assert ways("priority_mutex", forking("pause")) == "now in the heap\n"
    first, second = ways("priority_mutex", forking("handover")).splitlines()
    assert first == "now in the heap"
    assert PAUSES_INSTEAD in second and "PTHREAD_PRIO_INHERIT" in second


@pytest.mark.parametrize("heirs", ["private", "lease"])
@pytest.mark.parametrize("method", METHODS)
def test_a_child_has_its_parents_protections(forking, ways, method, heirs):
    assert ways("protected_blocks", forking(method, children=heirs, instances=3)) == ""


def test_a_block_that_is_unreadable_behind_libcs_back_is_refused(forking, ways):
    assert "unreadable" in ways("unreadable_behind_libc", forking("pause"))


def test_a_signal_handler_does_not_wait_for_a_fork_that_waits_for_it(forking, ways):
    way = "signal_during_another_fork"
    assert "_Fork refused" in ways(way, forking("handover") | {"REFUSED": "1"})
    assert ways(way, forking("handover", backing="thp")) == ""


def test_without_a_watchdog_the_pause_serves(build, forking, ways):
    env = forking("handover")
    command = [build.program("sandbox"), "timer_create", "/usr/bin/env"]
    (line,) = ways(
        "plain", env, wrapper=[*command, f"LD_PRELOAD={env.pop('LD_PRELOAD')}"]
    ).splitlines()
    assert PAUSES_INSTEAD in line and "timer_create" in line


def test_a_copy_that_does_not_fit_is_refused(forking, ways):
    def limit_data():
        resource.setrlimit(resource.RLIMIT_DATA, (32 * MIB, 32 * MIB))

    assert "RLIMIT_DATA" in ways("refused", forking("alone"), preexec_fn=limit_data)


@pytest.mark.parametrize("method", METHODS)
def test_without_the_trap_a_fork_is_as_exact(forking, ways, untrapped, method):
    env = forking(method)
    wrapper = untrapped(env)
    for way in [
        "plain",
        "without_handlers",
        "raw_clone",
        "grandchild",
        "atfork_handlers",
        "daemonize",
    ]:
        assert ways(way, env, wrapper=wrapper) == ""
    assert ways("atfork_handlers", env, "fork_ways_static", wrapper) == ""
    assert "a stack in the heap" in ways("refused_on_a_coroutine", env, wrapper=wrapper)


def test_without_the_trap_a_fork_that_waits_for_a_held_thread_is_repeated(forking, ways, untrapped):
    env = forking("alone")
    wrapper = untrapped(env)
    assert ways("waiting_for_a_held_thread", env, "fork_ways_static", wrapper) == ""
    assert ways("stops_during_a_fork", env, wrapper=wrapper) == ""


def test_without_the_trap_a_refused_fork_leaves_no_child(forking, ways, untrapped):
    env = forking("pause", children="lease") | {"BLOCKED": "1"}
    assert "fork refused" in ways("refused", env, wrapper=untrapped(env))


@pytest.mark.parametrize(
    "method, heirs, refused",
    [
        ("alone", "private", []),
        ("alone", "lease", ["FILES"]),
        ("pause", "private", []),
        ("handover", "private", []),
    ],
)
def test_clone_gives_its_child_a_heap_or_says_why_not(forking, ways, method, heirs, refused):
    env = forking(method, children=heirs, instances=2)
    for name, flag in CLONE.items():
        if name in [*refused, "SETTLS", "CHILD_SETTID"]:
            message = ways("clone_with_flags", env | {"FLAGS": str(flag), "REFUSED": "1"})
            assert "refused" in message, name
        else:
            assert ways("clone_with_flags", env | {"FLAGS": str(flag)}) == "", name


@pytest.mark.parametrize("keys", [{"backing": "thp"}, {}, HANDOVER], ids=str)
def test_a_fork_that_waits_for_a_stopped_thread_can_be_stopped(arena, ways, keys):
    ways("stops_during_a_fork", arena(**keys))


def test_a_fork_without_pool_pages_adds_no_system_call(build, workdir):
    def calls_while_forking(*variables):
        trace = workdir / "trace"
        run(["strace", "-o", trace, "env", *variables, "perl", "-e", script], None)
        names = re.findall(r"^(\w+)\(", trace.read_text(), flags=re.M)
        return names[names.index("getppid") : names.index("umask")]

    script = "getppid; fork or exit; umask 0"
    ours = calls_while_forking(f"LD_PRELOAD={build.library}")
    assert ours == calls_while_forking() and "clone" in ours


def test_the_child_of_vfork_leaves_its_parents_shadow_stack_alone(build):
    """No machine of CI has one, so this reads the code: a return would pop the parent's entry."""
    command = ["objdump", "--no-show-raw-insn", "--disassemble=vfork", build.library]
    steps = re.findall(r"^ +[0-9a-f]+:\t(\w+)", run(command, None).stdout, flags=re.M)
    assert steps[0] == "endbr64" and "syscall" in steps and "ret" not in steps


def test_status_shows_the_pages_that_a_fork_has_split(build, arena, family):
    parent, _ = family(arena("thp"))
    figures = status(build, parent)
    assert 2 * MIB <= figures["split_bytes"] <= figures["arena_bytes"]
    text = run([build.cli, "status", str(parent)], None).stdout
    assert "split into small pages" in text and "2 MiB pages" not in text
    assert status(build, family(arena())[0])["split_bytes"] == 0


def test_the_benchmark_of_the_pause_insists_on_pool_pages(build, arena):
    command = [build.root / "bench/fork_pause", "8", "2"]
    assert "ratio" in run(command, arena(size="16MiB")).stdout
    for env in arena("thp"), arena(size="4MiB"):
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (1, "") and "not all on pool pages" in done.stderr


def test_a_pipeline_takes_no_huge_pages(daemon):
    server = daemon('[arena.test]\nsize = "64MiB"\ninstances = 2\n')
    count = "grep -c memfd:hugeslab:"
    script = f"{count} /proc/self/maps | cat | cat; {count} /proc/$$/maps; :"
    result = run(["bash", "-c", script], server.environment("test"))
    command, shell = map(int, result.stdout.split())
    assert command == 0 and shell > 0 and result.stderr == ""
    assert server.log().count("leased to") == 1


@pytest.mark.parametrize("method", ["pause", "handover"])
def test_redis_saves_one_moment_under_writes(arena, spawn, workdir, unprivileged, method):
    def start(name, env, **user):
        command = ["redis-server", "--port", "0", "--unixsocket", workdir / name, "--dir", workdir]
        command += ["--save", "", "--enable-debug-command", "yes", "--rdbcompression", "no"]
        spawn(command, env=env, stdout=subprocess.DEVNULL, **user)
        wait_until(
            lambda: (workdir / name).exists() and ask(name, "PING") == ["PONG"], "Redis is up"
        )

    def ask(name, *commands):
        client = ["redis-cli", "-s", workdir / name]
        return run(client, None, stdin=None, input="\n".join(commands)).stdout.splitlines()

    os.chown(workdir, unprivileged["user"], -1)
    keys = {"grant_userfaultfd": True} if method == "handover" else {}
    start("saver", arena(size="128MiB", users=["nobody"], **keys), **unprivileged)
    ask("saver", "DEBUG POPULATE 20000 key 2000")
    writes = [f"SETRANGE key:{key * 19} 0 changed" for key in range(1000)]
    digest = ask("saver", "DEBUG DIGEST", "BGSAVE", *writes)[0]
    wait_until(lambda: "rdb_bgsave_in_progress:0" in ask("saver", "INFO"), "it has saved")
    start("loader", None)
    assert ask("loader", "DEBUG DIGEST") == [digest] != ask("saver", "DEBUG DIGEST")
