"""The suite `quick` names tests that exist, and some for each layer."""

import re
import sys
from pathlib import Path

from outside import SOURCE, run

HERE = Path(__file__).parent
LISTED = dict(re.findall(r"^# (\w+)\n((?:test_.*\n)+)", (HERE / "quick.txt").read_text(), re.M))


def test_it_reaches_every_layer():
    assert set(LISTED) == {folder.name for folder in (SOURCE / "src").iterdir()}


def test_its_tests_exist():
    tests = "".join(LISTED.values()).split()
    run([sys.executable, "-B", "-m", "pytest", "--collect-only", *tests], cwd=HERE)
