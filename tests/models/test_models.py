"""Searches every state of each spin model, and then of each bug that is planted in it.

A model names its shapes and its bugs in its own text, as the macros SHAPE_name and BUG_name.
"""

import re
import subprocess
from pathlib import Path

import pytest

MODELS = sorted(Path(__file__).parent.glob("*.pml"))


def macros(model, prefix):
    return list(dict.fromkeys(re.findall(rf"\b{prefix}_\w+", model.read_text())))


def shapes(model):
    return macros(model, "SHAPE") or ["ONE_SHAPE"]


def cases(names):
    return [
        pytest.param(model, name, id=f"{model.stem}-{name}")
        for model in MODELS
        for name in names(model)
    ]


def search(directory, model, defines, optimize):
    for command in (
        ["spin", *(f"-D{name}" for name in defines), "-a", model],
        ["cc", optimize, "-w", "-DSAFETY", "-DNOFAIR", "-DMEMLIM=2048", "pan.c", "-o", "pan"],
    ):
        subprocess.run(command, cwd=directory, check=True)
    return subprocess.run(["./pan", "-n", "-w22"], cwd=directory, capture_output=True, text=True)


@pytest.mark.parametrize(("model", "shape"), cases(shapes))
def test_model_holds(tmp_path, model, shape):
    report = search(tmp_path, model, [shape], "-O1").stdout
    print(report)
    assert "errors: 0" in report
    assert not re.search("Search not completed|depth too small", report)


@pytest.mark.parametrize(("model", "bug"), cases(lambda model: macros(model, "BUG")))
def test_planted_bug_is_caught(tmp_path, model, bug):
    reports = (search(tmp_path, model, [shape, bug], "-O0").stdout for shape in shapes(model))
    assert any("pan:1: assertion violated" in report for report in reports)
