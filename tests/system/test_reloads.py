"""What `size` proposes for real servers lasts through reloads under load, without a complaint."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from command import hugeslab, plain_environment, status
from harness import wait_until
from prometheus import expect_alerts, samples

WORKLOADS = Path(__file__).parent / "workloads"
CLIENTS = 8


def children_of(pid):
    return {int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()}


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class Server:
    """It listens on the socket `sock`, writes `pid`, and logs to `log` or standard error."""

    requests = 200  # for each client, before the first reload

    def __init__(self, folder):
        self.folder = folder

    def connect(self):
        client = socket.socket(socket.AF_UNIX)
        client.settimeout(30)
        try:
            client.connect(str(self.folder / "sock"))
        except OSError:
            client.close()
            raise
        return client

    def exchange(self, request):
        with self.connect() as client, client.makefile("rb") as replies:
            client.sendall(request)
            return replies.read()

    def is_ready(self):
        with contextlib.suppress(OSError, ValueError):
            self.ask(random.Random(0))
            return self.pid
        return None

    @property
    def pid(self):
        return int((self.folder / "pid").read_text())

    def reload(self):
        """A client that has yet to finish its request keeps an old worker beside the new."""
        old = children_of(self.pid)
        with self.connect() as slow, slow.makefile("rb") as reply:
            slow.sendall(b"GET /page HTTP/1.0\r\n")
            self.ask(random.Random(0))  # so the slow one has been accepted
            os.kill(self.pid, self.reload_signal)
            wait_until(lambda: len(children_of(self.pid) - old) == len(old), "it has new workers")
            slow.sendall(b"\r\n")
            assert b" 200 " in reply.readline()
        wait_until(lambda: not children_of(self.pid) & old, "the old workers have ended")


class Nginx(Server):
    reload_signal = signal.SIGHUP

    def command(self):
        text = (WORKLOADS / "nginx.conf").read_text().replace("@SOCKET@", str(self.folder / "sock"))
        text = text.replace("nginx.pid", "pid").replace("error.log", "log")
        (self.folder / "nginx.conf").write_text(text)
        self.page = random.Random(1).randbytes(20_000)
        (self.folder / "page").write_bytes(self.page)
        return ["/usr/sbin/nginx", "-p", self.folder, "-c", "nginx.conf", "-e", "log"]

    def ask(self, _):
        assert self.exchange(b"GET /page HTTP/1.0\r\n\r\n").endswith(self.page)


class HAProxy(Server):
    reload_signal = signal.SIGUSR2

    def command(self):
        text = (WORKLOADS / "haproxy.cfg").read_text().replace("@FOLDER@", str(self.folder))
        (self.folder / "haproxy.cfg").write_text(text)
        return ["/usr/sbin/haproxy", "-W", "-p", "pid", "-f", self.folder / "haproxy.cfg"]

    def ask(self, _):
        assert self.exchange(b"GET /page HTTP/1.0\r\n\r\n").endswith(b"\r\n\r\nserved")


class Redis(Server):
    def command(self):
        flags = "--port 0 --unixsocket sock --pidfile pid --logfile log --loglevel warning --save"
        return ["redis-server", *flags.split(), ""]

    def say(self, *commands):
        return self.exchange("".join(f"{each}\r\n" for each in (*commands, "QUIT")).encode())

    def ask(self, rng):
        sets = [f"SET {rng.randrange(3000)} {'x' * rng.randrange(1, 4000)}" for _ in range(10)]
        assert self.say(*sets) == b"+OK\r\n" * 11

    def reload(self):
        """It has no such signal. Its settings change in place, and it forks to save."""
        assert self.say("CONFIG SET hz 50", "BGSAVE").count(b"+") == 3
        wait_until(lambda: b"rdb_bgsave_in_progress:0" in self.say("INFO"), "it has saved")
        assert b"rdb_last_bgsave_status:ok" in self.say("INFO")
        (self.folder / "dump.rdb").unlink()


@contextlib.contextmanager
def under_load(server):
    """Yields a function that waits for so many more requests. None may fail."""
    done, failures, stop = [], [], threading.Event()

    def client(seed):
        rng = random.Random(seed)
        while not stop.is_set():
            try:
                server.ask(rng)
            except (OSError, AssertionError) as failure:
                failures.append(failure)
            done.append(seed)

    def wait_for(requests):
        goal = len(done) + CLIENTS * requests
        wait_until(lambda: len(done) >= goal or failures, "the load has gone on")

    clients = [threading.Thread(target=client, args=[seed]) for seed in range(CLIENTS)]
    for each in clients:
        each.start()
    try:
        yield wait_for
    finally:
        stop.set()
        for each in clients:
            each.join()
    assert not failures


@contextlib.contextmanager
def running(server, launcher):
    """Yields the launcher's process. Afterwards all has ended."""
    command = [*launcher, "--", *server.command()]
    with (server.folder / "log").open("w") as log:
        options = {"cwd": server.folder, "stderr": log, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen(command, env=plain_environment(), **options)
    pid = None
    try:
        pid = wait_until(server.is_ready, "the server answers")
        yield process
    finally:
        os.kill(pid or process.pid, signal.SIGTERM)
        process.wait(30)
        wait_until(lambda: not is_running(pid), "the server has ended")
        (server.folder / "pid").unlink(missing_ok=True)
        print((server.folder / "log").read_text())


@pytest.mark.parametrize("kind", [Redis, Nginx, HAProxy])
def test_the_proposal_lasts_through_reloads(build, daemon, workdir, kind):
    server = kind(workdir)
    # The trial sees no reload, as a user's would not.
    with running(server, [build.cli, "size"]) as sizing, under_load(server) as wait_for:
        wait_for(server.requests)
    with sizing.stdout:
        proposal = sizing.stdout.read()
    print(proposal)

    hugeslabd = daemon(proposal)
    config = ["--config", hugeslabd.config]
    assert hugeslab(build.cli, "check", *config).stderr == ""
    with running(server, [build.cli, "run", *config]) as process, under_load(server) as wait_for:
        process.stdout.close()
        wait_for(server.requests)
        for _ in range(3):
            server.reload()
            assert hugeslabd.run("--reload").returncode == 0
            wait_for(20)

        family = [server.pid, *children_of(server.pid)]
        for pid in family:
            figures = status(build, pid)
            assert (figures["backing"], figures["findings"]) == ("reserved", [])
        assert status(build, *config)["findings"] == []
        expect_alerts(samples(hugeslab(build.cli, "metrics", *family, *config).stdout), [], 30)
        findings = json.loads(hugeslab(build.cli, "doctor", "--json", *config).stdout)["findings"]
        assert [each for each in findings if each["level"] != "ok"] == []
    assert "hugeslab:" not in (workdir / "log").read_text()
