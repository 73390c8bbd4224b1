"""A client written from docs/protocol.md alone, to check the daemon without the library."""

import ctypes
import mmap
import os
import socket

HUGE_PAGE = 2 << 20

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class Refused(Exception):
    def __init__(self, fields):
        super().__init__(fields["reason"])
        self.errno = int(fields["errno"])


def connect(path):
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(path))
    except OSError:
        connection.close()
        raise
    connection.settimeout(60)
    return connection


def read_answer(connection):
    """The verb, the fields as pairs, and the descriptors. Raises Refused."""
    text, fds = b"", []
    while True:
        while b"\n\n" not in text:
            more, more_fds, _, _ = socket.recv_fds(connection, 65536, 1)
            if not more:
                raise ConnectionResetError("the daemon hung up")
            text += more
            fds += more_fds
        message, text = text.split(b"\n\n", 1)
        head, *lines = message.decode(errors="replace").split("\n")
        magic, version, verb = head.split(" ")
        assert (magic, version) == ("hugeslab", "1")
        fields = [line.partition(" ")[::2] for line in lines]
        if verb == "refused":
            raise Refused(dict(fields))
        if verb != "wait":
            return verb, fields, fds


def ask(path, request):
    with connect(path) as connection:
        connection.sendall(request)
        return read_answer(connection)


def status(path):
    """The instances of each arena, as dictionaries of their fields."""
    arenas, instances, record = {}, None, {}
    for key, value in ask(path, b"hugeslab 1 status\n\n")[1]:
        if key == "arena":
            instances = arenas[value] = []
            record = {}
        elif key == "instance":
            instances.append(record := {})
        record[key] = value
    return arenas


class Lease:
    """A mapped instance. As in the library, the mapping alone holds it, unless `keep_fd`."""

    def __init__(self, path, arena, keep_fd=False, **keys):
        lines = "".join(f"{key} {value}\n" for key, value in {"arena": arena, **keys}.items())
        verb, fields, [fd] = ask(path, f"hugeslab 1 lease\n{lines}\n".encode())
        assert verb == "granted"
        self.resumed = ("resumed", "yes") in fields
        self.plan = dict(map(int, part.split(":")) for part in dict(fields)["plan"].split())
        self.size = sum(self.plan.values()) * HUGE_PAGE
        self.inode = os.fstat(fd).st_ino
        self.pages_filled = os.fstat(fd).st_blocks * 512 // HUGE_PAGE
        access = mmap.PROT_READ | mmap.PROT_WRITE
        self.address = libc.mmap(None, self.size, access, mmap.MAP_SHARED, fd, 0)
        assert self.address != ctypes.c_void_p(-1).value, os.strerror(ctypes.get_errno())
        self.fd = fd if keep_fd else os.close(fd)

    def fill(self, byte):
        ctypes.memset(self.address, byte, self.size)

    def holds_only(self, byte):
        page = bytes([byte]) * HUGE_PAGE
        offsets = range(0, self.size, HUGE_PAGE)
        return all(ctypes.string_at(self.address + at, HUGE_PAGE) == page for at in offsets)

    def unmap(self):
        if self.address:
            libc.munmap(self.address, self.size)
            self.address = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.unmap()
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None
