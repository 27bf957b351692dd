"""Starting threads, waking them, and waiting."""

import _thread
import os
import select
from collections.abc import Callable, Iterable

from ..sandbox import signals as signal

MAX_SECONDS = 10**9  # the kernel's timers hold no more


def without_signals(start: Callable[..., object], *arguments: object) -> None:
    """A thread that `start` starts inherits this mask, and so never takes the caller's signals."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, range(1, signal.SIGSYS + 1))
    try:
        start(*arguments)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def start_quietly(work: Callable[..., None], *arguments: object) -> bool:
    """False if no thread can start, at a process limit or at exit."""
    try:
        # `threading` would make the caller wait until the thread runs.
        without_signals(_thread.start_new_thread, work, arguments)
    except RuntimeError:
        return False
    return True


class Flag:
    """Raised once, from any thread, and seen by whoever polls it."""

    descriptor = -1

    def __init__(self) -> None:
        self.descriptor = os.eventfd(0)
        self.is_raised = False

    def fileno(self) -> int:
        return self.descriptor

    def set(self) -> None:
        self.is_raised = True
        os.eventfd_write(self.descriptor, 1)

    def close(self, close: Callable[[int], None] = os.close) -> None:
        """Only once no thread can still poll it. Where that is not known, leave it to `__del__`."""
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            close(descriptor)

    __del__ = close


def readable(descriptors: Iterable[int], seconds: float | None) -> set[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    patience = None if seconds is None else min(max(seconds, 0) * 1000, 2**31 - 1)
    return {descriptor for descriptor, _ in poller.poll(patience)}
