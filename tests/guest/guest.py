"""Debian guests under QEMU's software emulation, with systemd and no network. FOUR_NODES has:

node 0: CPUs 0-1 and memory    node 2: CPU 4, no memory, nearest to node 1
node 1: CPUs 2-3 and memory    node 3: memory, no CPU
"""

import hashlib
import os
import shlex
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path("/var/cache/hugeslab-tests")
CONFIG = "/etc/hugeslab/hugeslab.toml"
BOOT_PAGES = {0: 4, 1: 0, 3: 2}  # set aside on the kernel's command line, by node

# Under QEMU 7.2, an interrupt just after the kernel's cmpxchg16b can find garbage in the flags.
QEMU = """
    qemu-system-x86_64 -accel tcg,thread=single -M q35 -cpu Nehalem,-cx16
    -nodefaults -nic none -display none -no-reboot
""".split()
FOUR_NODES = """
    -smp 5,sockets=5 -m 1152M
    -object memory-backend-ram,id=m0,size=512M -numa node,nodeid=0,cpus=0-1,memdev=m0
    -object memory-backend-ram,id=m1,size=512M -numa node,nodeid=1,cpus=2-3,memdev=m1
    -numa node,nodeid=2,cpus=4
    -object memory-backend-ram,id=m3,size=128M -numa node,nodeid=3,memdev=m3
    -numa dist,src=0,dst=1,val=20 -numa dist,src=0,dst=2,val=30 -numa dist,src=0,dst=3,val=40
    -numa dist,src=1,dst=2,val=15 -numa dist,src=1,dst=3,val=40 -numa dist,src=2,dst=3,val=40
""".split()
ONE_NODE = "-smp 1 -m 512M".split()
# On a busy host the timer check can panic. NUMA balancing would add faults of its own.
KERNEL_ARGUMENTS = (
    "root=/dev/nvme0n1 rootwait rw init=/lib/systemd/systemd console=ttyS0 quiet panic=-1 "
    "mitigations=off no_timer_check numa_balancing=disable"
)


def write(path, text):
    """A line of a script."""
    return f"printf %s {shlex.quote(text)} >{path}\n"


def run_script(name, *arguments):
    subprocess.run([HERE / name, *arguments], check=True, stdin=subprocess.DEVNULL)


def dependencies(*debs):
    fields = [
        subprocess.check_output(["dpkg-deb", "-f", deb, "Depends"], text=True) for deb in debs
    ]
    return ",".join(sorted({each.split()[0] for field in fields for each in field.split(",")}))


def base_system(packages):
    """Kept between runs, until its scripts or the packages change."""
    scripts = [HERE / "base-system", HERE / "../debian.bash"]
    recipe = b"".join(map(Path.read_bytes, scripts)) + packages.encode()
    directory = CACHE / hashlib.sha256(recipe).hexdigest()[:16]
    if not (directory / "vmlinuz-6.12").exists():
        CACHE.mkdir(exist_ok=True)
        run_script("base-system", directory, packages)
    return directory


def released_package(build):
    script = HERE / "../../scripts/released"
    return subprocess.check_output([script, build, "package"], text=True).rstrip("\n")


def package(workdir, build):
    """$HUGESLAB_DEB names one that is already built."""
    if built := os.environ.get("HUGESLAB_DEB"):
        return built
    run_script("package", workdir, build)
    [built] = workdir.glob("hugeslab_*.deb")
    return built


class Image:
    """A disk with the package installed. A guest's writes to it are its own."""

    def __init__(self, workdir, build):
        with ThreadPoolExecutor() as threads:
            debs = threads.submit(package, workdir, build), threads.submit(released_package, build)
        new, released = (deb.result() for deb in debs)
        self.base, self.disk = base_system(dependencies(new, released)), workdir / "disk"
        programs = build / "tests/programs"
        run_script("disk", self.base / "root.tar", new, programs, self.disk, released)


class Guest:
    def __init__(self, image, machine, kernel, arguments):
        self.console = Path(tempfile.mkdtemp(dir=image.disk.parent), "console")
        self._port, theirs = socket.socketpair()
        self._port.settimeout(300)
        self._input = b""
        with theirs:
            self._qemu = subprocess.Popen(
                [*QEMU, *machine, "-kernel", image.base / f"vmlinuz-{kernel}"]
                + ["-append", f"{KERNEL_ARGUMENTS} {arguments}"]
                + ["-drive", f"file={image.disk},format=raw,if=none,id=disk,snapshot=on"]
                + ["-device", "nvme,drive=disk,serial=disk", "-serial", f"file:{self.console}"]
                + ["-chardev", f"socket,id=agent,fd={theirs.fileno()}", "-serial", "chardev:agent"],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
            )

    def wait_for_boot(self):
        self._read_result()
        self.run("systemctl is-system-running --wait || systemctl --failed")

    def _read_result(self):
        while self._input.count(b"\0") < 2:
            more = self._port.recv(65536)
            assert more, f"the guest is gone:\n{self.console.read_text()}"
            self._input += more
        output, status, self._input = self._input.split(b"\0", 2)
        return int(status), output.decode(errors="replace")

    def attempt(self, script):
        """The status and the output of a bash script, run as root under `set -e`."""
        self._port.sendall(script.encode() + b"\0")
        return self._read_result()

    def run(self, script):
        status, output = self.attempt(script)
        assert status == 0, f"{script}\n{output}"
        return output

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
        self._port.close()
