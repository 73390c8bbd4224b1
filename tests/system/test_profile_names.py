"""Names and lines in a profile, from each compiler and wherever the debug files are."""

import http.server
import os
import re
import shutil
import threading

import pytest
from command import hugeslab, plain_environment
from test_profile import sites_of

CXX = """
#include <cstdio>
#include <cstdlib>
namespace shop {
[[gnu::always_inline]] inline void* take() {
  return std::malloc(1 << 24);  // line 6
}
struct Cart {
  [[gnu::noinline]] static void fill(int);
};
void* volatile kept;
void Cart::fill(int) {
  kept = take();  // line 13
}
}
int main(int count, char**) {
  shop::Cart::fill(count);
  std::puts("ready");
  std::fflush(stdout);
  return std::getchar();
}
"""
LINES = ["shop::take()  shop.cpp:6", "shop::Cart::fill(int)  shop.cpp:13"]
RUST = """
extern "C" { fn malloc(size: usize) -> *mut u8; }
#[inline(always)]
fn take() -> *mut u8 { unsafe { malloc(1 << 24) } }
#[inline(never)]
fn fill<T>() { println!("{:?}", take()); }
fn main() {
    fill::<u8>();
    std::io::stdin().read_line(&mut String::new()).unwrap();
}
"""


@pytest.fixture
def frames(build, spawn):
    """frames(command) runs it, and gives those of its largest site, and the command's remarks."""

    def run(command, *options, **variables):
        server = spawn(command, env=build.environment() | {"HUGESLAB_PROFILE": "1M"})
        assert server.stdout.readline()
        env = plain_environment(**variables)
        result = hugeslab(build.cli, "profile", server.pid, *options, env=env)
        return sites_of(result.stdout)[0], result.stderr

    return run


def compile_shop(folder, *command):
    (folder / "shop.cpp").write_text(CXX)
    hugeslab(*command, "-O2", "shop.cpp", "-o", "shop", cwd=folder)
    return folder / "shop"


def split_off_debug_file(program):
    debug = program.with_suffix(".debug")
    hugeslab("objcopy", "--only-keep-debug", program, debug)
    hugeslab("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program)
    return debug.rename(program.with_name("hidden"))


def build_id(program):
    return re.search(r"Build ID: (\w+)", hugeslab("readelf", "-n", program).stdout)[1]


@pytest.mark.parametrize("compiler", ["g++ -g", "clang++-19 -g", "clang++-19 -gdwarf-4"])
def test_lines_and_inlined_calls(frames, workdir, compiler):
    assert frames([compile_shop(workdir, *compiler.split())])[0][:2] == LINES


@pytest.mark.parametrize(
    "flags, name", [(["-Csymbol-mangling-version=v0"], "shop::fill::<u8>"), ([], "shop::fill")]
)
def test_rusts_names(frames, workdir, flags, name):
    (workdir / "shop.rs").write_text(RUST)
    hugeslab(shutil.which("rustc", path="/usr/bin"), "-g", "-O", *flags, "shop.rs", cwd=workdir)
    assert frames([workdir / "shop"])[0][:2] == ["shop::take  shop.rs:4", f"{name}  shop.rs:6"]


@pytest.mark.parametrize("by", ["build id", "link", "symbolic link", "wrong file", "pipe"])
def test_debug_files_in_the_mount_namespace_of_the_process(frames, workdir, root, by):
    program = compile_shop(workdir, "g++", "-g", *(["-Wl,--build-id=none"] if by == "link" else []))
    debug = split_off_debug_file(program)
    if by == "link":
        place = f"/usr/lib/debug{workdir}/shop.debug"
    else:
        place = re.sub("(..)(.*)", r"/usr/lib/debug/.build-id/\1/\2.debug", build_id(program))
    put = {
        "symbolic link": f"cp {debug} /usr/lib/debug/it; ln -s /usr/lib/debug/it",
        "wrong file": "cp /bin/true",
        "pipe": "mkfifo",
    }.get(by, f"cp {debug}")
    script = f"mount -t tmpfs none /usr/lib/debug; mkdir -p {os.path.dirname(place)}; {put} {place}"
    found, _ = frames(["unshare", "--mount", "sh", "-ec", f"{script}; exec {program}"])
    if by in ("wrong file", "pipe"):
        assert found[0].startswith("shop+0x")
    else:
        assert found[:2] == LINES


def test_debuginfod_is_asked_only_on_request(build, frames, workdir, children):
    program = compile_shop(workdir, "g++", "-g")
    served = workdir / "buildid" / build_id(program)
    served.mkdir(parents=True)
    split_off_debug_file(program).rename(served / "debuginfo")
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=workdir)

        def log_message(self, *_):
            asked.append(self.path)

    server = children.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    children.callback(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}"
    variables = {
        "DEBUGINFOD_URLS": url,
        "DEBUGINFOD_CACHE_PATH": workdir / "cache",
        "no_proxy": "*",
    }

    found, remarks = frames([program], **variables)
    assert found[0].startswith("shop+0x") and not remarks and not asked
    found, remarks = frames([program], "--debuginfod", **variables)
    assert found[:2] == LINES and f"asking {url}" in remarks and asked

    env = plain_environment(DEBUGINFOD_URLS="")
    refusal = hugeslab(build.cli, "profile", 1, "--debuginfod", env=env, expect=1).stderr
    assert "Name one in DEBUGINFOD_URLS" in refusal
