"""Where the log's files are, and how they are read, held open and locked."""

import fcntl
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

from ..threads import without_signals
from .errors import Break

FOLDER = "audit"
HEAD = "head"
# Beside the log's folder, never in it, so that a copy of the log holds no private key.
KEYS = "audit.key"
LOCK = "audit.lock"
QUIET_SECONDS = 2


def segment_name(first_seq: int) -> str:
    return f"{first_seq:016d}.jsonl"


def open_to_read(path: str) -> int:
    # A log under examination may hold a FIFO where a file should be. That must fail, not hang.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise Break("this is not a regular file", os.path.basename(path))
    return descriptor


def read_part(path: str, offset: int, size: int) -> bytes:
    descriptor = open_to_read(path)
    try:
        return os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)


def read_steady(path: str) -> bytes:
    """A small file that a writer may be overwriting: read until two readings agree."""
    earlier = None
    while (data := read_part(path, 0, 4096)) != earlier:
        earlier = data
    return data


class Held:
    """A file that stays open between commits, and that a forked child never shares."""

    every: ClassVar[set["Held"]] = set()

    def __init__(self, flags: int) -> None:
        self._flags = flags
        self._descriptor: int | None = None

    def open(self, path: str) -> int:
        if self._descriptor is None:
            self._descriptor = os.open(path, self._flags, 0o600)
            self.every.add(self)
        return self._descriptor

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        self.every.discard(self)
        if descriptor is not None:
            os.close(descriptor)

    @classmethod
    def close_all(cls) -> None:
        for held in list(cls.every):
            held.close()


# A child that kept the lock's file open would keep the lock, were its parent killed holding it.
os.register_at_fork(after_in_child=Held.close_all)


class WriterLock:
    """Keeps out other writers."""

    def __init__(self, home: str) -> None:
        self._path = f"{home}/{LOCK}"
        self.file = Held(os.O_RDWR | os.O_CREAT)

    def __enter__(self) -> None:
        while True:
            self._descriptor = self.file.open(self._path)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            # Once the file is deleted, other writers lock a new one.
            if os.fstat(self._descriptor).st_nlink:
                return
            self.file.close()

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        self.file.close()


def await_log(home: str, tell: Callable[[str], None]) -> None:
    """Returns once no writer has the lock. One that was stopped in a commit keeps it."""
    path = f"{home}/{LOCK}"
    # What is wrong with the file is for the log to say, once it is opened.
    with suppress(OSError), open(path, "r+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            from threading import Timer

            notice = f"waiting for another process to let go of {path}. To find it, run: lslocks"
            timer = Timer(QUIET_SECONDS, tell, [notice])
            with suppress(RuntimeError):  # threads ran out
                without_signals(timer.start)
            try:
                fcntl.flock(file, fcntl.LOCK_SH)
            finally:
                timer.cancel()
