"""`hugeslab status`, its --watch, and `hugeslab metrics`."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from command import Tenant, hugeslab, plain_environment, status
from harness import MIB, arena_toml, wait_until
from prometheus import samples

SOURCE = Path(__file__).resolve().parents[2]


@pytest.fixture
def tenant(build, spawn):
    return lambda env=None, **options: Tenant(build, spawn, env, **options)


@pytest.fixture
def no_daemon(workdir):
    """A file whose daemon does not run."""
    path = workdir / "f.toml"
    toml = arena_toml("a", size="8M", if_unavailable="thp")
    path.write_text(f'{toml}[daemon]\nsocket = "{workdir}/sock"\n')
    return path


@pytest.mark.parametrize(
    "backing, size", [("thp", 1024), ("thp", 20_000), ("thp", MIB), ("reserved", 1000)]
)
def test_100_mib_held_and_half_freed_on_another_thread(build, tenant, arena, backing, size):
    subject = tenant(arena(backing=backing, size="128MiB")).do(f"hold {100 * MIB // size} {size}")
    held = status(build, subject.pid)
    halved = status(build, subject.do("halve").pid)
    print(f"live: {held['live_bytes'] / MIB:.2f} MiB, then {halved['live_bytes'] / MIB:.2f} MiB")
    assert held["live_bytes"] == pytest.approx(100 * MIB, rel=0.05)
    assert halved["live_bytes"] == pytest.approx(50 * MIB, rel=0.05)
    assert 100 * MIB < halved["peak_bytes"] < 115 * MIB
    assert (held["backing"], held["page_size"], held["grown_bytes"]) == (backing, 2 * MIB, 0)

    parts = ["metadata_bytes", "live_bytes", "cached_bytes", "free_bytes"]
    assert sum(halved[part] for part in parts) == halved["arena_bytes"] == 128 * MIB
    assert sum(node["live_bytes"] for node in halved["nodes"]) == halved["live_bytes"]
    in_classes = sum(each["live_bytes"] for each in halved["classes"])
    assert in_classes + halved["large_bytes"] == halved["live_bytes"]
    assert sum(core["cached_bytes"] for core in halved["cores"]) <= halved["cached_bytes"]
    assert 0 < halved["largest_free_run_bytes"] <= halved["free_bytes"]


def test_a_freed_large_block_counts_as_free(build, tenant, arena):
    subject = tenant(arena(backing="thp", size="512MiB")).do(f"hold 1 {8 * MIB}")
    held = status(build, subject.pid)["largest_free_run_bytes"]
    freed = status(build, subject.do("halve").pid)["largest_free_run_bytes"]
    assert freed - held == pytest.approx(8 * MIB, abs=2 * MIB)


def test_the_table_has_nodes_cores_and_classes(build, tenant):
    text = hugeslab(build.cli, "status", tenant().do("hold 1000 2048").pid).stdout
    assert "arena default: backing thp, 2 MiB pages, rseq front" in text
    assert re.search(r"^NODE .* LARGEST FREE .*\n +\d+ +\d+ MiB", text, re.M)
    assert re.search(r"^CORE .*\n +\d+ ", text, re.M)
    assert re.search(r"^ *2 KiB +1000 +1.95 MiB", text, re.M)
    assert "\x1b" not in text


def test_growth_failures_fallback_and_front_show(build, tenant, arena, no_daemon):
    grown = status(build, tenant(arena("thp", size="8M")).do(f"hold 20 {MIB}").pid)
    assert grown["grown_bytes"] >= 12 * MIB and grown["fallback"] is None

    capped = tenant(arena("thp", size="8M", when_full="fail")).do(f"hold 20 {MIB}")
    assert status(build, capped.pid)["failed_allocations"] == 1

    env = build.environment(no_daemon) | {"GLIBC_TUNABLES": "glibc.pthread.rseq=0"}
    pid = tenant(env).pid
    report = status(build, pid)
    assert (report["backing"], report["chosen_backing"]) == ("thp", "reserved")
    assert report["front"] == "portable"
    assert "fell back: " + report["fallback"] in hugeslab(build.cli, "status", pid).stdout


def test_fork_copies_are_counted(build, tenant, arena):
    subject = tenant(arena("hugetlb", size="8M")).do("fork").do("fork")
    assert status(build, subject.pid)["fork_copies"] == 2


@pytest.mark.parametrize("order", ["vanish", "retire"])
def test_a_process_that_hides_is_still_seen(build, tenant, root, order):
    subject = tenant().do(order).do(f"hold 10 {MIB}")
    assert status(build, subject.pid)["live_bytes"] == pytest.approx(10 * MIB, rel=0.05)


def test_looking_does_not_wake_the_process(build, tenant):
    pid = tenant().pid
    state = Path(f"/proc/{pid}/status")
    wait_until(lambda: "State:\tS" in state.read_text(), "it waits for input")
    before = re.findall(".*ctxt_switches.*", state.read_text())
    status(build, pid)
    assert re.findall(".*ctxt_switches.*", state.read_text()) == before


def test_only_those_who_may_inspect_a_process_see_it(build, tenant, nobody):
    command = build.public(build.cli)
    result = hugeslab(command, "status", tenant().pid, expect=1, **nobody)
    assert "CAP_SYS_PTRACE" in result.stderr and result.stdout == ""


def test_what_is_not_a_process_on_hugeslab(build, spawn):
    other = spawn(["cat"], env=plain_environment())
    assert "not on hugeslab" in hugeslab(build.cli, "status", other.pid, expect=1).stderr
    other.kill()
    other.wait()
    assert "no running process" in hugeslab(build.cli, "status", other.pid, expect=1).stderr
    for words in ["redis"], [0], [2**32 + 1], [other.pid, other.pid]:
        hugeslab(build.cli, "status", *words, expect=2)


def test_without_a_pid_the_daemon_lists_instances_and_clients(build, daemon, tenant):
    running = daemon(arena_toml("a", size="8M", instances=2) + arena_toml("b", size="4M"))
    pid = tenant(running.environment("a")).do(f"hold 2 {MIB}").pid
    report = status(build, "--config", running.config)
    assert report["pid"] == running.process.pid
    a, b = report["arenas"]
    assert (a["arena"], a["arena_bytes"], b["arena"]) == ("a", 8 * MIB, "b")
    clients = {each["state"]: each["client"] for each in a["instances"]}
    assert clients == {
        "ready": None,
        "leased": {"pid": pid, "command": "tenant", "uid": 0, "user": "root"},
    }
    text = hugeslab(build.cli, "status", "--config", running.config).stdout
    assert re.search(rf"^a +8 MiB +\S+ +leased +{pid} +root +tenant +2[.\d]* MiB", text, re.M)

    manual = (SOURCE / "docs/cli.md").read_text()
    text = json.dumps([report, status(build, pid)])
    assert [key for key in re.findall(r'"(\w+)":', text) if f"`{key}`" not in manual] == []


def test_the_client_is_whoever_holds_the_lease_now(build, daemon, tenant):
    running = daemon(arena_toml("a", size="8M", instances=2, children="lease"))
    subject = tenant(running.environment()).do("vanish")
    subject.process.wait()
    running.wait_for("a", "leased", "ready")
    instances = status(build, "--config", running.config)["arenas"][0]["instances"]
    assert [each["client"]["pid"] for each in instances if each["client"]] == [subject.pid]


def test_without_a_daemon_it_says_what_works(build, no_daemon):
    assert "status PID" in hugeslab(build.cli, "status", "-c", no_daemon, expect=1).stderr


class Terminal:
    """A shell in a private tmux."""

    def __init__(self, socket):
        self._tmux = ["tmux", "-f", "/dev/null", "-S", socket]

    def __call__(self, *arguments):
        return hugeslab(*self._tmux, *arguments).stdout

    def wait_for(self, pattern, *flags):
        def search():
            return re.search(pattern, self("capture-pane", "-p", *flags), re.M)

        return wait_until(search, f"the terminal shows {pattern}", timeout=10)

    def type(self, line):
        self("send-keys", line, "Enter")


@pytest.fixture
def terminal(workdir):
    tmux = Terminal(workdir / "tmux")
    tmux("new-session", "-d", "-x", 80, "-y", 24, "env -u NO_COLOR PS1='ready> ' bash --norc")
    tmux.wait_for("^ready>")
    yield tmux
    print(tmux("capture-pane", "-p"))
    tmux("kill-server")


def test_watch_follows_the_heap_in_a_terminal(build, tenant, terminal):
    subject = tenant()
    terminal.type(f"{build.cli} status {subject.pid} --watch -n 0.05; echo status=$?")
    terminal.wait_for(r"^node 0 \[m{0,3}#?\+?\.{60,}\]$")

    subject.do(f"hold 32 {MIB}")
    bar = terminal.wait_for(r"\[(.{71})\]\n +live 32[.\d]* MiB")[1]
    assert bar.count("#") in (35, 36)
    cells = terminal.wait_for(r"^  arena ([.\d#]{32})$")[1]
    assert cells.count("#") in (15, 16)
    terminal.wait_for("\x1b\\[32m#", "-e")

    subject.do(f"hold 64 {MIB}")
    terminal.wait_for(r"^  grown \S*#")
    terminal("resize-window", "-x", 30, "-y", 60)
    terminal.wait_for(r"^node 0 \[.{21}\]$")
    terminal.wait_for("^arena default: backing thp,\n2 MiB pages, rseq front,$")
    lines = terminal.wait_for(r"(?s)\A.*^q quits")[0].count("\n")
    terminal("resize-window", "-x", 30, "-y", lines)
    terminal.wait_for("^map: 2 SuperSlabs a cell")

    subject.process.kill()
    terminal.wait_for(r"has ended\.\nstatus=0", "-J")


def test_watch_cuts_no_figure_at_80_columns(build, tenant, arena, terminal):
    env = arena("thp", name="orders-and-their-history", size="300MiB")
    subject = tenant(env).do("hold 300000 1000").do(f"hold 1 {99 * MIB}").do(f"hold 1 {2**60}")
    subject.do("halve")
    terminal.type(f"{build.cli} status {subject.pid} --watch")
    terminal.wait_for("^q quits")
    shown = terminal("capture-pane", "-p")
    size = r"[\d.]+ (B|[KMG]iB)"
    for name in "live", "cached", "free", "room", "peak", "size", "grown", "on small pages":
        assert re.search(rf"\b{name} {size}(,|$)", shown, re.M), name
    for figure in "when_full = grow", "failed allocations 1,", "fork copies 0", "# full":
        assert figure in shown
    assert len(re.findall(r"(first|last) \w+ [-\d]{10} [:\d]{8} \w+,", shown)) == 4


@pytest.mark.parametrize("key", ["q", "C-c", "C-z"])
def test_watch_leaves_the_terminal_as_it_was(build, tenant, terminal, key):
    def modes():
        return terminal("display", "-p", "#{alternate_on}#{cursor_flag}").strip()

    terminal.type(f"a=$(stty -g); {build.cli} status {tenant().pid} --watch")
    terminal.wait_for("^q quits")
    assert modes() == "10"
    terminal("send-keys", key)
    wait_until(lambda: modes() == "01", "the screen is restored")
    terminal.type('[ "$a" = "$(stty -g)" ] && echo same-$((1 + 1))')
    terminal.wait_for("same-2")


def test_watch_in_a_pipe_prints_a_line_of_json_per_frame(build, tenant, spawn):
    subject = tenant()
    watch = spawn([build.cli, "status", str(subject.pid), "--watch", "--json", "-n", "0.01"])
    assert json.loads(watch.stdout.readline())["live_bytes"] < MIB
    subject.do(f"hold 8 {MIB}")
    wait_until(lambda: json.loads(watch.stdout.readline())["live_bytes"] > 8 * MIB, "it shows")
    subject.process.send_signal(signal.SIGKILL)
    watch.stdout.read()
    assert watch.wait() == 0


def test_metrics_cover_the_daemon_and_every_client(build, daemon, workdir):
    running = daemon(arena_toml("a", size="8M", instances=2))
    # In a namespace of its own, these two are all that there is to find.
    script = f"""
        mkfifo a b never
        {build.cli} run --config {running.config} sh -c 'echo >a; read x <never' &
        {build.cli} run --size 4M sh -c 'echo >b; read x <never' &
        cat a b
        {build.cli} metrics --config {running.config} --output out.prom
    """
    hugeslab("unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script, cwd=workdir)
    output = workdir / "out.prom"
    assert list(workdir.glob("out*")) == [output] and output.stat().st_mode & 0o004
    found = samples(output.read_text())
    sizes = {
        re.search('arena="(.*?)"', series)[1]: value
        for series, value in found.items()
        if series.startswith("hugeslab_arena_bytes")
    }
    assert sizes == {"a": 8 * MIB, "default": 4 * MIB}
    assert found["hugeslab_daemon_up"] == 1
    assert found['hugeslab_daemon_instances{arena="a",state="leased"}'] == 1
    manual = (SOURCE / "docs/cli.md").read_text()
    assert [name for name in found if f"`{name.split('{')[0]}`" not in manual] == []


def test_a_process_name_stays_text(build, tenant, no_daemon):
    name = b'a"b\\c\x1b[2J\xff}'
    pid = tenant().do("name " + os.fsdecode(name)).pid
    assert status(build, pid)["command"] == name.decode(errors="replace")
    assert r'(a"b\\c\x1b[2J\xff})' in hugeslab(build.cli, "status", pid).stdout
    found = samples(hugeslab(build.cli, "metrics", pid, pid, "--config", no_daemon).stdout)
    assert any(r'command="a\"b\\\\c\\x1b[2J\\xff}"' in series for series in found)


def test_a_path_stays_text(build, tenant, no_daemon, workdir):
    odd = workdir / "a\nhugeslab: forged\x1b[2J"
    odd.mkdir()
    for words in (
        ["metrics", tenant().pid, "-c", no_daemon, "-o", odd],
        ["status", "-c", odd / "missing"],
    ):
        said = hugeslab(build.cli, *words, expect=1).stderr
        assert r"a\nhugeslab: forged\x1b[2J" in said and "\x1b" not in said
    said = hugeslab(build.cli, "size", odd / "missing", expect=127).stderr
    assert "\x1b" not in said and "\nhugeslab: forged" not in said


def test_metrics_replace_only_a_regular_file(build, tenant, no_daemon, workdir):
    os.mkfifo(workdir / "pipe")
    hugeslab(build.cli, "metrics", tenant().pid, "-c", no_daemon, "-o", workdir / "pipe", expect=1)
    assert (workdir / "pipe").is_fifo()
