"""scripts/run, on the build under test."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
RUN = SOURCE / "scripts/run"

FORKS_BESIDE_A_THREAD = """
import os, subprocess, threading
done = threading.Event()
threading.Thread(target=done.wait).start()
if os.fork() == 0:
    os._exit(len([str(n) for n in range(7)]))
print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
done.set()
subprocess.run("echo child | tr a-z A-Z", shell=True, check=True)
"""

# Reports the first signal, and how many more were sent with it.
COUNTS_SIGNALS = """
import signal, sys
number = int(sys.argv[1])
signal.pthread_sigmask(signal.SIG_BLOCK, [number])
print("ready", flush=True)
signal.sigwait([number])
sys.exit(41 if signal.sigtimedwait([number], 0.1) else 40)
"""


@pytest.fixture
def env(build):
    return {"PATH": os.environ["PATH"], "HUGESLAB_BUILD": str(build.root)}


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_root_gets_a_lease_and_the_programs_streams_and_status(build, env, pool):
    script = f'read line; echo "$line" >&2; "{build.cli}" status $$ --json; exit 7'
    result = run(RUN, "sh", "-c", script, env=env, input="typed\n")
    assert (result.returncode, result.stderr) == (7, "typed\n")
    assert json.loads(result.stdout)["backing"] == "reserved"


def test_children_and_a_fork_beside_a_thread_work(env, pool):
    result = run(RUN, sys.executable, "-c", FORKS_BESIDE_A_THREAD, env=env)
    assert (result.returncode, result.stdout) == (0, "7\nCHILD\n"), result.stderr


def test_a_signal_reaches_the_program_and_its_death_is_passed_on(env, pool, spawn):
    process = spawn([RUN, "sh", "-c", "echo ready; read line"], env=env)
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    assert process.wait(30) == -signal.SIGTERM


def test_ctrl_c_reaches_the_program_once(env, pool, spawn):
    terminal, device = pty.openpty()
    program = [sys.executable, "-c", COUNTS_SIGNALS, str(int(signal.SIGINT))]
    process = spawn(["setsid", "--ctty", RUN, *program], env=env, stdin=device)
    assert process.stdout.readline() == "ready\n"
    os.write(terminal, b"\x03")
    assert process.wait(30) == 40
    os.close(terminal)
    os.close(device)


def test_others_get_the_embedded_default(build, env, nobody, workdir):
    # Copies, since the checkout may be closed to other users.
    shutil.copytree(SOURCE / "bench", workdir / "bench")
    shutil.copytree(SOURCE / "scripts", workdir / "scripts")
    for product in (build.library, build.cli):
        copy = workdir / product.relative_to(build.root)
        copy.parent.mkdir(parents=True)
        shutil.copy(product, copy)
    env["HUGESLAB_BUILD"] = str(workdir)
    script = f'"{workdir}/src/cli/hugeslab" status $$ --json; exit'
    result = run(workdir / "scripts/run", "sh", "-c", script, env=env, **nobody)
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout)["backing"] == "thp"


def test_without_a_program_it_compares_with_jemalloc(build, env, pool):
    if not (build.root / "bench/loads").exists():
        pytest.skip("needs the build option bench")
    result = run(RUN, env=env)
    assert result.returncode == 0, result.stderr
    lines = [line.split("|")[1:-1] for line in result.stdout.splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line] for line in lines)
    table = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    assert list(table) == ["hugeslab", "jemalloc", "jemalloc tuned"]
    assert table["hugeslab"]["backing"].startswith("reserved: 1,024 MiB of pool huge pages")
    faults = {label: int(row["page faults"].replace(",", "")) for label, row in table.items()}
    assert faults["hugeslab"] < 20 < faults["jemalloc"]
