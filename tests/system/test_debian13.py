"""The library, the daemon and the command build with Clang in Debian 13, and run there."""

import re
import shutil
from pathlib import Path

import pytest
from outside import run

# Unoptimized, which is quicker and also shows that nothing depends on inlining. The flag
# overrides the targets that choose a level of their own.
SCRIPT = """
    CC=clang CXX=clang++ meson setup /tmp/build --buildtype=plain -Dcpp_args=-O0 \\
        -Dwerror=true -Dtests=false -Dbench=false
    ninja -C /tmp/build -j "$(nproc)" src/api/libhugeslab.{so.0,a} include/libhugeslab-anchor.a \\
        src/daemon/hugeslabd src/cli/hugeslab src/cli/profile/hugeslab-profile
    export LD_LIBRARY_PATH=/tmp/build/src/api HUGESLAB_CONFIG=examples/hugeslab.toml
    flags="-Iinclude -L/tmp/build/include -L/tmp/build/src/api -lhugeslab-anchor -lhugeslab"

    echo "debian $(cat /etc/debian_version)"
    readelf --string-dump=.comment /tmp/build/src/api/libhugeslab.so.0
    readelf --version-info /tmp/build/src/api/libhugeslab.so.0

    clang examples/minimal.c -o /tmp/shared $flags
    clang examples/minimal.c -o /tmp/static $flags -static -lstdc++ -lm
    /tmp/shared
    /tmp/static

    # Exceptions must cross from the library's private C++ runtime to the program's.
    clang++ -std=c++20 -fno-builtin tests/programs/failing_new.cpp -o /tmp/failing_new $flags
    HUGESLAB_ARENA=packets /tmp/failing_new full

    clang -D_GNU_SOURCE -fno-builtin tests/programs/family.c -o /tmp/family $flags
    HUGESLAB_ARENA=heap /tmp/family

    /tmp/build/src/daemon/hugeslabd --version
    /tmp/build/src/cli/hugeslab check
    /tmp/build/src/cli/hugeslab run --arena heap -- sh -c '/tmp/build/src/cli/hugeslab status $$; :'
"""


def test_clang_in_debian_13(root):
    if not shutil.which("mmdebstrap"):
        pytest.skip("needs mmdebstrap")
    output = run([Path(__file__).with_name("debian13"), "bash", "-euc", SCRIPT])
    assert "debian 13." in output and "clang version" in output
    assert max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", output))) <= 34
    assert output.count("packets: 65536 bytes live") == 2
    assert "hugeslab.toml is valid" in output and "arena heap: backing thp" in output
