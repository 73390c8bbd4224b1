"""Driving the `hugeslab` command, and a process for it to look at."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path


def plain_environment(**variables):
    keep = {k: v for k, v in os.environ.items() if not k.startswith(("HUGESLAB_", "LD_PRELOAD"))}
    return keep | {name: str(value) for name, value in variables.items()}


def copy_products(build, directory):
    """The command and the library, laid out as in the build tree. Returns the command."""
    for product in build.cli, build.library:
        folder = directory / product.parent.name
        folder.mkdir(parents=True)
        shutil.copy(product, folder)
    return directory / "cli/hugeslab"


def with_files(texts, bind=False):
    """A wrapper under which files of /sys or /proc read as these texts, for that command alone.

    They replace all that is in the first one's folder, unless `bind`.
    """
    lines = [f"mount -t tmpfs none {'/mnt' if bind else Path(next(iter(texts))).parent}"]
    for path, text in texts.items():
        file = Path(f"/mnt{path}" if bind else path)
        lines += [f"mkdir -p {file.parent}", f"echo {shlex.quote(text)} > {file}"]
        lines += [f"mount --bind {file} {path}"] if bind else []
    return ["unshare", "--mount", "sh", "-ec", "\n".join([*lines, 'exec "$@"']), "sh"]


def hugeslab(command, *arguments, expect=0, **options):
    defaults = {"capture_output": True, "text": True, "timeout": 120, "env": plain_environment()}
    result = subprocess.run([command, *map(str, arguments)], **defaults | options)
    assert result.returncode == expect, (result.stdout, result.stderr)
    return result


def without_trouble(log):
    """Leaves out the lines of a configured arena's first growth and first failure."""
    return "".join(line for line in log.splitlines(True) if "had no room for" not in line)


def status(build, *arguments):
    return json.loads(hugeslab(build.cli, "status", "--json", *arguments).stdout)


class Tenant:
    """tests/programs/tenant.c, preloaded."""

    def __init__(self, build, spawn, env=None, wrapper=(), **options):
        program = build.public(build.program("tenant"))
        self.process = spawn([*wrapper, program], env=env or build.environment(), **options)
        self.do("hold 0 0")

    def do(self, order):
        self.process.stdin.buffer.write(os.fsencode(order) + b"\n")
        self.process.stdin.flush()
        self.pid = int(self.process.stdout.readline())
        return self


class Sharer:
    """tests/programs/sharer.c. Its commands are methods."""

    def __init__(self, process):
        self.process = process
        self.pid = process.pid

    def say(self, *words):
        print(*words, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"it ended with {self.process.wait()}"
        return line

    def __getattr__(self, verb):
        return lambda *numbers: int(self.say(verb, *numbers))

    def open(self):
        code, _, why = self.say("open").partition(" ")
        return int(code), why.strip()

    def kill(self):
        self.process.kill()
        self.process.wait()
