"""A plug-in shares the program's heap however it is loaded, and is found as without hugeslab."""

import subprocess

import pytest
from outside import run, write

PLUGIN = r"""
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <cstdlib>
#include <cstring>

extern "C" int whose() { return 2; }

char* const from_constructor = static_cast<char*>(malloc(100));

// Frees the program's blocks, and gives it one of each kind to free.
extern "C" int exchange(void** blocks) {
  if (malloc_usable_size(blocks[1]) < 100 || mallinfo2().uordblks < 1 << 20) return 0;
  if (Dl_info is; !dladdr((void*)madvise, &is) || strstr(is.dli_fname, "/libc.so")) return 0;
  free(blocks[0]);
  blocks[0] = from_constructor;
  blocks[1] = realloc(blocks[1], 5000);
  blocks[2] = calloc(1, 10);
  blocks[3] = aligned_alloc(64, 64);
  blocks[4] = strdup("text");
  blocks[5] = operator new(10);
  return posix_memalign(&blocks[6], 256, 10) == 0 ? whose() : 0;
}
"""

HOST = r"""
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

int whose(void) { return 1; }

int main(int argc, char** argv) {
  void (*volatile release)(void*) = free;
  void* plugin = dlopen("libexchange.so", atoi(argv[1]));
  if (!plugin) errx(1, "%s", dlerror());
  void* blocks[7] = {malloc(1 << 20), malloc(100)};
  printf("%d\n", ((int (*)(void**))dlsym(plugin, "exchange"))(blocks));
  for (int index = 0; index < 7; ++index) release(blocks[index]);
}
"""
LAZY, NOW, DEEPBIND = 1, 2, 8


@pytest.fixture(scope="module", params=[["-pie"], ["-no-pie", "-fno-pie"]], ids=["pie", "fixed"])
def host(request, tmp_path_factory):
    """Only its own RUNPATH leads to the plug-in."""
    folder = tmp_path_factory.mktemp("plugins")
    write(folder, {"host.c": HOST, "lib/plugin.cpp": PLUGIN})
    run(["c++", "-shared", "-fPIC", "-o", "lib/libexchange.so", "lib/plugin.cpp"], cwd=folder)
    link = ["-rdynamic", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/lib"]
    run(["cc", *request.param, *link, "-o", "host", "host.c"], cwd=folder)
    return folder / "host"


@pytest.mark.parametrize("library", ["library", "checked"])
@pytest.mark.parametrize("flags", [NOW, NOW | DEEPBIND, LAZY | DEEPBIND])
def test_blocks_pass_both_ways_and_other_names_bind_as_asked(build, host, library, flags):
    env = build.environment(library=getattr(build, library))
    done = subprocess.run([host, str(flags)], env=env, capture_output=True, text=True)
    whose = "2\n" if flags & DEEPBIND else "1\n"
    assert (done.returncode, done.stdout, done.stderr) == (0, whose, "")


@pytest.mark.parametrize("flags", [NOW, NOW | DEEPBIND])
def test_the_same_with_the_archive(installed, host, flags):
    link = ["-rdynamic", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/lib"]
    source = write(host.parent, {"archived.c": HOST})
    program = installed.compile(source, "archive", *link)
    assert run([program, str(flags)], env={}) == ("2\n" if flags & DEEPBIND else "1\n")


def test_a_static_program_keeps_its_dlopen(installed, tmp_path):
    text = """#include <dlfcn.h>
        int main(void) { return !dlsym(dlopen("libm.so.6", RTLD_NOW | RTLD_DEEPBIND), "cos"); }"""
    assert run([installed.compile(write(tmp_path, {"static.c": text}), "static")], env={}) == ""
