"""The sessions that are alive now, one file each in the state folder.

A session holds a lock on its file, so one that was killed is told apart without trusting a PID.
"""

import fcntl
import json
import os
import time
from _thread import allocate_lock
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..sandbox.paths import entries

FOLDER = "sessions"
STALE_SECONDS = 60  # far longer than the moment between a file's creation and its lock
_swept: set[str] = set()  # state folders. A sweep reads every live session's file


class Listing:
    def __init__(self, home: str, session: str, **facts: Any) -> None:
        os.makedirs(f"{home}/{FOLDER}", mode=0o700, exist_ok=True)
        if home not in _swept:
            for _ in live_sessions(home):
                pass  # where nobody runs `ps`, nothing else would clear away what killed ones left
            _swept.add(home)
        self.path = f"{home}/{FOLDER}/{session}"
        self.descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        facts = {"session": session, "pid": os.getpid(), "started": time.time(), **facts}
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX)
            self.offset = os.write(self.descriptor, json.dumps(facts).encode() + b"\n")
        except BaseException:
            self.close()
            raise
        self.inits: set[int] = set()
        self.lock = allocate_lock()

    def add(self, init: int) -> None:
        with self.lock:
            self.inits.add(init)
            self.publish()

    def remove(self, init: int) -> None:
        with self.lock:
            self.inits.discard(init)
            self.publish()

    def publish(self) -> None:
        # The second line names each sandbox's init. What a longer one left after it is ignored.
        os.pwrite(self.descriptor, " ".join(map(str, self.inits)).encode() + b"\n", self.offset)

    def close(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path)
        os.close(self.descriptor)


def live_sessions(home: str) -> Iterator[dict[str, Any]]:
    """Each one's facts, with `inits`. Files that killed sessions left are cleared away."""
    for entry in entries(f"{home}/{FOLDER}"):
        with suppress(FileNotFoundError, ValueError), open(entry, "rb") as file:
            # It is written only once it is locked, so this has to be looked at first.
            status = os.fstat(file.fileno())
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                yield json.loads(file.readline()) | {
                    "inits": list(map(int, file.readline().split()))
                }
            else:
                if status.st_size or time.time() - status.st_mtime > STALE_SECONDS:
                    os.unlink(entry)
