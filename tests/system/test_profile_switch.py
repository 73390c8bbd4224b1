"""The profiler is turned on and off in a running process."""

import functools
import resource

import pytest
from command import Tenant, hugeslab
from harness import MIB
from test_layout import FIRST_HEAP, WORD, Published
from test_profile import flat, near


@pytest.fixture
def profile(build):
    def run(tenant, *options, expect=0):
        return hugeslab(build.cli, "profile", tenant.pid, *options, expect=expect)

    return run


@pytest.fixture
def live(profile, workdir):
    """The live bytes of the tenant's profile."""

    def read(tenant, *options):
        profile(tenant, "--output", workdir / "heap", *options)
        return sum(flat(workdir / "heap").values())

    return read


@pytest.mark.parametrize("library", ["library", "checked"])
@pytest.mark.parametrize("tunables", ["", "glibc.pthread.rseq=0"])
def test_on_and_off_and_on_again(build, spawn, profile, live, library, tunables):
    env = build.environment(library=getattr(build, library)) | {"GLIBC_TUNABLES": tunables}
    tenant = Tenant(build, spawn, env).do("hold 20000 1000")
    for every in "4K", "2K":
        assert "is off" in profile(tenant, expect=1).stderr
        profile(tenant, "--start", "--every", every)
        assert "on already" in profile(tenant, "--start", expect=1).stderr
        assert live(tenant) == 0
        assert live(tenant.do("hold 20000 1000")) == near(20e6)
        assert live(tenant.do("halve"), "--stop") == near(10e6)
        tenant.do("hold 20000 1000")


def test_stopping_gives_malloc_its_fast_path_back(build, spawn, profile, root):
    """Heap::divert zeroes a word in the heap."""
    tenant = Tenant(build, spawn)

    def heap():
        tenant.do(f"hold 1 {MIB}")
        with open(f"/proc/{tenant.pid}/mem", "rb") as memory:
            published = Published(tenant.pid, memory)
            (address,) = WORD.unpack(published.read(published.block + FIRST_HEAP, 8))
            return [word for (word,) in WORD.iter_unpack(published.read(address, 16 << 10))]

    before = heap()
    profile(tenant, "--start")
    (diverted,) = [at for at, word in enumerate(heap()) if word == 0 and before[at] != 0]
    profile(tenant, "--stop")
    assert heap()[diverted] == before[diverted]


def test_a_profile_from_the_start_can_be_ended_and_begun_anew(build, spawn, profile, live, workdir):
    tenant = Tenant(build, spawn, build.environment() | {"HUGESLAB_PROFILE": "1K"})
    assert live(tenant.do(f"hold 4 {MIB}"), "--stop") == near(4 * MIB)
    profile(tenant, "--start", "--every=1K")  # before the idle process has obeyed
    assert "another process" in profile(tenant, "--since", workdir / "heap", expect=1).stderr
    assert live(tenant) == 0
    assert live(tenant.do(f"hold 1 {MIB}"), "--stop") == MIB


def test_growth_counts_from_a_start_that_was_not_obeyed_yet(build, spawn, profile, live, workdir):
    tenant = Tenant(build, spawn)
    profile(tenant, "--start", "--every=1K")
    profile(tenant, "--output", workdir / "before")
    assert live(tenant.do(f"hold 3 {MIB}"), "--since", workdir / "before") == 3 * MIB


def test_busy_threads_leave_no_sample_behind(build, spawn, profile, live):
    server = spawn([build.program("profiled_sites"), "endless_threads"], env=build.environment())
    assert server.stdout.readline() == "paused\n"
    for _ in range(3):
        profile(server, "--start", "--every=1K", "--seconds=0.01", "--stop")
    profile(server, "--start", "--every=1K")
    print(file=server.stdin, flush=True)
    assert server.stdout.readline() == "paused\n"
    assert "exchanged" in profile(server, "--by=alloc_space").stdout
    assert live(server) < 32 << 10  # see the race in api/sampling.hpp


def test_it_needs_no_root(build, spawn, nobody):
    """The command is the parent, for Yama's sake."""
    helper = build.public(build.cli.parent / "profile/hugeslab-profile")
    program = build.public(build.program("profiled_sites"))
    script = (
        f'exec 3< <(LD_PRELOAD={build.public(build.library)} exec "$0" endless_threads); read <&3; '
        'exec "$1" $! --start --every=1K --seconds=0.5 --by=alloc_space --stop 2>&1'
    )
    assert "exchanged" in spawn(["bash", "-c", script, program, helper], **nobody).stdout.read()


def test_another_user_is_refused(build, spawn, nobody):
    helper = build.public(build.cli.parent / "profile/hugeslab-profile")
    tenant = Tenant(build, spawn)
    assert "as root" in hugeslab(helper, tenant.pid, "--start", expect=1, **nobody).stderr


def test_a_process_without_memory_for_it_runs_on(build, spawn, profile, live):
    tenant = Tenant(build, spawn)
    limit = functools.partial(resource.prlimit, tenant.pid, resource.RLIMIT_AS)
    before = limit()
    limit((0, before[1]))
    profile(tenant, "--start")
    assert "can't get memory" in profile(tenant.do(f"hold 1 {MIB}"), expect=1).stderr
    limit(before)
    profile(tenant, "--start", "--every=1K")
    assert live(tenant.do(f"hold 1 {MIB}")) == MIB


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--every=4K", "requires --start"),
        ("--start --every=12", "1 KiB"),
        ("--start --every=off", "--stop"),
        ("--start --stop", "--seconds"),
        ("--start --output=heap", "--seconds"),
    ],
)
def test_mistakes_get_their_cause(build, options, cause):
    assert cause in hugeslab(build.cli, "profile", 1, *options.split(), expect=2).stderr
