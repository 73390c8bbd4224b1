"""Fixtures of the system tests. Whatever they start or reserve, they put back.

Most tests need only `build` and `arena`:

    def test_it(build, arena):
        env = arena(backing="reserved", size="64MiB", when_full="fail")
        subprocess.run([build.program("churn")], env=env, check=True)
"""

import contextlib
import fcntl
import os
import pwd
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import Build, Daemon, InCgroup, KernelPool, arena_toml, pages_for
from outside import Installed

LOCK = "/run/lock/hugeslab-tests.lock"


@pytest.fixture(scope="session")
def build():
    """The built products: .library, .checked, .cli, .daemon and .program(name)."""
    default = Path(__file__).resolve().parents[2] / "build"
    with tempfile.TemporaryDirectory(prefix="hugeslab-") as copies:
        os.chmod(copies, 0o755)
        yield Build(Path(os.environ.get("HUGESLAB_BUILD", default)).resolve(), Path(copies))


@pytest.fixture(scope="session")
def released(build):
    """The same of the last release, without test programs. Its source is .root.parent."""
    script = Path(__file__).resolve().parents[2] / "scripts/released"
    source = subprocess.check_output([script, build.root], text=True).rstrip("\n")
    with tempfile.TemporaryDirectory(prefix="hugeslab-") as copies:
        os.chmod(copies, 0o755)
        yield Build(Path(source, "build"), Path(copies))


@pytest.fixture
def workdir():
    """Like tmp_path, but every user can enter it and its name is short enough for a socket."""
    path = Path(tempfile.mkdtemp(prefix="hugeslab-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def children():
    with contextlib.ExitStack() as cleanup:
        yield cleanup


@pytest.fixture
def spawn(children):
    """subprocess.Popen with pipes of text, for a process that is killed when the test ends."""

    def start(command, **options):
        defaults = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = children.enter_context(subprocess.Popen(command, **defaults | options))
        children.callback(process.kill)
        return process

    return start


@pytest.fixture(scope="session")
def installed(build, tmp_path_factory):
    """A copy of the build, installed in a temporary folder."""
    return Installed(build, tmp_path_factory.mktemp("installed"))


@pytest.fixture
def is_on_hugeslab(spawn):
    """Whether the program's block is in an arena. Only the library's constructor opens one."""

    def check(program, env):
        process = spawn([program], env=env)
        block = int(process.stdout.readline(), 16)
        maps = Path(f"/proc/{process.pid}/maps").read_text()
        spans = [[int(x, 16) for x in each] for each in re.findall(r"^(\w+)-(\w+)", maps, re.M)]
        size = next(end - start for start, end in spans if start <= block < end)
        return "hugeslab-status-" in maps and size >= 2 << 20

    return check


@pytest.fixture
def root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture
def nobody(root):
    """Arguments for subprocess that run a program unprivileged. See also Build.public."""
    entry = pwd.getpwnam("nobody")
    return {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": [], "cwd": "/"}


@pytest.fixture
def pool(root, children):
    """The kernel's pool, for this test alone. It must end as it began, set_aside() apart."""
    if not os.access(KernelPool.DIR / "nr_hugepages", os.W_OK):
        pytest.skip(f"needs a pool of 2 MiB pages that it can resize, in {KernelPool.DIR}")
    with open(LOCK, "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        kernel_pool = KernelPool()
        yield kernel_pool
        children.close()
        kernel_pool.restore()


@pytest.fixture
def limited(pool, children):
    """Arguments for subprocess that run a program in a cgroup with 8 MiB of huge pages."""
    for root in map(Path, ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]):
        offered = root / "cgroup.controllers"
        if offered.exists() and "hugetlb" in offered.read_text().split():
            break
    else:
        pytest.skip("needs the hugetlb controller of cgroup v2")
    control, group = root / "cgroup.subtree_control", root / f"hugeslab-test-{os.getpid()}"
    was_on = "hugetlb" in control.read_text()
    control.write_text("+hugetlb")
    group.mkdir()
    (group / "hugetlb.2MB.max").write_text("8M")
    yield InCgroup(group)
    children.close()
    group.rmdir()
    if not was_on:
        control.write_text("-hugetlb")


@pytest.fixture
def config(workdir):
    """config(toml) writes a file whose daemon has a private socket, and returns its path."""

    def write(toml):
        path = workdir / "f.toml"
        path.write_text(f'{toml}[daemon]\nsocket = "{workdir}/sock"\n')
        return path

    return write


@pytest.fixture
def daemon(build, workdir, pool):
    """daemon(toml) starts a private hugeslabd on [arena.NAME] tables, and returns it ready."""
    with contextlib.ExitStack() as cleanup:

        def start(toml, *, ready=True, **options):
            directory = Path(tempfile.mkdtemp(dir=workdir))
            directory.chmod(0o755)
            instance = Daemon(build, directory, toml, **options)
            cleanup.callback(instance.close)
            instance.start(ready=ready)
            return instance

        yield start


@pytest.fixture
def arena(request, build, workdir):
    """arena(backing=, size=, OTHER_KEY=) prepares one; returns the environment that runs on it.

    "reserved" starts a daemon. "hugetlb" sets aside the pages of `instances` copies.
    """

    def prepare(backing="reserved", name="test", library=None, **keys):
        if "per_core" not in keys:
            keys.setdefault("size", "64MiB")
        toml = arena_toml(name, backing=backing, **keys)
        if backing == "reserved":
            return request.getfixturevalue("daemon")(toml).environment(name, library)
        if backing == "hugetlb":
            request.getfixturevalue("pool").set_aside(pages_for(keys))
        config = Path(tempfile.mkdtemp(dir=workdir)) / "hugeslab.toml"
        config.parent.chmod(0o755)
        config.write_text(toml)
        return build.environment(config, name, library)

    return prepare
