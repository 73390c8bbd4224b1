"""What the fixtures in conftest.py hand out."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import protocol
import pytest
from supervisor import Supervisor

MIB = 1 << 20
HUGE_PAGE = 2 * MIB


def wait_until(condition, what, timeout=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.005)
    return value


def among_cpus(count, command, env):
    """A command for root, in which the program has that environment and so many possible CPUs."""
    script = (
        'list=$(mktemp) && echo "0-$0" >"$list" &&'
        ' mount --bind "$list" /sys/devices/system/cpu/possible && rm "$list" && exec env "$@"'
    )
    words = [f"{name}={value}" for name, value in env.items()]
    return ["unshare", "-m", "sh", "-c", script, str(count - 1), *words, *command]


def arena_toml(name, **keys):
    return f"[arena.{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items())


def pages_for(keys):
    """Of all instances of an arena with these keys, on one node."""
    size = keys.get("size") or keys["per_core"]
    number, unit = re.fullmatch(r"([\d.]+) *([KMG]?)i?B?", str(size)).groups()
    size = int(float(number) * 1024 ** " KMG".index(unit or " "))
    if "per_core" in keys:
        size *= len(keys["cores"]) if isinstance(keys.get("cores"), list) else os.cpu_count()
    return -(-size // HUGE_PAGE) * keys.get("instances", 1)


class Build:
    def __init__(self, root, copies):
        self.root = root
        self.library = root / "src/api/libhugeslab.so"
        self.checked = root / "src/api/libhugeslab-checked.so"
        self.cli = root / "src/cli/hugeslab"
        self.daemon = root / "src/daemon/hugeslabd"
        self._copies = copies

    def program(self, name):
        return self.root / "tests/programs" / name

    def public(self, path):
        """The file, or a copy of it if other users can't reach the checkout."""
        path = Path(path)
        if all(each.stat().st_mode & 0o001 for each in path.resolve().parents):
            return path
        # A folder for each source, since two releases have files of the same name.
        folder = self._copies / hashlib.sha256(bytes(path.absolute())).hexdigest()[:8]
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        copy = folder / path.name
        return copy if copy.exists() else Path(shutil.copy(path, copy))

    def environment(self, config=None, arena=None, library=None):
        """Preloads the library, for any user. Without a file, on the embedded default."""
        env = {k: v for k, v in os.environ.items() if not k.startswith("HUGESLAB_")}
        env["LD_PRELOAD"] = str(self.public(library or self.library))
        if config:
            env["HUGESLAB_CONFIG"] = str(config)
        if arena:
            env["HUGESLAB_ARENA"] = arena
        return env


class KernelPool:
    """The pool of 2 MiB pages, over all nodes."""

    DIR = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")

    def __init__(self):
        self._original = self._expected = self.persistent
        self._used_by_others = self.total - self.free

    def _read(self, name):
        return int((self.DIR / name).read_text())

    total = property(lambda self: self._read("nr_hugepages"))
    free = property(lambda self: self._read("free_hugepages"))
    surplus = property(lambda self: self._read("surplus_hugepages"))
    persistent = property(lambda self: self.total - self.surplus)

    def _resize(self, pages):
        (self.DIR / "nr_hugepages").write_text(str(pages))

    def set_aside(self, pages):
        """Adds free pages, as an operator would."""
        wanted = self.persistent + pages
        self._resize(wanted)
        self._expected += pages - (wanted - self.persistent)
        if self.persistent < wanted:
            pytest.skip(f"needs {pages} huge pages, which the kernel did not grant")

    def restore(self):
        try:
            # An orphan may still be exiting. Meanwhile the counters can't be read as one, and a
            # pool that is shrunk can keep free surplus pages.
            wait_until(lambda: self.total - self.free <= self._used_by_others, "pages are free")
            assert self.persistent == self._expected, "the test left the kernel's pool changed"
        finally:
            self._resize(self._original)


class InCgroup(dict):
    """Arguments for subprocess that run a program in this group."""

    def __init__(self, group):
        super().__init__(preexec_fn=lambda: (group / "cgroup.procs").write_text("0"))
        self.group = group


class Daemon:
    """A private hugeslabd. With `systemd`, it has socket activation and a descriptor store."""

    def __init__(self, build, directory, toml, systemd=False, **popen):
        self.config = directory / "hugeslab.toml"
        self.socket = directory / "sock"
        self.process = None
        self.supervisor = Supervisor(directory / "notify", self.socket if systemd else None)
        self._build = build
        self._log = directory / "log"
        self.popen = popen
        self.configure(toml)

    def configure(self, toml):
        self.config.write_text(f'{toml}\n[daemon]\nsocket = "{self.socket}"\n')

    def environment(self, arena=None, library=None):
        return self._build.environment(self.config, arena, library)

    def command(self, *flags):
        return [self._build.public(self._build.daemon), "--config", self.config, *flags]

    def start(self, ready=True):
        with self._log.open("a") as log:
            self.process = self.supervisor.launch(self.command(), stderr=log, **self.popen)
        if ready:
            wait_until(lambda: self.is_ready() or self.process.poll() is not None, "it is ready")
            assert self.is_ready(), self.log()

    def is_ready(self):
        return "READY=1" in self.supervisor.messages

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0, self.log()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def run(self, *flags, **popen):
        """A second hugeslabd on the same file, such as run("--reload")."""
        options = {"capture_output": True, "text": True, "timeout": 60} | popen
        return subprocess.run(self.command(*flags), **options)

    def log(self):
        return self._log.read_text()

    def states(self, arena):
        """Sorted, such as ["leased", "ready"]."""
        return sorted(each["instance"] for each in protocol.status(self.socket).get(arena, []))

    def wait_for(self, arena, *states):
        wait_until(lambda: self.states(arena) == sorted(states), f"{arena} is {states}")

    def close(self):
        try:
            if self.process.poll() is None:
                self.process.send_signal(signal.SIGCONT)
                self.stop()
        finally:
            self.kill()
            self.supervisor.close()
            if self.process.returncode < 0:
                self.run("--settle")
            print(self.log())
