"""The log entries of observed execs, from each one's start to its end."""

import select
import time
from _thread import RLock
from collections.abc import Callable
from contextlib import suppress

from ..pipeline.call import Call, Result
from ..pipeline.stages import Pipeline
from .process import Process, end_events

# An end waits this long for another exec's start to share a write with. The sync follows in 20 ms.
LINGER_SECONDS = 0.005


class Running:
    def __init__(
        self, pipeline: Pipeline, events: select.epoll, observe: Callable[[Call, Result], None]
    ) -> None:
        self.pipeline, self.events, self.observe = pipeline, events, observe
        self.calls: dict[int, tuple[Call, Process]] = {}  # by pidfd
        self.pidfds: dict[int, int] = {}  # by PID
        self.drafts: list[bytes] = []  # the ends that are still to be written
        self.spent: list[Process] = []
        self.due: float | None = None
        self.lock = RLock()

    def patience(self) -> float:
        due = self.due
        return -1 if due is None else max(due - time.monotonic(), 0)

    def is_idle(self) -> bool:
        with self.lock:
            return not (self.calls or self.drafts)

    def begin(self, call: Call, process: Process) -> None:
        with self.lock:
            self.pipeline.begin(call, durable=False, after=self.take_drafts())
            self.calls[process.pidfd], self.pidfds[process.pid] = (call, process), process.pidfd
            process.is_followed = True

    def await_end(self, process: Process) -> None:
        """Once it runs, and nothing waits for us."""
        with self.lock:
            if process in self.calls.get(process.pidfd, ()):
                self.events.register(process.pidfd, end_events() | select.EPOLLONESHOT)
            self.let_go()

    def let_go(self) -> None:
        # Not as they end: a shell's next exec comes just then.
        while self.spent:
            process = self.spent.pop()
            with suppress(FileNotFoundError):
                self.events.unregister(process.pidfd)
            process.close()

    def superseded(self, pid: int) -> None:
        if (pidfd := self.pidfds.get(pid)) is not None:
            self.ended(pidfd, "it went on to exec another program")

    def ended(self, pidfd: int, reason: str = "") -> None:
        with self.lock:
            if pidfd not in self.calls:
                return
            call, process = self.calls.pop(pidfd)
            del self.pidfds[process.pid]
            code = process.exit_code()
            self.spent.append(process)
            output = (
                {"exit_code": code} if code is not None else {"reason": reason} if reason else {}
            )
            # Before Linux 6.15, only a process's parent learns how it ended.
            self.finished(call, Result("error" if code else "ok" if output else "ended", output))

    def finished(self, call: Call, result: Result) -> None:
        with self.lock:
            call.ended = time.monotonic()
            self.drafts += self.pipeline.ending(call, result)
            self.due = self.due or call.ended + LINGER_SECONDS
        self.observe(call, result)

    def take_drafts(self) -> list[bytes]:
        drafts, self.drafts, self.due = self.drafts, [], None
        return drafts

    def flush(self) -> None:
        with self.lock:
            self.let_go()
            if drafts := self.take_drafts():
                self.pipeline.log.write(drafts, durable=False)

    def catch_up(self) -> None:
        """Writes the end of each process that has ended, without waiting for the gate to see it."""
        with self.lock:
            poller = select.poll()
            for pidfd in self.calls:
                poller.register(pidfd, end_events())
            for pidfd, _ in poller.poll(0):
                self.ended(pidfd)
            self.flush()

    def close(self) -> None:
        for pidfd in list(self.calls):
            self.ended(pidfd)
        self.flush()
