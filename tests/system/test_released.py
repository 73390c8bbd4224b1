"""What worked on the last release works on this build, and an upgrade disturbs no server."""

import json
import re
import subprocess
from pathlib import Path

import protocol
import pytest
from command import Tenant, hugeslab, plain_environment
from harness import MIB, Daemon, arena_toml, wait_until

SOURCE = Path(__file__).resolve().parents[2]
PROGRAMS = {
    "api": "tests/programs/api.c",
    "api_cpp": "tests/programs/api_cpp.cpp",
    "minimal": "examples/minimal.c",
}
TWO_ARENAS = arena_toml("heap", size="32MiB", backing="thp") + arena_toml(
    "packets", size="16MiB", backing="thp", when_full="fail"
)


def run(*command, env=None):
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def compiler(source):
    return ["c++", "-std=c++17"] if source.suffix == ".cpp" else ["cc", "-D_GNU_SOURCE"]


@pytest.fixture(scope="module")
def link(released, tmp_path_factory):
    """link(source) builds a program on the release's headers and library, once."""
    folder = tmp_path_factory.mktemp("released")

    def build_once(source, *flags):
        program = folder / source.stem
        if not program.exists():
            include = f"-I{released.root.parent}/include"
            anchor = ["-Wl,-u,hugeslab_anchor", released.root / "include/libhugeslab-anchor.a"]
            options = ["-O1", "-fno-builtin", include, *flags, "-o", program]
            run(*compiler(source), *options, source, *anchor, released.library)
        return program

    return build_once


@pytest.fixture
def upgraded(build, workdir):
    """Runs a linked program after this build's library has taken the place of the release's."""
    config = workdir / "hugeslab.toml"
    config.write_text(TWO_ARENAS)
    env = plain_environment(
        LD_LIBRARY_PATH=build.library.parent, HUGESLAB_CONFIG=config, HUGESLAB_ARENA="heap"
    )

    def start(program, *arguments):
        assert f"=> {build.library}" in run("ldd", program, env=env)
        return run(program, *arguments, env=env)

    return start


@pytest.mark.parametrize(
    "command",
    ["minimal", "api_cpp"]
    + [f"api {each}" for each in "blocks full mixed_batches regions marks scribble forked".split()],
)
def test_its_programs_run_on_this_library(released, link, upgraded, command):
    name, *arguments = command.split()
    upgraded(link(released.root.parent / PROGRAMS[name]), *arguments)


def test_new_fails_in_a_program_with_a_static_runtime(link, upgraded):
    """Such a program exports only those parts of its runtime that the release asked for."""
    upgraded(link(SOURCE / "tests/programs/failing_new.cpp", "-static-libstdc++"), "impossible")


@pytest.mark.parametrize("path", PROGRAMS.values())
def test_its_programs_compile_with_these_headers(released, path):
    source = released.root.parent / path
    run(*compiler(source), "-fsyntax-only", "-Wall", "-Werror", f"-I{SOURCE}/include", source)


@pytest.mark.parametrize("library", ["library", "checked"])
def test_its_symbols_are_still_exported(build, released, library):
    old, new = (run("nm", "-Dj", "--defined-only", getattr(b, library)) for b in (released, build))
    assert "hugeslab_alloc@@HUGESLAB_1" in old.split()
    # A function that is no longer wrapped comes from libc.
    libc = run("cc", "-print-file-name=libc.so.6").strip()
    from_libc = run("nm", "-Dj", "--defined-only", "--without-symbol-versions", libc)
    assert set(old.split()) - set(new.split()) - set(from_libc.split()) == set()


@pytest.mark.parametrize("command", "run check doctor status metrics size profile".split())
def test_its_flags_are_still_offered(build, released, command):
    old, new = (
        set(
            re.findall(
                r"(?<![\w-])--?[a-z][\w-]*", run(each.cli, command, "--help").split("Examples:")[0]
            )
        )
        for each in (released, build)
    )
    assert "--help" in old and old - new == set()


def status(products, pid, config):
    return json.loads(hugeslab(products.cli, "status", "--json", "--config", config, *pid).stdout)


def test_an_upgrade_of_the_daemon_disturbs_no_server(
    build, released, workdir, pool, spawn, children
):
    before = pool.total
    toml = arena_toml("test", size="32MiB", instances=3, children="lease")
    served = Daemon(released, workdir, toml, systemd=True)
    children.callback(served.close)
    served.start()
    server = Tenant(build, spawn, served.environment("test")).do("hold 1000 1000")

    def instances():
        return sorted(
            (each["instance"], each["inode"]) for each in protocol.status(served.socket)["test"]
        )

    held = instances()
    served.stop()
    served.command = lambda *flags: [build.daemon, "--config", served.config, *flags]
    served.start()
    assert Path(f"/proc/{served.process.pid}/exe").samefile(build.daemon)
    assert instances() == held

    figures = status(released, [server.do("hold 1000 1000").do("fork").pid], served.config)
    assert (figures["backing"], figures["refused_forks"]) == ("reserved", 0)
    assert figures["live_bytes"] > 2000 * 1000 and figures["grown_bytes"] == 0
    server.process.communicate()
    assert server.process.returncode == 0
    served.wait_for("test", "ready", "ready", "ready")
    served.stop()
    served.supervisor.drop_store()
    assert pool.total == before


@pytest.mark.parametrize("old", ["library", "daemon"])
def test_library_and_daemon_of_different_releases(
    build, released, workdir, pool, spawn, children, old
):
    of_library, of_daemon = (released, build) if old == "library" else (build, released)
    served = Daemon(of_daemon, workdir, arena_toml("test", size="32MiB", instances=2))
    children.callback(served.close)
    served.start()
    env = of_library.environment(served.config, "test")

    first = Tenant(build, spawn, env).do("hold 1000 1000").do("fork")
    second = Tenant(build, spawn, env)
    assert status(of_library, [first.pid], served.config)["backing"] == "reserved"
    assert served.states("test") == ["leased", "leased"]
    assert str(second.pid) in hugeslab(build.cli, "status", "--config", served.config).stdout
    refused = subprocess.run(["/bin/true"], env=env, capture_output=True, text=True)
    assert refused.returncode == 78 and "instances" in refused.stderr

    first.process.communicate()
    served.wait_for("test", "leased", "ready")


def leaves(value, path=""):
    """{".nodes[0].live_bytes": 7, ...}"""
    if isinstance(value, dict):
        parts = [leaves(each, f"{path}.{key}") for key, each in value.items()]
    elif isinstance(value, list):
        parts = [leaves(each, f"{path}[{index}]") for index, each in enumerate(value)]
    else:
        return {path: value}
    return {key: leaf for part in parts for key, leaf in part.items()}


def samples(products, pid, config):
    text = hugeslab(products.cli, "metrics", "--config", config, pid).stdout
    return dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))


@pytest.fixture
def loaded(build, daemon, spawn):
    """loaded(products) is the pid of a process at rest on that library, and its file."""

    def start(products):
        served = daemon(arena_toml("test", size="32MiB"))
        tenant = Tenant(build, spawn, served.environment("test", products.library))
        for order in "hold 20000 48", "hold 500 5000", "halve", "hold 3 1000000", "hold 1 40000000":
            tenant.do(order)
        # It frees a buffer after each answer, and then sleeps until the next order.
        state = Path(f"/proc/{tenant.pid}/status")
        wait_until(lambda: "S (sleeping)" in state.read_text(), "it is at rest")
        return tenant.pid, served.config

    return start


def test_this_command_reads_its_heap_right_or_says_that_it_cannot(build, released, loaded):
    """This fails when the heap has changed, and kVersion in report/layout.hpp has not."""
    pid, config = loaded(released)
    old = leaves(status(released, [pid], config))
    assert old[".live_bytes"] > 40 * MIB and old[".grown_bytes"] > 0
    ours, its = (
        re.search(r"kVersion = (\d+)", (source / "src/report/layout.hpp").read_text())[1]
        for source in (SOURCE, released.root.parent)
    )
    if ours == its:
        assert old.items() <= leaves(status(build, [pid], config)).items()
    else:
        refusal = hugeslab(build.cli, "status", pid, expect=1).stderr
        assert "another statistics layout" in refusal and "Restart the process" in refusal


def test_its_json_keys_and_metrics_are_still_there(build, released, loaded):
    def names(products, pid, config):
        views = [status(products, [pid], config), status(products, [], config)]
        keys = {re.sub(r"\[\d+\]", "[]", key) for view in views for key in leaves(view)}
        return keys | {
            re.sub(r'="(\\.|[^"])*"', "", each) for each in samples(products, pid, config)
        }

    old, new = (names(each, *loaded(each)) for each in (released, build))
    assert ".live_bytes" in old and old - new == set()


def test_the_harness_tells_the_libraries_of_a_private_checkout_apart(build, workdir):
    workdir.chmod(0o700)
    for release in "old", "new":
        library = workdir / release / "libhugeslab.so"
        library.parent.mkdir()
        library.write_text(release)
        copy = Path(build.environment(library=library)["LD_PRELOAD"])
        assert copy != library and copy.read_text() == release
