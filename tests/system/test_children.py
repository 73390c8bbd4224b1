"""How a holder's children are told from it, and that the marks for that harm no program."""

import json
import resource
import subprocess

import pytest

TITLE = "t" * 200
TITLES = {
    "perl": ["perl", "-e", '$0 = $ENV{TITLE}; open F, "/proc/self/cmdline"; print <F>'],
    "python": [
        "/usr/bin/python3",
        "-c",
        "import os, setproctitle; setproctitle.setproctitle(os.environ['TITLE']);"
        "print(open('/proc/self/cmdline').read())",
    ],
}


def output(command, env, **options):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True} | options
    result = subprocess.run(command, env=env, timeout=60, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture
def role(build):
    """The role and backing of a shell that these words start."""

    def of(words, env, **options):
        script = f"LD_PRELOAD= {build.public(build.cli)} status $$ --json; :"
        figures = json.loads(output([*words, "/bin/sh", "-c", script], env, **options))
        return figures["role"], figures["backing"]

    return of


def test_a_child_needs_no_variable(build, arena, role):
    env, starter = arena(size="8MiB"), build.program("starter")
    assert role([starter, "wait"], env) == ("child", "thp")
    assert role([starter, "leave"], env) == ("child", "thp")
    assert role([starter, "wait", starter, "wait"], env) == ("child", "thp")
    assert role([starter, "exec"], env) == ("holder", "reserved")


def test_allocations_before_libc_has_started_lose_neither_arena_nor_marks(build, arena, role):
    env, preinit = arena(size="16MiB"), build.program("preinit")
    script = f"LD_PRELOAD= {build.cli} status $PPID --json"
    figures = json.loads(output([preinit, "/bin/sh", "-c", script], env))
    assert (figures["arena"], figures["backing"]) == ("test", "reserved")
    without_limit = ["/usr/bin/prlimit", "--locks=100"]
    assert role([*without_limit, preinit], env) == ("child", "thp")
    assert role([build.program("starter"), "wait", preinit], env) == ("child", "thp")


def test_a_child_needs_no_environment(build, arena, role):
    env, starter = arena(size="8MiB"), build.program("starter")
    cleared = ["/usr/bin/env", "-i", f"LD_PRELOAD={env['LD_PRELOAD']}"]
    assert role([starter, "wait", *cleared], env) == ("child", "thp")
    assert role(cleared, env) == ("holder", "thp")
    assert role([starter, "wait", *cleared, build.cli, "run", "--"], env) == ("holder", "thp")


def test_a_child_without_the_variable_may_reset_the_limit(build, arena, role):
    words = [build.program("starter"), "wait", "/usr/bin/prlimit", "--locks=unlimited"]
    assert role(words, arena(size="8MiB")) == ("child", "thp")


def test_a_child_may_be_another_user(build, arena, role, nobody):
    become = ["/usr/bin/setpriv", f"--reuid={nobody['user']}"]
    words = [build.program("starter"), "wait", "/usr/bin/env", "-u", "HUGESLAB_HOLDER", *become]
    assert role(words, arena(size="8MiB"), cwd="/") == ("child", "thp")


def test_a_child_with_a_choice_of_its_own_is_a_holder(build, role):
    start = [build.program("starter"), "wait"]
    assert role([*start, "/usr/bin/env", "HUGESLAB_SIZE=8MiB"], build.environment())[0] == "holder"
    assert role([*start, build.cli, "run", "--"], build.environment())[0] == "holder"


def test_a_limit_that_was_set_stays_and_the_variable_serves(build, role):
    def limit_locks():
        resource.setrlimit(10, (100, resource.RLIM_INFINITY))  # RLIMIT_LOCKS

    env = build.environment()
    assert output(["bash", "-c", "ulimit -x"], env, preexec_fn=limit_locks) == "100\n"
    assert role(["/bin/sh", "-c", '"$@"; :', "sh"], env, preexec_fn=limit_locks)[0] == "child"


@pytest.mark.parametrize("inherited", [{}, {"HUGESLAB_HOLDER": "1@1:other::"}], ids=str)
@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", 'exec "$@"', "sh"]], ids=["alone", "exec"])
@pytest.mark.parametrize("program", TITLES)
def test_a_process_title_is_whole(build, program, wrapper, inherited):
    env = inherited | build.environment() | {"TITLE": TITLE, "FILLER": "f" * 400}
    assert output([*wrapper, *TITLES[program]], env).startswith(TITLE)
