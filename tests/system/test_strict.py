"""Under strict mode, the first broken promise ends the process with its cause and call stack."""

import ctypes
import re
import signal
import subprocess

import pytest
from harness import MIB, arena_toml

STRICT = {"HUGESLAB_STRICT": "1"}

# In a mount namespace of its own, CPU 1 moves to a second node.
TWO_NODES = """
    cd /sys/devices/system/node && mount -t tmpfs none . && cd "$PWD"
    mkdir -p node0/cpu0 node1/cpu1 && echo 0-1 | tee online >has_memory
    exec env "$@"
"""


def run(command, env, **options):
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, **options)


def expect_end(done, cause):
    """Returns the frames, each as (file, offset)."""
    assert done.returncode == -signal.SIGABRT, done.stderr
    assert re.search(f"strict mode ends this process: .*{cause}", done.stderr), done.stderr
    frames = re.findall(r"^hugeslab:   #\d+ \S*\((\S+)\+(0x\w+)\)$", done.stderr, re.M)
    assert frames, done.stderr
    return frames


@pytest.fixture
def asker(build):
    """A command that asks for one block of so many MiB."""
    return lambda mib, *more: [build.program("asker"), str(mib * MIB), *more]


@pytest.mark.parametrize("when_full, cause", [("grow", "has grown"), ("fail", "allocation failed")])
@pytest.mark.parametrize("library", ["library", "checked"])
def test_a_full_arena_names_the_caller(build, arena, asker, library, when_full, cause):
    env = arena(
        "thp", size="16MiB", when_full=when_full, strict=True, library=getattr(build, library)
    )
    assert run(asker(8), env).returncode == 0
    file, offset = expect_end(run(asker(20), env), f'arena "test" .16 MiB.*{cause}')[0]
    lookup = ["addr2line", "--functions", "--exe", build.program(file), offset]
    assert subprocess.check_output(lookup, text=True).startswith("ask\n")


def test_run_strict_on_the_embedded_default(build, asker):
    assert run([build.cli, "run", "--", *asker(100)], {}).returncode == 0
    assert run([build.cli, "run", "--strict", "--", *asker(8)], {}).returncode == 0
    expect_end(run([build.cli, "run", "--strict", "--", *asker(100)], {}), "has grown")
    expect_end(run([build.cli, "run", "--", *asker(100)], STRICT), "has grown")


def test_a_forked_child_is_strict_too(arena, asker):
    done = run(asker(20, "fork"), arena("thp", size="16MiB", strict=True))
    assert done.returncode == 128 + signal.SIGABRT and "has grown" in done.stderr


def test_a_started_child_may_grow_and_says_so(arena, asker):
    done = run(["sh", "-c", '"$@"; exit $?', "sh", *asker(100)], arena("thp") | STRICT)
    assert done.returncode == 0 and "strict mode lets asker grow" in done.stderr


def test_the_variable_covers_arenas_that_are_opened_by_name(build, workdir):
    config = workdir / "hugeslab.toml"
    full = arena_toml("packets", size="16MiB", backing="thp", when_full="fail")
    config.write_text(arena_toml("heap", size="16MiB", backing="thp") + full)
    done = run([build.program("api"), "full"], build.environment(config, "heap") | STRICT)
    expect_end(done, 'arena "packets".*allocation failed')


def test_a_spill(arena, asker, root):
    env = arena("thp", cores=[0], strict=True)
    variables = [f"{k}={v}" for k, v in env.items() if k.startswith(("HUGESLAB_", "LD_"))]
    for cpu in "01":
        command = ["unshare", "--mount", "sh", "-ec", TWO_NODES, "sh", *variables, *asker(1)]
        done = run(["taskset", "--cpu-list", cpu, *command], None)
        if cpu == "0":
            assert done.returncode == 0, done.stderr
        else:
            expect_end(done, "spilled")


def test_a_fallback(build, workdir):
    config = workdir / "hugeslab.toml"
    lenient = arena_toml("a", size="8MiB", if_unavailable="thp")
    config.write_text(f'{lenient}[daemon]\nsocket = "{workdir}/nobody-listens"\n')
    assert run(["/bin/true"], build.environment(config)).returncode == 0
    expect_end(run(["/bin/true"], build.environment(config) | STRICT), "can't reach hugeslabd")


def test_the_embedded_default_takes_no_small_pages(build):
    def disable_thp():
        assert ctypes.CDLL(None).prctl(41, 1, 0, 0, 0) == 0  # PR_SET_THP_DISABLE

    done = run(["/bin/true"], build.environment() | STRICT, preexec_fn=disable_thp)
    assert done.returncode == 78 and "transparent huge pages, which are off" in done.stderr


def test_another_allocator(build):
    expect_end(
        run([build.program("own_malloc")], build.environment() | STRICT), "another allocator"
    )


def test_a_wrong_value_is_refused(build):
    done = run(["/bin/true"], build.environment() | {"HUGESLAB_STRICT": "yes please"})
    assert done.returncode == 78 and 'HUGESLAB_STRICT is "yes please". Set it to 1' in done.stderr
