"""The entry points behave as glibc's do, whenever and however they are reached."""

import resource
import subprocess

import pytest
from command import without_trouble
from harness import MIB

PROGRAMS = ["family", "new_forms", "new_forms_replaced"]


def run(command, env, **options):
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120, **options)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("on", ["glibc", "default", "portable", "checked", "smallest", "lease"])
def test_edges(request, build, program, on):
    env = {
        "glibc": lambda: {},
        "default": build.environment,
        "portable": lambda: build.environment() | {"GLIBC_TUNABLES": "glibc.pthread.rseq=0"},
        "checked": lambda: build.environment(library=build.checked),
        "smallest": lambda: build.environment() | {"HUGESLAB_SIZE": "1"},
        "lease": lambda: request.getfixturevalue("arena")(size="128MiB", when_full="fail"),
    }[on]()
    result = run([build.program(program)], env)
    assert (result.returncode, result.stdout, result.stderr) == (0, "done\n", "")


@pytest.mark.parametrize("early_bytes", [10_000, 3_000_000])
def test_blocks_from_before_the_heap_stay_good(build, arena, early_bytes):
    env = arena(backing="thp")
    env["LD_PRELOAD"] += f" {build.program('libearly.so')}"
    result = run(["/bin/true"], env | {"EARLY_BYTES": str(early_bytes)})
    assert (result.returncode, result.stdout, result.stderr) == (0, "early blocks are good\n", "")


def test_dlopen_leaves_the_programs_allocator_alone_and_says_so(build):
    result = run([build.program("habits"), "dlopen", build.library], {})
    assert result.returncode == 0, result.stderr
    assert "another allocator serves malloc" in result.stderr


@pytest.mark.parametrize("library", ["library", "checked"])
def test_derived_functions_follow_the_programs_own_malloc(build, library):
    result = run([build.program("own_malloc")], build.environment(library=getattr(build, library)))
    assert result.returncode == 0, result.stderr
    assert "another allocator serves malloc" in result.stderr


@pytest.mark.parametrize("limit", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
@pytest.mark.parametrize("size", [96 * MIB, 512 * MIB])
def test_a_resource_limit_ends_in_enomem(build, limit, size):
    env = build.environment() | ({"THEN_A_THREAD": "1"} if limit == resource.RLIMIT_AS else {})
    result = run(
        [build.program("habits"), "exhaust"],
        env,
        preexec_fn=lambda: resource.setrlimit(limit, (size, size)),
    )
    assert result.returncode == 0, result.stderr
    assert size / 2 < int(result.stdout) < size


@pytest.mark.parametrize("habit", ["limit-later", "map-in-the-way"])
@pytest.mark.parametrize("backing", ["thp", "reserved"])
def test_room_for_growth_takes_no_address_space(build, arena, backing, habit):
    result = run([build.program("habits"), habit], arena(backing, size="16MiB"))
    assert (result.returncode, without_trouble(result.stderr)) == (0, "")


def test_an_arena_beyond_the_address_space_limit_is_refused(build, arena):
    result = run(
        ["/bin/true"],
        arena(backing="thp", size="512MiB"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (256 * MIB, 256 * MIB)),
    )
    assert result.returncode == 78 and "Raise RLIMIT_AS" in result.stderr


def test_no_file_size_is_needed(build):
    def forbid_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    assert run([build.program("new_forms")], build.environment(), preexec_fn=forbid_files).stdout


@pytest.mark.parametrize("way", ["vfork", "clone_vfork", "clone_vm"])
def test_a_child_that_shares_memory_may_allocate_beside_threads(build, way):
    result = run([build.program("vforking"), way], build.environment())
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    assert result.stderr.count("\n") == result.stderr.count("without fronts") == (way == "clone_vm")
