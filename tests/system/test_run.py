"""`hugeslab run`, the help and the completion."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from command import copy_products, hugeslab, plain_environment, status
from harness import MIB, arena_toml

SOURCE = Path(__file__).resolve().parents[2]
COMMANDS = ["compare", "run", "check", "doctor", "status", "metrics", "size", "profile"]


def variables(result):
    return dict(line.split("=", 1) for line in result.stdout.split("\0") if line)


def start(spawn, command, *options, **popen):
    process = spawn([command, "run", *options, "--", "cat"], **{"env": plain_environment()} | popen)
    print("up", file=process.stdin, flush=True)
    assert process.stdout.readline() == "up\n"
    return process


def compile_c(path, source, *flags):
    subprocess.run(["cc", "-xc", "-", "-o", path, *flags], input=source, text=True, check=True)
    return path


def test_it_becomes_the_program_on_the_embedded_default(build, spawn):
    report = status(build, start(spawn, build.cli).pid)
    assert (report["command"], report["backing"]) == ("cat", "thp")
    assert report["arena_bytes"] == 64 * MIB


def test_size_applies_to_the_default_and_to_a_thp_arena(build, spawn, workdir):
    (workdir / "f.toml").write_text(arena_toml("a", size="8M", backing="thp"))
    for options, name in ([], "default"), (["--config", workdir / "f.toml"], "a"):
        report = status(build, start(spawn, build.cli, "--size", "20 mb", *options).pid)
        assert (report["arena"], report["arena_bytes"]) == (name, 20 * MIB)


def test_a_relative_file_survives_a_change_of_directory(build, workdir):
    toml = arena_toml("a", size="8M", backing="thp") + arena_toml("b", size="4M", backing="thp")
    (workdir / "f.toml").write_text(toml)
    script = f"cd / && exec {build.cli} run -- sh -c '{build.cli} status --json $$; true'"
    result = hugeslab(build.cli, "run", "-c", "f.toml", "-a", "b", "sh", "-c", script, cwd=workdir)
    report = json.loads(result.stdout)
    assert (report["arena"], report["arena_bytes"]) == ("b", 4 * MIB)


def test_a_holder_can_run_another_holder(build):
    script = f"{build.cli} run -- sh -c '{build.cli} status --json $$; true'; true"
    assert json.loads(hugeslab(build.cli, "run", "sh", "-c", script).stdout)["role"] == "holder"


@pytest.mark.parametrize("dashes", [[], ["--"]])
def test_arguments_and_exit_status_pass_untouched(build, dashes):
    words = ["[a,b]", "", "--help", "--", "%%", "++", "-c", "check", "a b"]
    program = ["sh", "-c", 'printf "%s\\n" "$@"; exit 7', "sh", *words]
    result = hugeslab(build.cli, "run", "-s", "4M", *dashes, *program, expect=7)
    assert result.stdout.splitlines() == words


def test_other_preloads_are_kept(build):
    env = plain_environment(LD_PRELOAD=f"libm.so.6 {build.library}")
    result = hugeslab(build.cli, "run", "env", "-0", env=env)
    assert variables(result)["LD_PRELOAD"] == f"{build.library}:libm.so.6"
    assert result.stderr == ""


def test_another_preloaded_allocator_is_overtaken_and_named(build, spawn):
    env = plain_environment(LD_PRELOAD="libjemalloc.so.2")
    process = start(spawn, build.cli, env=env, stderr=subprocess.PIPE)
    assert status(build, process.pid)["live_bytes"] > 0
    assert re.search("another allocator.*libjemalloc", process.stderr.readline())


def test_checked_picks_the_checked_library(build):
    result = hugeslab(build.cli, "run", "--checked", "env", "-0")
    assert variables(result)["LD_PRELOAD"] == str(build.checked)


def test_an_installed_prefix_can_be_moved(build, spawn, workdir):
    plan = json.loads((build.root / "meson-info/intro-installed.json").read_text())
    command = workdir / "moved here" / plan[str(build.cli)].lstrip("/")
    library = workdir / "moved here" / plan[str(build.library.resolve())].lstrip("/")
    for folder in command.parent, library.parent:
        folder.mkdir(parents=True)
    shutil.copy(build.cli, command)
    assert "libhugeslab.so" in hugeslab(command, "run", "true", expect=125).stderr

    shutil.copy(build.library, library)
    (library.parent / "libhugeslab.so").symlink_to(library.name)
    pid = start(spawn, command).pid
    assert str(library) in Path(f"/proc/{pid}/maps").read_text()


def test_a_wrong_choice_runs_nothing(build, workdir):
    config = workdir / "f.toml"
    config.write_text(arena_toml("a", size="8M") + arena_toml("b", size="8M"))
    for options, cause in [
        ([], "one of: a, b"),
        (["--arena", "c"], 'no arena "c"'),
        (["--arena", "a", "--size", "1G"], "--size can't change it"),
    ]:
        result = hugeslab(build.cli, "run", "-c", config, *options, "echo", "ran", expect=125)
        assert cause in result.stderr and result.stdout == ""


def test_exit_statuses_tell_its_own_failures_apart(build, workdir):
    (workdir / "text").touch()
    assert "No such file" in hugeslab(build.cli, "run", "no-such-program", expect=127).stderr
    assert "denied" in hugeslab(build.cli, "run", workdir / "text", expect=126).stderr
    assert "not a size" in hugeslab(build.cli, "run", "--size", "x", "true", expect=2).stderr
    for option in "--config", "--arena", "--size":
        hugeslab(build.cli, "run", option, "", "true", expect=2)
    for words in [], ["run"], ["run", "--"], ["run", "--sise", "1G", "true"], ["frobnicate"]:
        assert hugeslab(build.cli, *words, expect=2).stderr


def test_programs_that_would_ignore_the_preload_are_refused(build, workdir):
    main = "int main(void) { return 0; }"
    static = compile_c(workdir / "static", main, "-static")
    script = workdir / "script"
    script.write_text(f"#! {static} -x\n")
    foreign = Path(shutil.copy("/bin/true", workdir / "foreign"))
    with foreign.open("r+b") as file:
        file.seek(18)
        file.write(b"\x16\0")  # e_machine: s390
    own = "void* malloc(unsigned long size) { return 0; }" + main
    for program, cause in [
        (static, "statically linked"),
        (compile_c(workdir / "pie", main, "-static-pie"), "statically linked"),
        (script, "interpreter, is statically linked"),
        (foreign, "another architecture"),
        (compile_c(workdir / "own", own), "malloc of its own"),
    ]:
        assert cause in hugeslab(build.cli, "run", program, expect=125).stderr


def test_a_program_with_the_allocator_linked_in_gets_no_second_copy(build, workdir):
    source = """#include <stdlib.h>
        int main(void) { return !malloc(1) || getenv("LD_PRELOAD") || !getenv("HUGESLAB_SIZE"); }"""
    flags = ["-xnone", build.library.with_suffix(".a"), "-lstdc++", "-lm"]
    hugeslab(build.cli, "run", "--size", "4M", compile_c(workdir / "linked", source, *flags))


def test_privileged_programs_are_refused_only_where_they_gain(build, workdir, nobody):
    command = copy_products(build, workdir)
    for grant, cause in [
        (["chmod", "u+s"], "is setuid"),
        (["chmod", "g+s"], "is setgid"),
        (["setcap", "cap_net_bind_service=ep"], "has file capabilities"),
    ]:
        program = shutil.copy("/bin/true", workdir / cause.split()[-1])
        subprocess.run([*grant, program], check=True)
        assert cause in hugeslab(command, "run", program, expect=125, **nobody).stderr
        hugeslab(command, "run", program)


def complete(build, line):
    script = f"""
        source /usr/share/bash-completion/bash_completion
        source {SOURCE}/src/cli/completion.bash
        COMP_LINE=$1 COMP_POINT=${{#1}}
        read -ra COMP_WORDS <<<"$1"
        [[ $1 == *' ' ]] && COMP_WORDS+=('')
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _hugeslab; printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    return hugeslab("bash", "-c", script, "bash", f"{build.cli} {line}").stdout.split()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_completion_and_manuals_know_every_option(build, command):
    text = hugeslab(build.cli, command, "--help").stdout
    usage, examples = text.split("Examples:")
    assert f"hugeslab {command}" in examples
    options = set(re.findall(r"--[a-z]+", usage))
    assert set(complete(build, f"{command} --")) - {"--"} == options
    for manual in "man/hugeslab.1.scd", "docs/cli.md":
        assert options <= set(re.findall(r"--[a-z]+", (SOURCE / manual).read_text()))


def test_completion_offers_commands_arenas_and_programs(build):
    assert complete(build, "")[: len(COMMANDS)] == COMMANDS
    assert complete(build, f"run --config {SOURCE}/config/prefork.toml --arena ") == ["web"]
    assert "sha256sum" in complete(build, "run --size 1G -- sha256s")
    assert "sha256sum" in complete(build, "size sha256s")
