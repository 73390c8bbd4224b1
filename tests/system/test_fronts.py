"""Fronts as a server meets them: among many possible CPUs, and under a CPU profiler's signals."""

import json
import subprocess

import pytest
from harness import MIB, among_cpus


@pytest.mark.parametrize("cpus", [256, 4096])
def test_cpus_that_never_run_cost_next_to_nothing_and_children_start(build, root, cpus):
    def figures(count):
        script = f"/bin/echo child >&2 && LD_PRELOAD= {build.cli} status $$ --json; :"
        command = among_cpus(count, ["sh", "-c", script], build.environment())
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        assert result.stderr == "child\n"
        return json.loads(result.stdout)

    few, many = figures(8), figures(cpus)
    assert many["metadata_bytes"] - few["metadata_bytes"] <= MIB / 16
    assert 1 <= len(many["cores"]) < cpus / 2


def test_every_backtrace_from_a_signal_is_whole(build):
    at_abort = subprocess.check_output([build.program("unwinding")], env=build.environment())
    assert int(at_abort) > 0
