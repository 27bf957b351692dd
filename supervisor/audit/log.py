"""`AuditLog`: many threads' entries, committed in groups and sealed on time."""

import atexit
import os
from _queue import Empty, SimpleQueue
from _thread import LockType, allocate_lock
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, Self

from ...sandbox.errors import CanaryboxError
from ..state import open_home
from ..threads import start_quietly
from .chain import Seal
from .entry import Cleaner
from .errors import AuditError
from .redact import Redactor
from .store import Store

SEGMENT_BYTES = 8 << 20
# The promise is five seconds. The rest is for a busy disk.
SEAL_AFTER_SECONDS = 3.0
_BATCH_BYTES = 4 << 20
_GATHER_SECONDS = 0.0001
# In case the thread that should have woken a waiter was interrupted.
_LOOK_AGAIN_SECONDS = 0.02


class _Request:
    """One caller's entries, waiting for whichever thread commits next."""

    __slots__ = ("bodies", "durable", "error", "is_done", "wake")

    def __init__(self, bodies: list[bytes], durable: bool) -> None:
        self.bodies, self.durable, self.is_done = bodies, durable, False
        self.error: BaseException | None = None
        self.wake: SimpleQueue[None] = SimpleQueue()

    def wait(self, seconds: float) -> None:
        try:  # noqa: SIM105 (`suppress` would add a microsecond to each append)
            self.wake.get(True, seconds)
        except Empty:
            pass


class AuditLog:
    """Appends to the log of a state folder. Any number of threads and processes may do so."""

    def __init__(
        self, home: str | os.PathLike[str] | None = None, *, segment_bytes: int = SEGMENT_BYTES
    ) -> None:
        try:
            self.home = open_home(home)
        except CanaryboxError as error:
            raise AuditError(str(error)) from error
        self.redactor = Redactor()
        self._segment_bytes = segment_bytes
        self._is_closed = False
        self._start()
        with closing(self._store):
            self._store.commit([])
        if not self._store.is_sealed:  # a recovery entry, or what a killed writer left
            self._submit([])
        atexit.register(self._seal_unattended)

    def _start(self) -> None:
        """Set up what a forked child must not take over from its parent."""
        self._store = Store(self.home, self._segment_bytes)
        self._turn = allocate_lock()
        self._waiting: deque[_Request] = deque()
        self._served: deque[_Request] = deque()  # and still to be woken
        self._busy_threads = 0
        self._timer: LockType | None = None  # held until the timer is called off
        self._pid = os.getpid()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def key(self) -> str:
        """The log's first public key, in hex."""
        return self._store.identity

    def scrub(self, value: str) -> None:
        """Redact this text wherever it appears in a later entry."""
        self.redactor.add(value)

    def append(self, event: str, /, **fields: object) -> None:
        """Add one entry. It is on disk when this returns."""
        if "event" in fields:
            raise AuditError("cannot log the entry: the log sets the field 'event' itself")
        self._submit([Cleaner(self.redactor).encode({"event": event, **fields})])

    def extend(
        self, entries: Iterable[Mapping[str, object]], *, seal: bool = False, durable: bool = True
    ) -> None:
        """Add entries, each with an `event`, with one sync for every 4 MiB of them.

        With `seal`, the seal shares that sync: the cheapest way to end a session. Without
        `durable`, the entries are in the file when this returns, and on disk within 50 ms.
        """
        bodies, size = [], 0
        for entry in entries:
            bodies.append(text := Cleaner(self.redactor).encode(entry))
            if (size := size + len(text)) >= _BATCH_BYTES:
                self._submit(bodies)
                bodies, size = [], 0
        if seal:
            self._seal(bodies)
        elif bodies:
            self._submit(bodies, durable)

    def cleaned(self, value: object) -> Any:
        """The value as an entry would hold it, for a caller that logs or quotes it again."""
        cleaner = Cleaner(self.redactor)
        cleaner.encode({"event": "quote", "value": value})
        return cleaner.fields["value"]

    def write(self, drafts: list[bytes], *, durable: bool = True) -> None:
        """For the supervisor's own use: entries that a `Cleaner` has encoded."""
        self._submit(drafts, durable)

    def seal(self, *, receipt: str | None = None) -> Seal:
        """Sign all entries so far and erase the key that did it. `receipt` is a hex digest."""
        if receipt is None:
            return self._seal([])
        return self._seal([], receipt=bytes.fromhex(receipt).hex()[:64])

    def close(self) -> None:
        """Seal, and accept no more entries."""
        with self._take_turn():
            if self._is_closed:
                return
            self._is_closed = True
            atexit.unregister(self._seal_unattended)
            self._stop_timer()
            with closing(self._store):
                self._store.commit([], seal=True)

    def _take_turn(self) -> LockType:
        if self._pid != os.getpid():
            self._start()
        return self._turn

    def _submit(self, bodies: list[bytes], durable: bool = True) -> None:
        turn = self._take_turn()
        if self._busy_threads > 1 or turn.locked():
            self._queue(bodies, durable)
            return
        try:
            with turn:
                self._commit(bodies, durable)
        finally:
            if self._waiting:
                self._busy_threads = 1 + len(self._waiting)
                self._wake_next()

    def _queue(self, bodies: list[bytes], durable: bool) -> None:
        """Among other writers, whose entries can share a sync."""
        self._waiting.append(request := _Request(bodies, durable))
        try:
            self._await(request)
        finally:
            self._wake_served()
        if request.error:
            raise AuditError(str(request.error) or "the write was interrupted") from request.error

    def _await(self, request: _Request) -> None:
        turn, waiting, arrived = self._turn, self._waiting, 0
        while not request.is_done:
            if turn.locked():
                # Queueing for the lock would make a served thread sit through the next sync too.
                request.wait(_LOOK_AGAIN_SECONDS)
            elif arrived < (arrived := len(waiting)) < self._busy_threads:
                # Busy threads would settle into two groups that take turns. So while those just
                # served are still coming back, the last of them commits, or else the first in line.
                request.wait(_GATHER_SECONDS if self._first() is request else _LOOK_AGAIN_SECONDS)
            else:
                try:
                    with turn:
                        if not request.is_done:
                            self._commit_waiting(request)
                finally:
                    self._wake_next()

    def _commit_waiting(self, own: _Request) -> None:
        """Group commit: one sync serves every thread that arrived during the last one."""
        arrived = len(self._waiting)
        group: list[_Request] = []
        bodies: list[bytes] = []
        durable = False
        try:
            for _ in range(arrived):
                group.append(request := self._waiting.popleft())
                bodies += request.bodies
                durable = durable or request.durable
            self._commit(bodies, durable)
        except BaseException as error:
            for request in group:
                request.error = error
            raise
        finally:
            self._busy_threads = arrived + len(self._waiting)
            for request in group:
                request.is_done = True
            self._served.extend(request for request in group if request is not own)

    def _wake_served(self) -> None:
        """Each wakes one more. Woken at once, most would only go back to sleep for the GIL."""
        try:  # noqa: SIM105 (as in `wait`)
            self._served.popleft().wake.put(None)
        except IndexError:
            pass

    def _commit(self, bodies: list[bytes], durable: bool) -> None:
        self._check_open()
        self._store.commit(bodies, seal=not (self._timer or self._start_timer()), durable=durable)

    def _first(self) -> _Request | None:
        try:
            return self._waiting[0] if self._waiting else None
        except IndexError:
            return None

    def _wake_next(self) -> None:
        if request := self._first():
            request.wake.put(None)

    def _seal(self, bodies: list[bytes], **fields: str) -> Seal:
        with self._take_turn():
            self._check_open()
            seal = self._store.commit(bodies, fields, seal=True)
            self._stop_timer()
        self._wake_next()
        assert seal
        return seal

    def _check_open(self) -> None:
        if self._is_closed:
            raise AuditError("the log is closed")

    def _start_timer(self) -> bool:
        """False if no thread can start. The caller then seals."""
        if not self._timer:
            (timer := allocate_lock()).acquire()
            self._timer = timer if start_quietly(self._seal_when_due, timer) else None
        return self._timer is not None

    def _seal_when_due(self, timer: LockType) -> None:
        if not timer.acquire(timeout=SEAL_AFTER_SECONDS):
            self._seal_unattended()

    def _stop_timer(self) -> None:
        timer, self._timer = self._timer, None
        if timer:
            timer.release()

    def _seal_unattended(self) -> None:
        """From the timer, or at exit. A lasting failure reaches the caller's next write."""
        with self._take_turn():
            if not self._timer:
                return
            self._stop_timer()
            try:
                self._store.commit([], seal=True)
            except AuditError:
                self._start_timer()
