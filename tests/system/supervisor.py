"""The part of systemd that a service talks to. tests/guest has the real one."""

import fcntl
import os
import socket
import subprocess
import threading


class Supervisor:
    """Collects notifications. Given a path to listen on, it also keeps a descriptor store."""

    def __init__(self, path, listen_on=None):
        self.messages = []  # since the last launch, a line each
        self.store = {}
        self._path = str(path)
        self._listener = None
        if listen_on:
            self._listener = socket.socket(socket.AF_UNIX)
            self._listener.bind(str(listen_on))
            self._listener.listen()
            os.chmod(listen_on, 0o666)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(self._path)
        os.chmod(path, 0o666)
        self._synced = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def _listen(self):
        while True:
            text, fds, _, _ = socket.recv_fds(self._socket, 65536, 1)
            if text == b"quit":
                return
            if text == b"sync":
                self._synced.set()
                continue
            lines = text.decode().splitlines()
            fields = dict(line.split("=", 1) for line in lines)
            if "FDSTORE" in fields and self._listener:
                self.store[fields["FDNAME"]] = fds.pop()
            if "FDSTOREREMOVE" in fields and fields["FDNAME"] in self.store:
                fds.append(self.store.pop(fields["FDNAME"]))
            for fd in fds:
                os.close(fd)
            self.messages += lines

    def sync(self):
        """Returns once every message sent so far has been handled."""
        self._synced.clear()
        self._socket.sendto(b"sync", self._path)
        self._synced.wait()

    def launch(self, command, env=None, **popen):
        self.sync()
        self.messages = []
        passed = [self._listener.fileno(), *self.store.values()] if self._listener else []
        # The shell knows the pid, and moves the descriptors to 3, 4, ... from out of their way.
        high = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3 + len(passed)) for fd in passed]
        moves = " ".join(f"{3 + i}<&{fd}-" for i, fd in enumerate(high))
        script = f'LISTEN_PID=$$ LISTEN_FDS={len(passed)} exec "$@" {moves}'
        env = {**os.environ, **(env or {}), "NOTIFY_SOCKET": self._path}
        try:
            return subprocess.Popen(
                ["bash", "-c", script if passed else 'exec "$@"', "-", *command],
                env=env,
                pass_fds=high,
                **popen,
            )
        finally:
            for fd in high:
                os.close(fd)

    def drop_store(self):
        """As systemd does once a service has stopped for good."""
        self.sync()
        while self.store:
            os.close(self.store.popitem()[1])

    def close(self):
        self.drop_store()
        self._socket.sendto(b"quit", self._path)
        self._thread.join()
        self._socket.close()
        if self._listener:
            self._listener.close()
