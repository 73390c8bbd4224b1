"""glibc 2.34, which lacks the rseq symbols and _dl_find_object. RHEL 9's has the former."""

import re
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
NEWER = [b"__rseq_offset", b"__rseq_size", b"_dl_find_object"]
FRONT = """
import json, os, subprocess, sys
status = subprocess.check_output([sys.argv[1], "status", str(os.getpid()), "--json"], env={})
print(json.loads(status)["front"])
"""


def without(names, library, workdir):
    """A copy whose references to these are misspelt, so that the loader finds none of them."""
    image = Path(library).read_bytes()
    for name in names:
        assert name + b"\0" in image
        image = image.replace(name + b"\0", name[:-1] + b"X\0")
    copy = workdir / Path(library).name
    copy.write_bytes(image)
    return str(copy)


def run(command, env):
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("library", ["library", "checked"])
def test_needs_no_version_after_2_34(build, library):
    versions = subprocess.check_output(["readelf", "-V", getattr(build, library)], text=True)
    assert max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", versions))) <= 34


@pytest.mark.parametrize("missing, front", [(NEWER, "portable"), (NEWER[2:], "rseq")])
def test_has_rseq_where_glibc_has(build, arena, workdir, missing, front):
    env = arena("thp") | {"LD_PRELOAD": without(missing, build.library, workdir)}
    result = run(["/usr/bin/python3", "-c", FRONT, build.cli], env)
    assert (result.stdout, result.stderr) == (front + "\n", "")


def test_its_own_exceptions_and_the_programs_are_unwound(build, arena, workdir):
    env = arena("thp") | {"LD_PRELOAD": without(NEWER, build.library, workdir)}
    refused = run(["/bin/true"], env | {"HUGESLAB_ARENA": "absent"})
    assert refused.returncode > 0 and '"absent"' in refused.stderr
    host = [build.program("plugin_host"), "impossible", build.program("libplugin.so")]
    result = run(host, env)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_profiler_says_what_it_lacks(build, arena, workdir):
    env = arena("thp", profile="512KiB")
    result = run(["/bin/true"], env | {"LD_PRELOAD": without(NEWER, build.library, workdir)})
    assert result.returncode > 0 and re.search("the profiler needs .*glibc 2.35", result.stderr)


def test_no_source_needs_the_rseq_header():
    files = [*(SOURCE / "src").rglob("*.[ch]pp"), *(SOURCE / "include").rglob("*.h*")]
    assert files and not [each for each in files if "<sys/rseq.h>" in each.read_text()]
