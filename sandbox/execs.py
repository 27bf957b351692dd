"""Holds each exec in a sandbox twice: when it is asked for, and before its first instruction.

The first hold is a seccomp notification. What it shows is the caller's memory, which another
thread can still rewrite. So the caller is traced through the call, and held again at the exec
stop, where the arguments are the kernel's own copy and nothing else is running in the process.
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
from contextlib import suppress
from typing import Any

from . import kernel
from . import signals as signal
from .kernel import WALL

NOTIF_RECV = 0xC0502100
NOTIF_SEND = 0xC0182101
NOTIF_ID_VALID = 0x40082102
NOTIF_FLAG_CONTINUE = 1
NOTIFICATION = struct.Struct("QI4xi12x6Q")
RESPONSE = struct.Struct("QqiI")

PTRACE_DETACH = 17
PTRACE_SEIZE = 0x4206
PTRACE_INTERRUPT = 0x4207
PTRACE_O_TRACEEXEC = 0x10
PTRACE_O_EXITKILL = 0x100000
PTRACE_EVENT_EXEC = 4
WNOTHREAD = 0x20000000
# The stop is most often some 20 microseconds away, and to be woken for it takes longer than that.
LOOKS = (*[WALL | WNOTHREAD | os.WNOHANG] * 30, WALL | WNOTHREAD)

PAGE = 4096
CHUNK = 16 * PAGE
Page = ctypes.c_char * PAGE
SPAN = struct.Struct("QQ")
LONGEST_STRING = 32 * PAGE  # the kernel's MAX_ARG_STRLEN
MOST_BYTES = 6 << 20  # the most that the kernel takes as arguments


class Attempt:
    """A thread that waits in a system call for our answer."""

    __slots__ = ("arguments", "call", "id", "thread")

    def __init__(self, fields: tuple[int, ...]) -> None:
        self.id, self.thread, self.call = fields[:3]
        self.arguments = fields[3:]


class Memory(dict[int, bytes]):
    """Another process's pages, by number, each read once. Raises OSError where the kernel would."""

    def __init__(self, thread: int) -> None:
        self.thread = thread

    def __missing__(self, number: int) -> bytes:
        buffer = Page()
        here, there = SPAN.pack(ctypes.addressof(buffer), PAGE), SPAN.pack(number * PAGE, PAGE)
        # Unlike /proc/PID/mem, this also works on a process that is not dumpable.
        kernel.syscall("process_vm_readv", self.thread, here, 1, there, 1)
        return self.setdefault(number, buffer.raw)

    def read(self, address: int, size: int) -> bytes:
        number, start = divmod(address, PAGE)
        data = self[number][start : start + size]
        return (
            data if len(data) == size else data + self.read(address + len(data), size - len(data))
        )

    def string(self, address: int) -> str:
        number, start = divmod(address, PAGE)
        data = self[number]
        while (end := data.find(0, start)) < 0:
            if len(data) - start > LONGEST_STRING:
                raise OSError(errno.E2BIG, "the string is too long")
            data += self[number := number + 1]
        return data[start:end].decode("utf-8", "surrogateescape")

    def strings(self, address: int) -> list[str]:
        found: list[str] = []
        size = 0
        while address:
            # The pointers up to the end of this page, or the one that straddles it.
            table = self.read(address, -address % PAGE & ~7 or 8)
            for pointer in memoryview(table).cast("Q"):
                if not pointer:
                    return found
                found.append(word := self.string(pointer))
                if (size := size + len(word) + 9) > MOST_BYTES:
                    raise OSError(errno.E2BIG, "the arguments are too long")
            address += len(table)
        return found


class Listener:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def fileno(self) -> int:
        return self.descriptor

    def receive(self, events: int) -> Attempt | None:
        """`events` is what a poll gave. None if no caller waits, or if it has given up since."""
        # POLLERR says only that a signal cut the kernel's look short. To ask now would block.
        if not events & select.POLLIN:
            return None
        buffer = bytearray(NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, NOTIF_RECV, buffer)
        except (FileNotFoundError, InterruptedError):
            return None
        return Attempt(NOTIFICATION.unpack(buffer))

    def confirm(self, attempt: Attempt) -> None:
        """Raises OSError unless the caller still waits, and so its number is still its own."""
        fcntl.ioctl(self.descriptor, NOTIF_ID_VALID, attempt.id.to_bytes(8, "little"))

    def answer(self, attempt: Attempt, code: int) -> None:
        """Fails the call with this errno or, with 0, lets it go on unwatched."""
        response = RESPONSE.pack(attempt.id, 0, -code, 0 if code else NOTIF_FLAG_CONTINUE)
        try:
            fcntl.ioctl(self.descriptor, NOTIF_SEND, response)
        except FileNotFoundError:
            return  # the caller has been killed

    def let_through(self, attempt: Attempt) -> bool:
        """Lets an exec go on, traced. If that works, the same thread must then `await_exec`."""
        try:
            self.confirm(attempt)
            options = PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL
            kernel.syscall("ptrace", PTRACE_SEIZE, attempt.thread, 0, options)
        except OSError:
            self.answer(attempt, errno.EPERM)
            return False
        self.answer(attempt, 0)
        # Without this, an exec that fails would run on, and never stop for us to let go of it.
        try:  # noqa: SIM105 (the kernel is loading, and each microsecond now delays the program)
            kernel.syscall("ptrace", PTRACE_INTERRUPT, attempt.thread)
        except ProcessLookupError:
            pass
        return True


def await_exec(thread: int, leads: bool = True) -> bool:
    """Whether the exec worked. If so its process is held, for this thread to `release` or `kill`.

    `leads` is whether the caller is its process's first thread. If not, it takes over that one's
    number on the way, and this must run in a thread that has no children.
    """
    try:
        for flags in LOOKS:
            pid, status = os.waitpid(thread if leads else -1, flags)
            if pid:
                break
    except ChildProcessError:
        return False
    event = status >> 16
    if os.WIFSTOPPED(status) and event != PTRACE_EVENT_EXEC:
        release(pid, 0 if event else os.WSTOPSIG(status))
    return event == PTRACE_EVENT_EXEC


def path_of(attempt: Attempt, memory: Memory) -> str | None:
    """The path that an `execve` asks for, or None for `execveat`."""
    return memory.string(attempt.arguments[0]) if attempt.call == kernel.number("execve") else None


def argv_of(attempt: Attempt, memory: Memory) -> list[str]:
    # The kernel turns an empty list into one empty word.
    return memory.strings(attempt.arguments[1]) or [""]


class Image:
    """What a process is about to run. Open it while the kernel loads, and read it at the stop."""

    def __init__(self, pid: int) -> None:
        self.folder = f"/proc/{pid}"
        self.descriptor = os.open(f"{self.folder}/cmdline", os.O_RDONLY)

    def read(self) -> dict[str, Any]:
        words = more = os.read(self.descriptor, CHUNK)
        while len(more) == CHUNK:
            words += (more := os.read(self.descriptor, CHUNK))
        return {
            "argv": words.decode("utf-8", "surrogateescape").split("\0")[:-1],
            "cwd": os.readlink(f"{self.folder}/cwd"),
            "program": os.readlink(f"{self.folder}/exe"),
        }

    def close(self) -> None:
        os.close(self.descriptor)


def release(pid: int, pending_signal: int = 0) -> None:
    try:
        kernel.syscall("ptrace", PTRACE_DETACH, pid, 0, pending_signal)
    except ProcessLookupError:
        collect(pid)


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    collect(pid)


def collect(pid: int) -> None:
    """A dead process reaches its parent only once its tracer has waited for it."""
    with suppress(ChildProcessError):
        os.waitpid(pid, WALL | WNOTHREAD)
