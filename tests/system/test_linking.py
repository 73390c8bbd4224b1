"""Programs outside the checkout, built against an installed copy or a Meson subproject."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import arena_toml
from outside import SOURCE, clean_environment, commit_all, needs_shared_library, run, write

# They never name malloc or hugeslab. The second leaves even the allocating to libc.
ONLY_NEW = """extern "C" int printf(const char*, ...), getchar(), fflush(void*);
int main() { printf("%p\\n", new int); fflush(nullptr); getchar(); }
"""
ONLY_LIBC = """#include <stdio.h>
int main(void) { printf("%p\\n", (void*)fopen("/", "r")); fflush(NULL); getchar(); }
"""
CHOOSES = """#include <hugeslab/hugeslab.h>
#include <stdio.h>
const char hugeslab_default_arena[] = "own";
const char hugeslab_default_config[] = CONFIG;
int main(void) {
  hugeslab_stats stats;
  if (hugeslab_arena_stats(hugeslab_malloc_arena(), &stats, sizeof stats) != 0) return 1;
  puts(stats.name);
}
"""
# Its toml++ takes deeper values than hugeslab's does.
OWN_TOML = """#include <toml++/toml.h>
#include <cstdio>
int main() {
  const toml::table table = toml::parse("a = [[[[[[[[7]]]]]]]]");
  std::printf("%d\\n", table["a"][0][0][0][0][0][0][0][0].value_or(0));
}
"""


@pytest.fixture(scope="module")
def own_toml(tmp_path_factory):
    source = write(tmp_path_factory.mktemp("toml"), {"own.cpp": OWN_TOML})
    run(["c++", "-std=c++17", "-DNDEBUG", "-c", source, "-o", source.with_suffix(".o")])
    return source.with_suffix(".o")


@pytest.mark.parametrize("form", ["shared", "archive", "static"])
@pytest.mark.parametrize(
    "name, text", [("new.cpp", ONLY_NEW), ("libc.c", ONLY_LIBC)], ids=["c++", "c"]
)
def test_pkg_config_replaces_malloc(installed, is_on_hugeslab, tmp_path, form, name, text):
    program = installed.compile(write(tmp_path, {name: text}), form)
    assert is_on_hugeslab(program, installed.env)


@pytest.mark.parametrize("form", ["shared", "archive"])
@pytest.mark.parametrize("extra", ["-fuse-ld=gold", "-Wl,-u,hugeslab_anchor,-u,malloc_trim"])
def test_another_linker_and_the_flags_of_0_1(installed, is_on_hugeslab, tmp_path, form, extra):
    program = installed.compile(write(tmp_path, {"libc.c": ONLY_LIBC}), form, extra)
    assert is_on_hugeslab(program, installed.env)


def assert_refuses_junk(program):
    done = subprocess.run([program], env={"HUGESLAB_SIZE": "junk"}, capture_output=True, input=b"")
    assert done.returncode == os.EX_CONFIG and b"junk" in done.stderr


def test_a_static_program_says_why_it_does_not_start(installed, tmp_path):
    assert_refuses_junk(installed.compile(write(tmp_path, {"libc.c": ONLY_LIBC}), "static"))


def test_the_same_program_unlinked_is_not_on_hugeslab(is_on_hugeslab, tmp_path):
    run(["c++", write(tmp_path, {"new.cpp": ONLY_NEW}), "-o", tmp_path / "new"])
    assert not is_on_hugeslab(tmp_path / "new", clean_environment())


@pytest.mark.parametrize("form", ["shared", "static"])
def test_the_api_from_an_installed_copy(installed, tmp_path, form):
    source = Path(shutil.copy(SOURCE / "examples/minimal.c", tmp_path))
    program = installed.compile(source, form, "-std=c11", "-pedantic-errors")
    env = installed.env | {"HUGESLAB_CONFIG": str(SOURCE / "examples/hugeslab.toml")}
    assert "packets: 65536 bytes live" in run([program], env=env)


def test_the_cpp_header_under_strict_flags(installed, tmp_path):
    source = write(tmp_path, {"all.cpp": "#include <hugeslab/hugeslab.hpp>\n"})
    strict = "-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wold-style-cast -Werror".split()
    strict += ["-std=c++17", "-fno-exceptions", "-fno-rtti"]
    run(["c++", "-fsyntax-only", *strict, source, installed.flags("shared")[0]])


@pytest.mark.parametrize("form", ["shared", "archive"])
def test_a_program_names_its_own_arena(installed, workdir, nobody, form):
    config = workdir / "hugeslab.toml"
    config.write_text("".join(arena_toml(n, size="4MiB", backing="thp") for n in ("own", "other")))
    shutil.copy(installed.libdir / "libhugeslab.so.0", workdir)
    options = [f'-DCONFIG="{config}"', "-fvisibility=hidden", f"-Wl,-rpath,{workdir}"]
    program = installed.compile(write(workdir, {"chooses.c": CHOOSES}), form, *options)
    overriding = {"HUGESLAB_ARENA": "other"}
    assert run([program], env={}, **nobody) == "own\n"
    assert run([program], env=overriding, **nobody) == "other\n"

    capable = subprocess.run(["/sbin/setcap", "cap_ipc_lock+ep", program]).returncode == 0
    if not capable or os.statvfs(workdir).f_flag & os.ST_NOSUID:
        pytest.skip("needs a temporary folder that honours file capabilities")
    assert run([program], env=overriding | {"HUGESLAB_CONFIG": "/missing"}, **nobody) == "own\n"


def test_the_archive_defines_only_our_names(installed):
    listing = run(
        ["nm", "-P", "--extern-only", "--defined-only", installed.libdir / "libhugeslab.a"]
    )
    names = set(re.findall(r"^(\S+) [A-Za-z] ", listing, re.M))
    exports = run(["nm", "-D", "--defined-only", installed.libdir / "libhugeslab.so"])
    rest = "\n".join(names - {"pthread_atfork"} - set(re.findall(r" \w ([^@\s]+)", exports)))
    ours = r"([a-zA-Z ]+ for )?([\w:]+[*&]* )*hugeslab(::|_)"
    foreign = [n for n in run(["c++filt", "-p"], input=rest).splitlines() if not re.match(ours, n)]
    assert "malloc" in names and foreign == []


@pytest.mark.parametrize("first", ["application", "archive"])
def test_an_application_keeps_its_own_toml_parser(installed, own_toml, tmp_path, first):
    """Of two copies of an inline function, the linker keeps the first."""
    inputs = [own_toml, *installed.flags("archive")]
    run(["c++", *(inputs if first == "application" else inputs[1:] + inputs), "-o", tmp_path / "a"])
    env = installed.env | {"HUGESLAB_CONFIG": str(SOURCE / "examples/hugeslab.toml")}
    assert run([tmp_path / "a"], env=env | {"HUGESLAB_ARENA": "packets"}) == "7\n"


def test_cmake_through_pkg_config(installed, is_on_hugeslab, tmp_path):
    lists = """cmake_minimum_required(VERSION 3.13)
        project(user CXX)
        find_package(PkgConfig REQUIRED)
        pkg_check_modules(hugeslab REQUIRED IMPORTED_TARGET hugeslab)
        add_link_options(-Wl,--as-needed)

        add_executable(shared new.cpp)
        target_link_libraries(shared PRIVATE PkgConfig::hugeslab)

        add_executable(archive new.cpp)
        list(TRANSFORM hugeslab_STATIC_LDFLAGS REPLACE "^-lhugeslab$" "-l:libhugeslab.a")
        target_include_directories(archive PRIVATE ${hugeslab_INCLUDE_DIRS})
        target_link_libraries(archive PRIVATE ${hugeslab_STATIC_LDFLAGS})
    """
    write(tmp_path, {"CMakeLists.txt": lists, "new.cpp": ONLY_NEW})
    run(["cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "build"], env=installed.env)
    run(["ninja", "-C", tmp_path / "build"])
    for form in ("shared", "archive"):
        assert needs_shared_library(tmp_path / "build" / form) == (form == "shared")
        assert is_on_hugeslab(tmp_path / "build" / form, installed.env)


def test_cmake_package(installed, is_on_hugeslab, tmp_path):
    """In a project of C alone, which also gets hugeslab through a library of its own."""
    lists = """cmake_minimum_required(VERSION 3.13)
        project(user C)
        find_package(hugeslab 0.1 REQUIRED)
        find_package(hugeslab ${hugeslab_VERSION} EXACT REQUIRED)
        add_link_options(-Wl,--as-needed,--gc-sections)

        add_executable(shared libc.c)
        target_link_libraries(shared PRIVATE hugeslab::hugeslab)
        add_executable(archive libc.c)
        target_link_libraries(archive PRIVATE hugeslab::static)
        add_executable(static libc.c)
        target_link_libraries(static PRIVATE hugeslab::static -static)

        add_library(inner STATIC libc.c)
        target_link_libraries(inner PRIVATE hugeslab::hugeslab)
        add_executable(indirect libc.c)
        target_link_libraries(indirect PRIVATE inner)

        add_executable(minimal minimal.c)
        target_link_libraries(minimal PRIVATE hugeslab::hugeslab inner)

        foreach(wanted 99 0.1...<0.2 0.1...0.1.9)
          find_package(hugeslab ${wanted} QUIET)
          if(hugeslab_FOUND)
            message(FATAL_ERROR "accepted as ${wanted}")
          endif()
        endforeach()
    """
    write(tmp_path, {"CMakeLists.txt": lists, "libc.c": ONLY_LIBC})
    shutil.copy(SOURCE / "examples/minimal.c", tmp_path)
    env = clean_environment(CMAKE_PREFIX_PATH=str(installed.prefix))
    run(["cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "build"], env=env)
    run(["ninja", "-C", tmp_path / "build"])
    for form in ("shared", "archive", "static", "indirect"):
        assert needs_shared_library(tmp_path / "build" / form) == (form in ("shared", "indirect"))
        assert is_on_hugeslab(tmp_path / "build" / form, env)
    assert_refuses_junk(tmp_path / "build/static")
    env["HUGESLAB_CONFIG"] = str(SOURCE / "examples/hugeslab.toml")
    assert "packets: 65536 bytes live" in run([tmp_path / "build/minimal"], env=env)


# Only libc allocates. Two packages ask for hugeslab, so Go links it twice.
GO_USER = {
    "go.mod": "module user\n\ngo 1.19\n",
    "main.go": """package main
// #cgo LDFLAGS: -Wl,--as-needed
// #cgo pkg-config: hugeslab
// #include <stdio.h>
// static void show(void) { printf("%p\\n", (void*)fopen("/", "r")); fflush(NULL); getchar(); }
import "C"
import _ "user/other"
func main() { C.show() }
""",
    "other/other.go": """package other
// #cgo pkg-config: hugeslab
// #cgo LDFLAGS: -lm
// #include <hugeslab/hugeslab.h>
import "C"
const WhySize = C.HUGESLAB_WHY_SIZE
""",
}


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_cgo(installed, is_on_hugeslab, tmp_path, static):
    """With Debian's Go, whose standard library comes compiled."""
    query = "config: --static" if static else "config:"
    write(tmp_path, {name: text.replace("config:", query) for name, text in GO_USER.items()})
    env = installed.env | {"GOCACHE": str(tmp_path / "cache"), "GOROOT": ""}
    env["CGO_LDFLAGS_ALLOW"] = "-Wl,-z,now|-Wl,--eh-frame-hdr" * static
    flags = ["-ldflags", "-extldflags -static"] * static
    run(["/usr/bin/go", "build", "-buildvcs=false", *flags], cwd=tmp_path, env=env)
    assert needs_shared_library(tmp_path / "user") != static
    assert is_on_hugeslab(tmp_path / "user", installed.env)


MESON_USER = """project('user', 'c', 'cpp', default_options: ['cpp_std=c++17', 'debug=false'])
executable('shared', 'new.cpp', dependencies: dependency('hugeslab'))
executable('archive', 'new.cpp', dependencies: dependency('hugeslab', static: true))
executable('minimal', 'minimal.c', dependencies: dependency('hugeslab', static: true))
"""


def build_meson_user(folder, env, is_on_hugeslab, *options):
    write(folder, {"meson.build": MESON_USER, "new.cpp": ONLY_NEW})
    shutil.copy(SOURCE / "examples/minimal.c", folder)
    run(["meson", "setup", "build", *options], cwd=folder, env=env)
    run(["ninja", "-C", folder / "build"], env=env)
    for form in ("shared", "archive"):
        assert needs_shared_library(folder / "build" / form) == (form == "shared")
        assert is_on_hugeslab(folder / "build" / form, env)
    env = env | {"HUGESLAB_CONFIG": str(SOURCE / "examples/hugeslab.toml")}
    assert "packets: 65536 bytes live" in run([folder / "build/minimal"], env=env)


def test_meson_finds_an_installed_copy(installed, is_on_hugeslab, tmp_path):
    build_meson_user(tmp_path, installed.env, is_on_hugeslab)


def test_meson_wrap(is_on_hugeslab, tmp_path):
    """The repository has only what the library is made of, so nothing else can be needed."""
    origin, user = tmp_path / "origin", tmp_path / "user"
    shutil.copytree(SOURCE / "src", origin / "src", ignore=shutil.ignore_patterns("daemon", "cli"))
    shutil.copytree(SOURCE / "include", origin / "include")
    for name in ("meson.build", "meson_options.txt"):
        shutil.copy(SOURCE / name, origin)
    commit_all(origin)

    user.mkdir()
    wrap = f"[wrap-git]\nurl = file://{origin}\nrevision = main\n"
    write(user, {"subprojects/hugeslab.wrap": wrap + "[provide]\ndependency_names = hugeslab\n"})
    build_meson_user(user, clean_environment(), is_on_hugeslab, "--force-fallback-for=hugeslab")
    found = json.loads((user / "build/meson-info/intro-dependencies.json").read_text())
    assert {each["name"] for each in found} <= {"fmt", "tomlplusplus", "threads"}
