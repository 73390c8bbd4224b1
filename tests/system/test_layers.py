"""A folder under src/ uses only those above it, and only os/arch knows an architecture."""

import os
import re
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
LAYERS = "os config lease heap profile report process threads fork api daemon cli".split()
ARCHITECTURAL = re.compile(
    r"""
    \b_*(?i:x86_64|amd64|i386|aarch64|arm|riscv|powerpc|ppc|s390|sse|avx)\w*(?<=__)\b
    | \b__(?:ARM_|riscv|builtin_(?:ia32|aarch64|arm|cpu)_)\w*
    | \w*intrin\.h | \barm_\w+\.h | \bcpuid\.h
    | \b(?:uc_mcontext|sa_restorer)\b
    # All but a symbol's name or version, and a barrier to the compiler.
    | \b_*asm_*\b(?!\((?:"(?:_|hugeslab_)\w+"\)|name\)|"\.symver[^"\\;]*"\)|""\s*:))
    """,
    re.X,
)


def includes_from_below(src):
    found = []
    for file in sorted(src.rglob("*.[ch]*")):
        own = file.relative_to(src).parts[0]
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.M):
            header = next((b / name for b in (file.parent, src) if (b / name).is_file()), None)
            used = header and os.path.relpath(header, src).split("/")[0]
            if header and used not in LAYERS[: LAYERS.index(own) + 1]:
                found.append(f"{file.relative_to(src)} includes {name}")
    return found


def symbols(files, which):
    """Pairs of a file's name and a symbol. One call, since nm loads every compiler's plug-in."""
    listing = subprocess.check_output(["nm", "-gCA", which, *files], text=True) if files else ""
    return re.findall(r"([^/\n]+\.o):[0-9a-f ]{16} \w (.*)", listing)


def references_from_below(objects):
    """Of the object files that a build has put in a folder for each layer."""
    found, above = [], set()
    layers = {layer: sorted((objects / layer).glob("**/*.p/*.o")) for layer in LAYERS}
    defined = {
        layer: {name for _, name in symbols(files, "--defined-only")}
        for layer, files in layers.items()
    }
    # The names of libc and libstdc++ that src/api replaces are anyone's to call.
    ours = {name for name in set().union(*defined.values()) if "hugeslab" in name}
    for layer, files in layers.items():
        above |= defined[layer]
        for file, name in symbols(files, "--undefined-only"):
            if name in ours and name not in above:
                found.append(f"{layer}/{file} refers to {name}")
    return found


def architectural_code(text):
    return ARCHITECTURAL.findall(re.sub(r"//.*", "", text))


def test_every_folder_is_a_layer_and_is_built_in_that_order():
    assert sorted(each.name for each in (SOURCE / "src").iterdir()) == sorted(LAYERS)
    assert re.findall(r"subdir\('src/(\w+)'\)", (SOURCE / "meson.build").read_text()) == LAYERS


def test_no_folder_includes_one_below_it():
    assert includes_from_below(SOURCE / "src") == []


@pytest.mark.parametrize("spelling", ['"fork/a.hpp"', "<fork/a.hpp>", '"../fork/a.hpp"'])
def test_an_include_from_below_is_found(tmp_path, spelling):
    for folder, text in {
        "process": f"#include {spelling}",
        "fork": '#include "process/a.hpp"',
    }.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.hpp").write_text(text)
    assert includes_from_below(tmp_path) == [f"process/a.hpp includes {spelling[1:-1]}"]


def test_no_folder_refers_to_one_below_it(build):
    assert list((build.root / "src/fork").glob("*.p/*.o"))
    assert references_from_below(build.root / "src") == []


def test_a_reference_from_below_is_found(tmp_path):
    for folder, text in {
        "process": "namespace hugeslab { void guard(); void open() { guard(); } }",
        "fork": "namespace hugeslab { void open(); void guard() { open(); } }",
    }.items():
        (tmp_path / folder / "lib.p").mkdir(parents=True)
        command = ["c++", "-xc++", "-c", "-", "-o", tmp_path / folder / "lib.p/a.o"]
        subprocess.run(command, input=text, text=True, check=True)
    assert references_from_below(tmp_path) == ["process/a.o refers to hugeslab::guard()"]


def test_only_os_arch_has_assembly_or_asks_for_the_architecture():
    src = SOURCE / "src"
    files = [file for file in src.rglob("*.[ch]*") if architectural_code(file.read_text())]
    assert sorted(str(file.relative_to(src)) for file in files) == [
        "os/arch.hpp",
        "os/arch/arm64.hpp",
        "os/arch/frame.hpp",
        "os/arch/x86_64.hpp",
    ]
    assert not list(src.rglob("*.[sS]"))


@pytest.mark.parametrize(
    "code",
    [
        "#ifdef __x86_64__",
        "#if defined(__AARCH64EL__)",
        "#if __ARM_FEATURE_ATOMICS",
        "#include <immintrin.h>",
        "__builtin_ia32_pause();",
        "context.uc_mcontext.pc",
        'asm("pause");',
        '__asm__ volatile("" "yield");',
        'asm(R"(nop)");',
    ],
)
def test_architectural_code_is_found(code):
    assert architectural_code(code)
