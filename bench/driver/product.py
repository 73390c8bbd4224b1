"""hugeslab as built: its files, a private arena, and its status."""

import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from driver.host import HUGE_PAGE, Failure, output_of, say, spawn


@dataclass(frozen=True)
class Build:
    root: Path

    @property
    def library(self) -> Path:
        return self._find("src/api/libhugeslab.so")

    @property
    def daemon(self) -> Path:
        return self._find("src/daemon/hugeslabd")

    @property
    def command(self) -> Path:
        return self._find("src/cli/hugeslab")

    @property
    def loads(self) -> Path:
        return self._find("bench/loads")

    @property
    def busy_cores(self) -> Path:
        return self._find("bench/busy_cores")

    @property
    def chase(self) -> Path:
        return self._find("bench/chase")

    @property
    def sharing(self) -> Path:
        return self._find("bench/sharing")

    @property
    def dpdk_bursts(self) -> Path:
        return self._find("bench/dpdk_bursts")

    @property
    def thp_shim(self) -> Path:
        return self._find("bench/libthp_shim.so")

    def _find(self, name: str) -> Path:
        path = self.root.resolve() / name
        if not path.exists():
            raise Failure(f"{path} is missing. Build it with: meson compile -C {self.root}")
        return path

    def status(self, pid: int) -> dict[str, Any]:
        return dict(json.loads(output_of([self.command, "status", str(pid), "--json"], {})))


@contextmanager
def private_arena(
    build: Build, size: int, backing: str, when_full: str = "grow", page_size: int = HUGE_PAGE
) -> Iterator[Path]:
    """Yields a file that configures one arena. A reserved one is filled and ready to be leased."""
    arena = (
        f'[arena.private]\nsize = {size}\nbacking = "{backing}"\nwhen_full = "{when_full}"\n'
        f"page_size = {page_size}\n"
    )
    with configured(build, arena, with_daemon=backing == "reserved") as config:
        yield config


@contextmanager
def configured(build: Build, arenas: str, with_daemon: bool) -> Iterator[Path]:
    """Yields a file with these tables of arenas, and a socket of its own."""
    with tempfile.TemporaryDirectory(prefix="hugeslab-") as name:
        folder = Path(name)
        config = folder / "hugeslab.toml"
        address = json.dumps(str(folder / "socket"), ensure_ascii=False)
        config.write_text(f"[daemon]\nsocket = {address}\n{arenas}")
        # Children that drop their privileges read the file too.
        folder.chmod(0o755)
        config.chmod(0o644)
        with _daemon(build, config) if with_daemon else nullcontext():
            yield config


@contextmanager
def _daemon(build: Build, config: Path) -> Iterator[None]:
    log = config.with_name("daemon.log")
    address = str(config.with_name("notify"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices, log.open("w") as sink:
        notices.bind(address)
        notices.settimeout(0.1)
        with spawn(
            [build.daemon, "--config", config],
            {"NOTIFY_SOCKET": address},
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
        ) as daemon:
            while b"READY=1" not in _receive(notices):
                if daemon.poll() is not None:
                    raise Failure(f"hugeslabd did not start: {log.read_text().strip()}")
            notices.close()
            os.unlink(address)
            yield
    if daemon.returncode != 0:
        say(f"hugeslabd did not end cleanly: {log.read_text().strip()}")


def _receive(notices: socket.socket) -> list[bytes]:
    try:
        return notices.recv(4096).splitlines()
    except TimeoutError:
        return []
