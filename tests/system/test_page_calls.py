"""mprotect and madvise on blocks: docs/fork.md, under Page calls."""

import subprocess

import pytest


@pytest.fixture
def page_calls(build):
    """Runs a case of page_calls, and returns what the library said."""

    def run(case, env):
        command = [build.program("page_calls"), case]
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return result.stderr

    return run


def test_glibc_meets_these_expectations(page_calls):
    for case in ["zeros", "never_the_wrong_effect", "single_pages", "kept_from_children"]:
        page_calls(case, {})


@pytest.mark.parametrize("backing", ["reserved", "hugetlb", "thp"])
def test_a_call_has_its_effect_or_fails(arena, page_calls, backing):
    env = arena(backing, size="32MiB", when_full="fail")
    assert page_calls("zeros", env) == ""
    page_calls("never_the_wrong_effect", env)


@pytest.mark.parametrize("call", ["mprotect", "madvise"])
def test_the_first_failure_names_the_key(arena, page_calls, call):
    (line,) = page_calls(f"failing_{call}", arena(size="8MiB")).splitlines()
    assert f"{call} failed" in line and 'page_aligned = "ordinary"' in line


@pytest.mark.parametrize(
    "keys", [{}, {"threaded_fork": "exact"}, {"children": "lease", "instances": 3}], ids=str
)
def test_dontfork_keeps_just_those_pages_from_a_child(arena, page_calls, keys):
    env = arena(size="16MiB", **keys) | {"THREADED": "1"}
    assert page_calls("kept_from_children", env) + page_calls("freed_while_kept", env) == ""


def test_a_large_blocks_protection_ends_with_it(arena, page_calls):
    assert page_calls("freed_while_protected", arena(size="16MiB")) == ""


@pytest.mark.parametrize("library", ["library", "checked"])
def test_with_the_key_single_pages_work(build, arena, page_calls, library):
    env = arena(size="16MiB", page_aligned="ordinary", library=getattr(build, library))
    for case in ["single_pages", "zeros", "never_the_wrong_effect"]:
        assert page_calls(case, env) == ""
