"""`hugeslab compare`. The programs pretend to differ, so that no test depends on real speed."""

import json
import os
import pty
import shlex
import signal
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from command import copy_products, hugeslab, plain_environment
from harness import MIB, arena_toml, wait_until

QUICK = ["--size", "4M", "--against", "as-is"]


def sh(script):
    return ["--", "sh", "-c", script]


def either(on_hugeslab, otherwise):
    return f"case $LD_PRELOAD in *libhugeslab*) {on_hugeslab} ;; *) {otherwise} ;; esac"


def compare(build, *arguments, **options):
    return json.loads(hugeslab(build.cli, "compare", "--json", *arguments, **options).stdout)


def by_name(results):
    return {each["name"]: each for each in results["contenders"]}


def still_running(workdir):
    """What has its working directory there, as all that a test's programs start have."""

    def is_there(link):
        try:
            return link.readlink() == workdir
        except OSError:
            return False

    return [link.parent.name for link in Path("/proc").glob("[0-9]*/cwd") if is_there(link)]


def compile_c(workdir, name, source, *flags):
    command = ["cc", "-xc", "-", "-o", workdir / name, "-fno-builtin", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return workdir / name


def redis(*flags):
    return ["--", "redis-server", "--port", "0", "--unixsocket", "s", "--save", "", *flags]


def test_an_ordinary_user_meets_every_installed_allocator(build, workdir, nobody):
    command = copy_products(build, workdir)
    result = hugeslab(command, "compare", "--json", "--rounds", 2, "sleep", 0.1, **nobody)
    contenders = by_name(json.loads(result.stdout))
    assert list(contenders) == ["hugeslab", "as-is", "jemalloc", "mimalloc", "tcmalloc"]
    for name, each in contenders.items():
        assert {"as-is": "libc.so"}.get(name, f"lib{name}") in each["malloc"]
        assert each["seconds"] > 0.1 and each["cpu_seconds"] > 0 and each["startup_seconds"] > 0
        assert each["page_faults"] > 0 and len(each["runs"]) == 2
        assert ("verdict" in each) == (name != "hugeslab")
    assert contenders["hugeslab"]["peak_bytes"] > 64 * MIB > contenders["as-is"]["peak_bytes"]
    assert "round 2 of 2" in result.stderr


def test_it_says_when_hugeslab_loses(build):
    program = sh(either("sleep 0.2", ":"))
    text = hugeslab(build.cli, "compare", *QUICK, "--rounds", 8, *program).stdout
    assert "On time, after 8 rounds, hugeslab is behind as-is." in text


def test_metrics_have_a_direction_a_unit_and_a_verdict(build):
    ours = r"echo 'p99 9s'; printf 'p99 7s\rp99 900us\nrate: 1,000\nerrors 0\n'"
    theirs = r"printf 'p99 1.8ms\nrate: 2,000\nerrors 0\n' >&2"
    metrics = [r"less=p99:p99 (\S+)", r"more=rate:rate: ([0-9,]+)", r"errors (\d+)"]
    flags = [word for metric in metrics for word in ("--metric", metric)]
    results = compare(build, *QUICK, "--rounds", 3, *flags, *sh(either(ours, theirs)))
    hugeslabs, rival = results["contenders"]
    assert hugeslabs["metrics"] == {"p99": pytest.approx(900e-6), "rate": 1000, metrics[2]: 0}
    found = [(each["verdict"], each["change"]) for each in rival["differences"]["metrics"].values()]
    half = pytest.approx(-0.5)
    assert found == [("ahead", half), ("behind", half), ("inconclusive", 0)]


@pytest.mark.parametrize(
    "program, complaint",
    [
        ("echo nothing", "no line of the output matches"),
        ("echo p99 ...", "which is no number"),
        (either("echo p99 900us", "echo p99 1.1ms"), "Take the unit into the group"),
    ],
)
def test_a_figure_that_would_be_wrong_is_an_error(build, program, complaint):
    words = ["compare", *QUICK, "--metric", "p99 ([0-9.]+)", *sh(program)]
    assert complaint in hugeslab(build.cli, *words, expect=1).stderr


def test_turns_are_random_and_recorded(build, workdir):
    program = either("echo hugeslab", "echo as-is") + " >>order"
    results = compare(build, *QUICK, "--rounds", 24, *sh(program), cwd=workdir)
    order = (workdir / "order").read_text().split()
    assert set(order[::2]) == {"hugeslab", "as-is"}
    for each in results["contenders"]:
        names = [order[2 * i + run["turn"]] for i, run in enumerate(each["runs"])]
        assert names == [each["name"]] * 24


def test_an_open_question_names_the_rounds_that_would_settle_it(build, workdir):
    (workdir / "figures").write_text("10\n13\n11\n8\n")
    program = either("echo n $(head -1 figures); sed -i 1d figures", "echo n 10")
    words = [*QUICK, "--rounds", 4, "--metric", r"less=n:n (\d+)", *sh(program)]
    rival = compare(build, *words, cwd=workdir)["contenders"][1]
    difference = rival["differences"]["metrics"]["n"]
    assert difference["verdict"] == "inconclusive" and difference["rounds_needed"] > 4
    assert difference["low"] < 0 < difference["high"]


def test_a_copy_of_hugeslab_gets_the_same_arena(build, workdir):
    copy = workdir / "with space" / "other.so"
    copy.parent.mkdir()
    copy.write_bytes(build.library.read_bytes())
    rivals = ["--against", copy, "--against", "hugeslab"]
    contenders = by_name(compare(build, "--size", "128M", *rivals, "--rounds", 1, "sleep", 0.2))
    assert list(contenders) == ["hugeslab", "other.so", "hugeslab#2"]
    assert contenders["other.so"]["malloc"] == str(copy)
    assert all(128 * MIB < each["peak_bytes"] < 140 * MIB for each in contenders.values())


def test_every_run_reads_the_same_input(build, workdir):
    (workdir / "input").write_text("n 7\n")
    with (workdir / "input").open() as text:
        results = compare(build, *QUICK, "--rounds", 2, "--metric", "n (.)", "cat", stdin=text)
    assert [each["metrics"] for each in results["contenders"]] == [{"n (.)": 7}] * 2


def test_peak_memory_adds_up_workers_and_counts_what_they_share_once(build, workdir):
    source = """
        #include <stdlib.h>
        #include <string.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main() {
          memset(malloc(64 << 20), 1, 64 << 20);
          fork(), fork();
          memset(malloc(16 << 20), 1, 16 << 20);
          usleep(700000);
          while (wait(0) > 0) {}
        }
    """
    results = compare(build, *QUICK, "--rounds", 1, compile_c(workdir, "workers", source))
    assert 128 * MIB < by_name(results)["as-is"]["peak_bytes"] < 140 * MIB
    assert any("outgrew" in note or "was a child" in note for note in results["notes"])


@pytest.mark.parametrize("backing", ["hugetlb", "reserved"])
def test_pool_pages_count_and_go_back_however_short_the_run(build, arena, backing):
    config = arena(backing=backing, size="64MiB")["HUGESLAB_CONFIG"]
    results = compare(build, "--config", config, "--against", "glibc", "--rounds", 3, "true")
    ours, theirs = results["contenders"]
    assert all(64 * MIB < run["peak_bytes"] < 80 * MIB for run in ours["runs"])
    assert theirs["peak_bytes"] < 16 * MIB


def test_a_missing_daemon_is_named(build, workdir):
    config = workdir / "hugeslab.toml"
    config.write_text(arena_toml("a", size="8MiB") + f'[daemon]\nsocket = "{workdir}/none"\n')
    result = hugeslab(build.cli, "compare", "--config", config, "true", expect=1)
    assert "status 78" in result.stderr and f"{workdir}/none" in result.stderr


@pytest.mark.parametrize(
    "ready, flags", [([], []), (["--ready", "redis-cli -s s ping"], ["--daemonize", "yes"])]
)
def test_a_server_is_started_awaited_loaded_and_stopped(build, workdir, ready, flags):
    load = 'echo "[$LD_PRELOAD$HUGESLAB_SIZE]" >>loads; redis-benchmark -s s -t lpush -n 2000'
    words = ["--against", "as-is", "--against", "glibc", "--rounds", 2, "--load", load, *ready]
    words += ["--metric", "more=rate:([0-9.]+) requests per second", *redis(*flags)]
    outer = plain_environment(LD_PRELOAD=build.library, HUGESLAB_SIZE="32M")
    contenders = by_name(compare(build, *words, cwd=workdir, env=outer))
    assert (workdir / "loads").read_text() == "[]\n" * 6
    for name, library in {"hugeslab": "hugeslab", "as-is": "jemalloc", "glibc": "c.so"}.items():
        assert f"/lib{library}" in contenders[name]["malloc"]
        assert contenders[name]["metrics"]["rate"] > 0 and contenders[name]["startup_seconds"] > 0
    assert not still_running(workdir)


def test_start_up_is_kept_apart_from_the_load(build, workdir):
    words = [*QUICK, "--rounds", 1, "--load", "rm up; sleep 0.1", "--ready", "test -e up"]
    results = compare(build, *words, *sh("sleep 0.3; touch up; exec sleep 60"), cwd=workdir)
    for each in results["contenders"]:
        assert each["startup_seconds"] > 0.3 and each["seconds"] > 0.1


BUSY = "int main() { while (clock() < 200000) free(malloc(1)); }"


@pytest.mark.parametrize(
    "wrapper, flags, cause",
    [
        ("./busy; :", ["-static"], "is static or has its own"),
        ("exec env -i ./busy", [], "libc.so.6"),
        ("LD_PRELOAD=libmimalloc.so.2:$LD_PRELOAD exec ./busy", [], "libmimalloc"),
    ],
)
def test_a_contender_that_did_not_serve_malloc_is_caught(build, workdir, wrapper, flags, cause):
    compile_c(workdir, "busy", BUSY, "-include", "stdlib.h", "-include", "time.h", *flags)
    result = hugeslab(build.cli, "compare", *QUICK, *sh(wrapper), cwd=workdir, expect=1)
    assert "did not serve malloc" in result.stderr and cause in result.stderr
    assert "No round was completed" in result.stdout


@pytest.mark.parametrize(
    "words, status, complaint",
    [
        (["--against", "nomalloc", "true"], 125, 'no "nomalloc" is installed'),
        (["--against", "libz.so.1", "true"], 125, "has no malloc"),
        (["--against", "/etc/passwd", "true"], 125, "can't preload"),
        (["--against", "/no/such.so", "true"], 125, "No such file"),
        (["--report", "/no/such.html", "true"], 125, "can't write"),
        (["/sbin/ldconfig", "--version"], 125, "statically linked"),
        (["no-such-program"], 127, "can't run"),
        (["--rounds", "0", "true"], 2, "from 1 to"),
        (["--ready", "true", "true"], 2, "--load"),
        (["--metric", "(", "true"], 2, "no regular expression"),
        (["--metric", "p99", "true"], 2, "has no group"),
        (["--metric", "(a)", "--metric", "more:(a)", "true"], 2, "two are called"),
        (["--load", "false", "--ready", "true", "sleep", "60"], 1, "the load exited with status 1"),
        (["--load", "true", "--ready", "no-such-probe", "sleep", "60"], 1, "not found"),
        (["--load", "true", "true"], 1, "ended before it was ready"),
        (["--load", "true", "--timeout", "0.2", "sleep", "60"], 1, "listens on no socket"),
    ],
)
def test_mistakes_are_named(build, words, status, complaint):
    assert complaint in hugeslab(build.cli, "compare", *words, expect=status).stderr


def from_fifth_run(action):
    """Two rounds go well. The orphan has a session of its own."""
    return f"echo >>runs; (setsid sleep 60 &); if [ $(wc -l <runs) -ge 5 ]; then {action}; fi"


@pytest.mark.parametrize(
    "flags, program, cause",
    [
        ([], from_fifth_run("echo last words; kill -SEGV $$"), "died of SIGSEGV.\n  | last words"),
        (["--timeout", "1"], from_fifth_run("trap '' TERM; sleep 60"), "has not ended after 1 s"),
        (
            ["--ready", "rm up", "--load", "[ $(wc -l <runs) -lt 5 ] || sleep 60"],
            from_fifth_run("(sh -c 'touch up; sleep 0.2; kill -ABRT $$' &); exit") + "; touch up",
            "the server died of SIGABRT",
        ),
    ],
    ids=["crash", "hang", "crash of a daemon"],
)
def test_a_failure_keeps_the_rounds_and_leaves_nothing(build, workdir, flags, program, cause):
    words = ["compare", "--json", "--report", "r.html", *QUICK, *flags, *sh(program)]
    result = hugeslab(build.cli, *words, cwd=workdir, expect=1)
    results = json.loads(result.stdout)
    assert cause in result.stderr and "round 3" in results["stopped"]
    assert results["rounds"] == 2 and results["contenders"][1]["seconds"] > 0
    assert "after 2 rounds" in (workdir / "r.html").read_text()
    assert not still_running(workdir)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_no_process_and_no_page(build, workdir, spawn, arena, pool, number):
    config = arena(backing="hugetlb", size="16MiB")["HUGESLAB_CONFIG"]
    free = pool.free
    words = ["--config", config, "--against", "hugeslab", "--json", "--ready", "true"]
    words += ["--load", from_fifth_run("touch stuck; sleep 60"), "sleep", "60"]
    process = spawn([build.cli, "compare", *words], cwd=workdir, start_new_session=True)
    wait_until(lambda: (workdir / "stuck").exists() and pool.free < free, "the load hangs")
    os.killpg(process.pid, number)
    output = process.communicate()[0]
    if number == signal.SIGKILL:
        wait_until(lambda: not still_running(workdir) and pool.free == free, "all has ended")
    else:
        assert process.returncode == 128 + number and json.loads(output)["rounds"] == 2
        assert not still_running(workdir) and pool.free == free


def test_a_terminal_gets_a_progress_bar(build):
    screen, terminal = pty.openpty()
    command = [build.cli, "compare", *QUICK, "--rounds", "2", "true"]
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"\r[############............] round 2 of 2" in shown.read(4096)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_has_every_run_and_keeps_text_as_text(build, workdir):
    markup = '<script src="x">&amp;'
    words = [*QUICK, "--rounds", 3, "--report", "r.html", "--metric", f"less={markup}:n (.)"]
    hugeslab(build.cli, "compare", *words, *sh("echo n 1"), markup, cwd=workdir)
    page = Page((workdir / "r.html").read_text())
    assert "script" not in page.tags and not page.attributes & {"src", "href"}
    assert page.text.count(markup) == 2 and shlex.quote("echo n 1") in page.text
    measures, runs = 6, 6
    assert page.tags.count("circle") == measures * (runs + 1) + runs
