"""The main job: an unmodified Redis takes and churns 500 MB without page faults."""

import random
import re
import socket
from pathlib import Path

from harness import among_cpus, wait_until

KEYS = 250_000


class Redis:
    def __init__(self, spawn, workdir, name, env, cpus=None):
        path = workdir / name
        flags = ["--port", "0", "--unixsocket", path, "--dir", workdir, "--save", ""]
        flags += ["--enable-debug-command", "yes", "--logfile", "log", "--rdbcompression", "no"]
        command = ["redis-server", *flags]
        self.process = spawn(among_cpus(cpus, command, env)) if cpus else spawn(command, env=env)
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(120)
        wait_until(lambda: self._socket.connect_ex(str(path)) == 0, "Redis accepts")
        with self._socket:
            self._stream = self._socket.makefile("rwb")
        wait_until(lambda: self.ask("PING") == "+PONG", "Redis has loaded")

    def pipeline(self, commands):
        for words in commands:
            parts = (b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
            self._stream.write(b"*%d\r\n%s" % (len(words), b"".join(parts)))
        self._stream.flush()
        return [self._stream.readline().strip() for _ in commands]

    def ask(self, command):
        (reply,) = self.pipeline([command.encode().split()])
        return (self._stream.read(int(reply[1:]) + 2) if reply[:1] == b"$" else reply).decode()

    def info(self, field):
        return re.search(rf"^{field}:(\S+)", self.ask("INFO"), flags=re.M)[1]

    def faults(self):
        """Minor and major, of all its threads."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[7]) + int(fields[9])


def write(redis, keys, rng):
    """Strings from 1 B to 256 KiB, hashes and lists. Returns the bytes of their values."""
    noise, total, batch = rng.randbytes(256 << 10), 0, []
    for key in keys:
        name = b"key:%d" % key
        value = noise[
            : rng.randint(1, rng.choices([64, 2048, 16384, len(noise)], [40, 45, 14.6, 0.4])[0])
        ]
        total += len(value)
        store = rng.choice(
            [[b"SET", name], [b"SET", name], [b"HSET", name, b"f"], [b"RPUSH", name]]
        )
        batch += [[b"DEL", name], [*store, value]]
        if len(batch) == 500:
            assert not [reply for reply in redis.pipeline(batch) if reply[:1] not in b"+:"]
            batch = []
    return total


def test_no_faults_among_256_possible_cpus(spawn, workdir, arena):
    redis = Redis(spawn, workdir, "only", arena(size="256MiB"), cpus=256)
    before = redis.faults()
    rng = random.Random(2)
    assert write(redis, range(KEYS // 4), rng) > 0.5 * (256 << 20)
    write(redis, [rng.randrange(KEYS // 4) for _ in range(KEYS // 4)], rng)
    assert redis.faults() - before < 50


def test_no_faults_and_then_a_faithful_dump(spawn, workdir, arena):
    redis = Redis(spawn, workdir, "first", arena(size="1GiB"))
    before = redis.faults()
    rng = random.Random(1)
    assert write(redis, range(KEYS), rng) > 500_000_000
    write(redis, [rng.randrange(KEYS) for _ in range(KEYS)], rng)
    faults = redis.faults() - before
    print(f"{faults} page faults")
    assert faults < 50

    digest = redis.ask("DEBUG DIGEST")
    assert redis.ask("BGSAVE").startswith("+")
    write(redis, range(10_000), rng)
    wait_until(lambda: redis.info("rdb_bgsave_in_progress") == "0", "it has saved", timeout=120)
    assert redis.info("rdb_last_bgsave_status") == "ok"
    assert Redis(spawn, workdir, "second", None).ask("DEBUG DIGEST") == digest
