"""inotify, which Python lacks. A descriptor or a watch that cannot be had is negative."""

import os
import struct
from collections.abc import Iterator

from .kernel import libc

IN_ATTRIB = 0x4
IN_OPEN = 0x20
IN_MOVED_FROM = 0x40
IN_MOVED_TO = 0x80
IN_CREATE = 0x100
IN_DELETE = 0x200
IN_Q_OVERFLOW = 0x4000
IN_ONLYDIR = 0x1000000
IN_DONT_FOLLOW = 0x2000000
IN_ISDIR = 0x40000000
IN_ONESHOT = 0x80000000
EVENT = struct.Struct("iIII")


def start() -> int:
    return int(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


def add_watch(descriptor: int, path: str, mask: int) -> int:
    return int(libc.inotify_add_watch(descriptor, os.fsencode(path), mask))


def pending(descriptor: int) -> Iterator[tuple[int, int, str]]:
    """Each event's watch, mask and name."""
    while descriptor >= 0:
        try:
            data = os.read(descriptor, 1 << 16)
        except BlockingIOError:
            return
        at = 0
        while at < len(data):
            watch, mask, _, length = EVENT.unpack_from(data, at)
            at += EVENT.size + length
            yield watch, mask, os.fsdecode(data[at - length : at].rstrip(b"\0"))
