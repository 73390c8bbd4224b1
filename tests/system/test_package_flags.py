"""The flags that distributions build their packages with leave the libraries as they are."""

import re

import pytest
from outside import SOURCE, clean_environment, run

LIBRARIES = ["libhugeslab.so.0", "libhugeslab-checked.so.0"]


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    """commands(TARGET...) lists all that builds them under Ubuntu's flags, which cover Fedora's."""
    folder = tmp_path_factory.mktemp("package")
    lto = "-flto=auto -ffat-lto-objects"
    env = clean_environment(
        CXXFLAGS=f"{lto} -fcf-protection", LDFLAGS=f"-Wl,-Bsymbolic-functions {lto}"
    )
    run(["meson", "setup", folder, SOURCE, "-Dtests=false", "-Dbench=false"], env=env)
    return lambda *targets: run(["ninja", "-C", folder, "-t", "commands", *targets]).splitlines()


def test_every_object_of_a_library_is_machine_code(commands):
    targets = [f"src/api/{name}" for name in [*LIBRARIES, "libhugeslab.a"]]
    compiles = [
        each for each in commands(*targets, "include/libhugeslab-anchor.a") if " -c " in each
    ]
    assert len(compiles) > 50
    for command in compiles:
        assert re.findall(r"-f(?:no-)?lto\b", command)[-2:] == ["-flto", "-fno-lto"], command


def test_every_object_keeps_its_marks_for_ibt_and_shadow_stacks(commands):
    """The linker drops a mark that any one of them lacks."""
    compiles = [each for each in commands(*(f"src/api/{x}" for x in LIBRARIES)) if " -c " in each]
    assert {tuple(re.findall(r"-fcf-protection\S*", each)) for each in compiles} == {
        ("-fcf-protection",)
    }


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_programs_replacements_still_reach_into_the_library(commands, library):
    link = commands(f"src/api/{library}")[-1]
    assert re.findall(r"-B[a-z-]*symbolic", link) == ["-Bsymbolic", "-Bno-symbolic"]
