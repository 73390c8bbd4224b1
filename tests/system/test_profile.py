"""The heap profiler, as pprof, jeprof and an operator see it.

An estimate from n samples has a standard deviation of at most 1 / sqrt(n). Every site that is held
to 15% has 1,600 samples or more, so chance would fail it once in 500 million runs.
"""

import functools
import gzip
import os
import re
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest
from command import hugeslab, plain_environment
from harness import MIB, arena_toml, wait_until
from test_promises import trace
from test_redis import Redis

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
LEAKS = {"leak_sessions": 40 * MIB, "leak_orders": 80 * MIB, "leak_buffers": 40 * MIB}


def near(expected):
    return pytest.approx(expected, rel=0.15)


@functools.cache
def pprof_command():
    """What `go tool pprof` runs. Debian's Go has it ready; newer ones would first build it."""
    go = shutil.which("go", path="/usr/bin") or "go"
    env = {name: value for name, value in os.environ.items() if name != "GOROOT"}
    return hugeslab(go, "tool", "-n", "pprof", env=env).stdout.strip()


def pprof(*arguments):
    return hugeslab(pprof_command(), "-symbolize=none", *arguments).stdout


def flat(path, measure="inuse_space"):
    """What each function allocates itself. One that is missing has nothing."""
    options = ["-top", "-nodefraction=0", "-noinlines", f"-sample_index={measure}"]
    text = pprof(*options, *(["-unit=B"] if measure.endswith("space") else []), path)
    rows = re.findall(r"^ *(-?\d+)B? +\S+% +\S+% +\S+ +\S+% +(.*)", text, flags=re.M)
    return {name: int(value) for value, name in rows if value != "0"}


def subset(values, names):
    return {name: values.get(name, 0) for name in names}


class Profiled:
    """A case of tests/programs/profiled_*.c, at its first pause."""

    def __init__(self, build, spawn, workdir, program, case, options):
        self._build, self._workdir = build, workdir
        command = [build.cli, "run", *options, "--", program, case]
        self.process = spawn(command, env=plain_environment(), cwd=workdir)
        self.pid = self.process.pid
        line = self.process.stdout.readline()
        if line.strip().isdigit():
            self.child, line = int(line), self.process.stdout.readline()
        assert line == "paused\n"

    def resume(self):
        print(file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "paused\n"

    def profile(self, *options, pid=None, expect=0):
        return hugeslab(self._build.cli, "profile", pid or self.pid, *options, expect=expect)

    def save(self, *options, name="heap.pb.gz", pid=None):
        result = self.profile("--output", self._workdir / name, *options, pid=pid)
        assert (result.stdout, result.stderr) == ("", "")
        return self._workdir / name


@pytest.fixture
def start(build, spawn, workdir):
    def run(case, *options, program=None):
        program = program or build.program("profiled_sites")
        return Profiled(build, spawn, workdir, program, case, options)

    return run


def config_file(workdir, **arenas):
    path = workdir / "arenas.toml"
    path.write_text(
        "".join(arena_toml(name, backing="thp", **keys) for name, keys in arenas.items())
    )
    return path


def sites_of(text):
    """The frames of each site that the command printed."""
    column = len(re.search(r"(.*)SITE AND", text)[1])
    sites = []
    for line in text.split("ITS CALLERS\n")[1].split("\n\n")[0].splitlines():
        if line[:column].strip():
            sites.append([])
        sites[-1].append(line[column:].strip())
    return sites


def test_three_leaks_beside_a_busy_site_of_their_size(build, start):
    server = start("leaks", "--profile=16KiB")
    path = server.save()
    live = flat(path)
    assert subset(live, LEAKS) == near(LEAKS)
    assert "busy" not in live
    assert flat(path, "inuse_objects")["leak_orders"] == near(80 * MIB / 208)
    assert flat(path, "alloc_space")["busy"] == near(30 * 40 * MIB)
    assert flat(path, "alloc_objects")["busy"] == near(30 * 40 * MIB / 208)

    program = build.program("profiled_sites")
    build_id = re.search(r"Build ID: (\w+)", hugeslab("readelf", "-n", program).stdout)[1]
    assert re.search(
        rf"^1: \S+ {re.escape(str(program))} {build_id}", pprof("-raw", path), flags=re.M
    )
    assert "Type: inuse_space" in pprof("-top", path)

    sites = sites_of(server.profile("--top", 3, "--depth", 1).stdout)
    assert sites[0] == ["leak_orders"] and sorted(sites[1:]) == [
        ["leak_buffers"],
        ["leak_sessions"],
    ]
    assert sites_of(server.profile("--by", "alloc_space").stdout)[0][:3] == [
        "busy",
        "serve",
        "leaks",
    ]


def test_growth_between_two_moments(build, spawn, start):
    server = start("leaks", "--profile", "16K")
    before = server.save(name="before")
    waiting = spawn([build.cli, "profile", str(server.pid), "--seconds", "0.01"])
    assert "no site has any" in waiting.stdout.read()
    server.resume()
    growth = server.save("--since", before)
    assert flat(growth) == near({"leak_buffers": 40 * MIB})
    assert [site[:2] for site in sites_of(server.profile("--since", before).stdout)] == [
        ["leak_buffers", "leaks"]
    ]

    assert "holds a growth" in server.profile("--since", growth, expect=1).stderr
    other = start("many_blocks", "--profile")
    assert "another process" in other.profile("--since", before, expect=1).stderr


@pytest.mark.parametrize("library", ["", "--checked"])
def test_every_entry_point_is_sampled(start, workdir, library):
    config = config_file(
        workdir, main={"size": "256MiB", "profile": "1KiB"}, named={"size": "32MiB"}
    )
    server = start("entry_points", "--config", config, "--arena", "main", *library.split())
    path = server.save()
    live = flat(path)
    sites = set(re.findall(r"\bby_\w+", (PROGRAMS / "profiled_sites.c").read_text()))
    assert subset(live, sites) == near(dict.fromkeys(sites, 4 * MIB))
    assert (live["large"], live["large_grown"]) == (MIB, 3 * MIB)
    assert "before_realloc" not in live
    assert flat(path, "inuse_objects")["empty"] > 0

    server.resume()
    assert not set(flat(server.save())) & {*sites, "large", "large_grown"}


def test_a_named_arena_can_turn_it_on(start, workdir):
    config = config_file(
        workdir, main={"size": "256MiB"}, named={"size": "256MiB", "profile": "1KiB"}
    )
    live = flat(start("entry_points", "--config", config, "--arena", "main").save())
    assert (live["by_named_arena"], live["by_malloc"]) == near((4 * MIB, 4 * MIB))


def test_a_threads_first_block_is_as_likely_as_any(start):
    assert flat(start("short_threads", "--profile=4KiB").save())["first_call"] == near(8000 * 1024)


def test_threads_that_free_each_others_blocks_leave_no_sample(start):
    path = start("busy_threads", "--profile=4KiB").save()
    assert flat(path, "alloc_space")["exchanged"] > 300 * MIB
    assert flat(path).get("exchanged", 0) < 32 << 10  # see the race in api/sampling.hpp


def test_a_child_goes_on_from_its_parents_profile(start):
    server = start("forks", "--profile=16KiB")
    sites = ["large", "large_grown", "exchanged"]
    assert list(subset(flat(server.save()), sites).values()) == [MIB, 3 * MIB, 0]
    assert list(subset(flat(server.save(pid=server.child)), sites).values()) == [
        0,
        3 * MIB,
        2 * MIB,
    ]


def test_sites_that_pin_sparse_slabs(start):
    server = start("survivors", "--size=256MiB", "--profile=1KiB")
    pinned = flat(server.save(), "pinned_space")
    assert pinned["survivor"] == near(62 * MIB)
    assert pinned.get("dense", 0) < MIB
    by_live, by_pinned = server.profile().stdout.split("By free bytes pinned")
    assert (sites_of(by_live)[0][0], sites_of(by_pinned)[0][0]) == ("dense", "survivor")


@pytest.mark.parametrize(
    "case, callers",
    [
        (
            "through_libc",
            "compare .* with_variable_frame on_signal .* through_libc .*main .*_start",
        ),
        ("in_thread", "compare .* with_variable_frame with_wide_frame .+"),
        ("foreign_stack", "coroutine 0xdeacffff"),
        ("loader_is_locked", "loader_is_locked .*main .*"),
        ("registered_code", "registered_code .*main .*"),
    ],
)
def test_stacks_are_right_and_take_no_lock(build, start, case, callers):
    server = start(case, "--profile=1KiB", program=build.program("profiled_stacks"))
    assert re.fullmatch(
        f"leak {callers}", " ".join(sites_of(server.profile("--depth=64").stdout)[0])
    )


@pytest.mark.parametrize("linked", [False, True])
def test_wrong_tables_shorten_a_stack_on_any_kind_of_stack(build, start, workdir, linked):
    program = build.program("profiled_stacks")
    source = PROGRAMS / "profiled_stacks.c"
    if linked:
        program = workdir / "linked"
        archive = build.library.with_name("libhugeslab.a")
        flags = ["-O2", "-fno-builtin", "-D_GNU_SOURCE", "-o", program]
        hugeslab("cc", *flags, source, archive, "-lstdc++", "-lm")
    server = start("wrong_tables", "--profile=1KiB", program=program)
    liars = re.findall(r"^LIAR\((\w+)", source.read_text(), flags=re.M)
    assert flat(server.save())["leak"] == 4 * len(liars) * MIB
    sites = sites_of(server.profile("--depth=2", "--top=100").stdout)
    assert {site[-1] for site in sites} >= set(liars)


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_plug_in_that_is_replaced_gets_its_own_stacks(build, start, workdir, build_id):
    source = "void relay(void (*call)(void)) { volatile char a[N]; a[0] = 0; call(); a[0] = 1; }"
    for size in 100, 60:
        flags = ["-O2", "-shared", "-fPIC", f"-DN={size}", f"-Wl,--build-id={build_id}"]
        hugeslab("cc", *flags, "-xc", "-", "-o", workdir / f"{size}.so", input=source)
    server = start("reloaded", "--profile=1KiB", program=build.program("profiled_stacks"))
    assert sites_of(server.profile().stdout)[0][:3] == ["leak", "relay", "reloaded"]


@pytest.mark.parametrize("backing", ["reserved", "thp"])
def test_sampling_takes_no_fault_and_no_system_call(build, workdir, arena, backing):
    env = arena(backing=backing, size="512MiB", profile="64KiB")
    assert trace(build, workdir, env) == ([0] * 4, [[]] * 4)


@pytest.mark.parametrize("link", ["-no-pie", "-static -Wl,--eh-frame-hdr"])
def test_a_program_with_the_archive_and_debug_information(build, start, workdir, link):
    program = workdir / "linked"
    archive = build.library.with_name("libhugeslab.a")
    flags = ["-O2", "-g", "-fno-builtin", *link.split(), "-D_GNU_SOURCE", "-o", program]
    hugeslab("cc", *flags, PROGRAMS / "profiled_sites.c", archive, "-lstdc++", "-lm")
    server = start("leaks", "--profile=64KiB", program=program)
    helper, site = sites_of(server.profile("--depth=1").stdout)[0]
    lines = (PROGRAMS / "profiled_sites.c").read_text().splitlines()
    for frame, name, call in (
        (helper, "inlined_helper", "malloc("),
        (site, "leak_orders", "inlined_helper("),
    ):
        assert call in lines[int(re.fullmatch(rf"{name}  profiled_sites.c:(\d+)", frame)[1]) - 1]


def test_a_program_that_was_replaced_keeps_its_names(build, start, workdir):
    program = Path(shutil.copy(build.program("profiled_sites"), workdir))
    server = start("many_blocks", "--profile", program=program)
    program.unlink()
    shutil.copy(build.program("profiled_stacks"), program)
    assert sites_of(server.profile().stdout)[0][0] == "dense"


def test_names_need_no_root(build, spawn, nobody):
    """Only root may open /proc/PID/map_files. The command is the parent, for Yama's sake."""
    helper = build.public(build.cli.parent / "profile/hugeslab-profile")
    program = build.public(build.program("profiled_sites"))
    preload = f"LD_PRELOAD={build.public(build.library)} HUGESLAB_PROFILE=512K"
    script = f'exec 3< <({preload} exec "$0" many_blocks); read <&3; exec "$1" $! 2>&1'
    text = spawn(["bash", "-c", script, program, helper], **nobody).stdout.read()
    assert "warning" not in text and sites_of(text)[0][0] == "dense"


def test_flame_graph(build, start, workdir):
    program = Path(shutil.copy(build.program("profiled_sites"), workdir / "<b>&\x1b]]>"))
    hugeslab("objcopy", "--redefine-sym", "leak_orders=</text><i>&", program)
    start("leaks", "--profile=16KiB", program=program).profile("--flame", workdir / "heap.svg")
    image = ElementTree.parse(workdir / "heap.svg").getroot()
    assert "(<b>&\\x1b]]>)" in image.find("{*}title").text
    boxes = {
        box.find("{*}title").text.rpartition(": ")[0]: box.attrib for box in image.findall("{*}svg")
    }
    assert float(boxes["</text><i>&"]["width"][:-1]) == near(50)
    assert int(boxes["all"]["y"]) < int(boxes["serve"]["y"]) < int(boxes["leak_sessions"]["y"])
    assert "busy" not in boxes


def test_a_leak_in_redis_is_named(build, spawn, workdir):
    redis = Redis(spawn, workdir, "redis", build.environment() | {"HUGESLAB_PROFILE": "512KiB"})
    for _ in range(100):
        redis.pipeline([[b"RPUSH", b"leak", b"x" * 500], [b"SET", b"busy", b"y" * 500]] * 1000)
    top = sites_of(hugeslab(build.cli, "profile", redis.process.pid).stdout)[0]
    assert {"quicklistPushTail", "pushGenericCommand"} <= set(top), top


@pytest.mark.parametrize("when_full, event", [("fail", "failed allocation"), ("grow", "growth")])
def test_the_first_trouble_logs_the_top_sites(build, workdir, when_full, event):
    config = config_file(
        workdir, main={"size": "32MiB", "when_full": when_full, "profile": "64KiB"}
    )
    program = build.program("profiled_sites")
    log = hugeslab(build.cli, "run", "--config", config, program, "runs_out").stderr
    assert log.count("hold most") == 1
    top = re.search(rf"first {event}, .*hold most.*\n((?:.* KiB in .*\n)+)", log)[1]
    offset = re.search(
        r"blocks: \(profiled_sites\+(\w+)\) .* __libc_start_main\(libc", top.splitlines()[0]
    )[1]
    assert hugeslab("addr2line", "-fe", program, offset).stdout.split()[0] == "hoard"


def test_a_full_sample_table_is_counted(start, workdir):
    server = start("many_blocks", "--size=4MiB", "--profile=1KiB")
    result = server.profile("--output", workdir / "heap", "--flame", workdir / "heap.svg")
    dropped = int(re.search(r"sample table was full, and dropped (\d+)", result.stderr)[1])
    samples = 150_000 * 0.632  # 1 - 1/e
    assert dropped == near(samples - 65536)
    assert flat(workdir / "heap", "alloc_objects")["dense"] == near(150_000)
    assert "table was full" in pprof("-comments", workdir / "heap")
    assert "table was full" in (workdir / "heap.svg").read_text()


def test_a_crowded_stack_table_still_names_a_new_site(start):
    result = start("many_stacks", "--profile=1KiB").profile()
    assert re.search(r"kept only the innermost frames of \d+ samples", result.stderr)
    assert sites_of(result.stdout)[0][0] == "large"


def test_jemallocs_names_and_jeprof(build, start, workdir):
    program = build.program("profiled_sites")
    hugeslab(build.cli, "run", program, "jemalloc_names", cwd=workdir)
    server = start("jemalloc_names", "--profile")
    paused = server.profile()
    assert "paused sampling" in paused.stderr and "live 0 B in 0 blocks" in paused.stdout
    server.process.communicate("\n")
    assert server.process.returncode == 0

    for dump in "asked.heap", f"jeprof.{server.pid}.0.m0.heap":
        text = hugeslab("jeprof", "--text", "--show_bytes", program, workdir / dump).stdout
        live = {row.split()[-1]: int(row.split()[0]) for row in text.splitlines()[1:]}
        assert subset(live, LEAKS) == near(LEAKS)
        assert not {"large", "large_grown", "exchanged"} & {name for name in live if live[name]}


@pytest.mark.parametrize(
    "options, value",
    [
        ([], None),
        (["--profile"], "524288"),
        (["--profile", "--"], "524288"),
        (["--profile", "1.5M"], "1572864"),
        (["--profile=off"], "0"),
    ],
)
def test_run_passes_the_interval_on(build, options, value):
    variables = hugeslab(build.cli, "run", *options, "env").stdout
    assert re.findall(r"^HUGESLAB_PROFILE=(.*)", variables, flags=re.M) == (
        [value] if value else []
    )


def test_mistakes_get_their_cause(build, start, workdir):
    assert "1 KiB" in hugeslab(build.cli, "run", "--profile", "512", "true", expect=2).stderr
    env = build.environment() | {"HUGESLAB_PROFILE": "yes"}
    assert "HUGESLAB_PROFILE" in hugeslab("true", env=env, expect=78).stderr
    assert "--start" in start("many_blocks").profile(expect=1).stderr

    server = start("many_blocks", "--profile")
    for wrong in ["--by", "size"], ["--seconds", "nan"], ["--output", ""], ["--top", "0"]:
        assert wrong[0] in server.profile(*wrong, expect=2).stderr
    assert (
        "can't write"
        in server.profile("--seconds=600", "--flame", workdir / "no/file", expect=1).stderr
    )
    for option in "--output", "--flame":
        assert "No space left" in server.profile(option, "/dev/full", expect=1).stderr
    whole = server.save().read_bytes()
    for content in b"", b"text\n", whole[:-20], gzip.compress(gzip.decompress(whole)[:-3]):
        (workdir / "damaged").write_bytes(content)
        assert "is damaged" in server.profile("--since", workdir / "damaged", expect=1).stderr


def test_a_stopped_process_can_be_read(start):
    server = start("many_blocks", "--profile")
    server.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: ") T " in Path(f"/proc/{server.pid}/stat").read_text(), "it has stopped")
    assert sites_of(server.profile().stdout)[0][0] == "dense"


def test_run_loads_none_of_the_profilers_libraries(build):
    assert not re.search(r"lib(dw|elf|z)\b", hugeslab("readelf", "-d", build.cli).stdout)
