"""Looking at a sandboxed process from outside."""

import _socket
import fcntl
import os
import select
import stat
import struct
from contextlib import suppress
from functools import cache
from typing import Any

from ...sandbox import kernel
from ...sandbox.handle import exit_code_of
from ..text import printable

PIDFD_GET_INFO = 0xC040FF0B
PIDFD_INFO_EXIT = 1 << 3
INFO = struct.Struct("Q16xI32xi")
ASK_FOR_EXIT = INFO.pack(PIDFD_INFO_EXIT, 0, 0)
LONGEST_MESSAGE = 2048  # under PIPE_BUF, so a pipe with any room takes it without blocking


class Process:
    """The process that a thread belongs to."""

    def __init__(self, thread: int) -> None:
        self.thread = thread
        self.is_followed = False  # whether its end is awaited
        try:
            self.pid, self.pidfd = thread, kernel.pidfd_open(thread)
        except OSError:
            self.pid = status_field(thread, b"Tgid")
            self.pidfd = kernel.pidfd_open(self.pid)

    def parent(self) -> int:
        try:
            return self.info()[1] or status_field(self.pid, b"PPid")
        except OSError:
            return 0  # it has been killed meanwhile

    def exit_code(self) -> int | None:
        """Known from Linux 6.15 on, once the process has been reaped."""
        known, _, status = self.info()
        return exit_code_of(status) if known & PIDFD_INFO_EXIT else None

    def info(self) -> tuple[int, ...]:
        """Which facts the kernel gave, the parent and the wait status. All 0 before Linux 6.13."""
        try:
            return INFO.unpack(fcntl.ioctl(self.pidfd, PIDFD_GET_INFO, ASK_FOR_EXIT))
        except OSError:
            return 0, 0, 0

    def tell(self, argv: list[Any], reason: str) -> None:
        """Puts the reason for a refusal on its standard error, where an agent reads it."""
        command = " ".join(map(str, argv))[:200]
        line = os.fsencode(printable(f"canarybox: denied `{command}`: {reason}"))[:LONGEST_MESSAGE]
        with suppress(OSError):
            stream = kernel.syscall("pidfd_getfd", self.pidfd, 2)
            try:
                poller = select.poll()
                poller.register(stream, select.POLLOUT)
                if is_plain(stream) and poller.poll(0):
                    os.write(stream, line + b"\n")
            finally:
                os.close(stream)

    def close(self) -> None:
        os.close(self.pidfd)


def status_field(thread: int, name: bytes) -> int:
    descriptor = os.open(f"/proc/{thread}/status", os.O_RDONLY)
    try:
        status = os.read(descriptor, 512)
    finally:
        os.close(descriptor)
    # The kernel escapes a newline in the process's name, which comes first.
    return int(status.partition(b"\n%b:" % name)[2].partition(b"\n")[0])


@cache
def end_events() -> int:
    """A pidfd is readable at exit. Where the status follows, we wait for its hang-up instead."""
    major, minor, *_ = "".join(it if it.isdigit() else " " for it in os.uname().release).split()
    return select.EPOLLHUP if (int(major), int(minor)) >= (6, 15) else select.EPOLLIN


def is_plain(stream: int) -> bool:
    """We have rights that the process lacks, and must not lend them to, say, a netlink socket."""
    if not stat.S_ISSOCK(os.fstat(stream).st_mode):
        return True
    probe = _socket.socket(fileno=os.dup(stream))
    probe.close()
    return probe.family == _socket.AF_UNIX
