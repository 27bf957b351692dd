"""The one writer of the log's files. Each commit holds the lock that all processes share.

Sealing takes three durable steps, and the next writer finishes whichever a crash left undone:
1. append the seal, in the same write as the entries before it;
2. overwrite the head;
3. overwrite the key with its successor.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress

from ..files import sync, write_all, write_synced
from .chain import Chain, Seal
from .errors import AuditError, Break, failure
from .files import FOLDER, HEAD, KEYS, Held, WriterLock, segment_name
from .head import Head, sign_head
from .keys import Key, read_seeds
from .syncer import Syncer, sync_segment


def _check_entry(line: bytes) -> None:
    """As the verifier does, whose parser takes too long to import. `int` refuses NaN."""
    entry = json.loads(line, parse_constant=int)
    if not isinstance(entry.get("event"), str):
        raise ValueError("it has no event")
    if b"\\ud" in line or b"\\uD" in line:
        json.dumps(entry, ensure_ascii=False).encode()  # fails on half of a surrogate pair


class Store:
    """Not thread-safe: `AuditLog` lets one thread in at a time."""

    def __init__(self, home: str, segment_bytes: int) -> None:
        self.home, self.folder = home, f"{home}/{FOLDER}"
        self._segment_bytes = segment_bytes
        self._lock = WriterLock(home)
        self._segment = Held(os.O_WRONLY | os.O_APPEND)
        self._inode = 0
        self._syncer = Syncer()
        self._chain = Chain(self.folder)
        self._path = self._chain.path
        self.identity = ""  # the log's first public key
        self._head = b""  # as last checked or written
        self._stamp: object = None  # the segment's inode and size, as this writer left it

    @property
    def is_sealed(self) -> bool:
        return self._chain.is_sealed

    def commit(
        self,
        bodies: list[bytes],
        seal_fields: Mapping[str, str] = {},
        *,
        seal: bool = False,
        durable: bool = True,
    ) -> Seal | None:
        """Append the entries. Returns the latest seal."""
        try:
            self._syncer.check()
            with self._lock:
                self._commit(bodies, seal, durable, seal_fields)
        except Break as damage:
            raise AuditError(
                f"the log in {self.folder} is damaged, so nothing more is written to it "
                f"({damage}). `canarybox audit archive` sets it aside and starts a new one.",
                damage,
            ) from None
        except OSError as error:
            raise failure(f"write the log in {self.folder}", error) from error
        return self._chain.seal

    def _commit(
        self, bodies: list[bytes], seal: bool, durable: bool, seal_fields: Mapping[str, str]
    ) -> None:
        # A seal overwrites the head, so it must look at the head first or it would heal it.
        if seal or not self._is_as_left():
            self._catch_up()
        chain = self._chain
        before = chain.position
        stamp, self._stamp = self._stamp, None
        try:
            is_new_segment = not chain.offset
            data = chain.add_recovery() if chain.fragment or chain.torn else b""
            data += chain.add(bodies)
            is_full = chain.offset >= self._segment_bytes
            is_due = (seal or is_full) and not chain.is_sealed
            if not (is_due or seal_fields):
                self._stamp = self._append(data, is_new_segment, durable) if data else stamp
                return
            if not seal:
                self._read_head()
            key = self._sealing_key()[0]
            successor = key.successor()
            seal_line, sealed = chain.add_seal(key, successor, **seal_fields)
            self._append(data + seal_line, is_new_segment)
        except BaseException:
            # Whatever part reached the file is read back by the next commit, like a stranger's.
            chain.position = before
            raise
        self._publish(sealed, successor)
        if is_full:
            self._rotate()

    def _is_as_left(self) -> bool:
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return False
        return self._stamp == (status.st_ino, status.st_size)

    def _read_head(self) -> tuple[Head, Seal | None]:
        """The head, and its seal if the head is not the one that this writer last saw."""
        head = Head(self.folder)
        return head, None if head.stored == self._head else head.find_seal()

    def _catch_up(self) -> None:
        """Check what others wrote. Never reads behind the last seal, so size does not matter."""
        self._stamp, self._inode = None, 0
        self._segment.close()
        if not os.path.exists(f"{self.folder}/{HEAD}"):
            from .create import ensure_log

            ensure_log(self.home)
        head, moved_to = self._read_head()
        try:
            if head.log == self.identity:
                self._chain.confirm()
            if moved_to:
                self._chain = Chain.after(self.folder, moved_to)
            for _ in self._chain.read_on(_check_entry):
                pass
        except FileNotFoundError:
            raise Break("the segment is missing", self._chain.segment) from None
        self.identity, self._path = head.log, self._chain.path

        seal = self._chain.seal
        if seal and (moved_to or seal.seq != head.seq):
            key, is_stored = self._sealing_key()
            if seal.seq != head.seq or not is_stored:
                sync(f"{self.folder}/{seal.segment}")
                self._publish(seal, key)
                return
        self._head = head.stored

    def _sealing_key(self) -> tuple[Key, bool]:
        """The key that the last seal names, and whether the key file has got that far."""
        key = Key(read_seeds(self.home)[0])
        if key.public == self._chain.key:
            return key, True
        if (key := key.successor()).public == self._chain.key:
            return key, False
        raise Break("the private key does not belong to the last seal: the log was replaced", KEYS)

    def _append(self, data: bytes, is_new_segment: bool, durable: bool = True) -> object:
        if is_new_segment:
            sync(self.folder)
        descriptor = self._segment.open(self._path)
        write_all(descriptor, data)
        if durable:
            sync_segment(descriptor)
        else:
            self._syncer.sync_soon(self._path)
        self._inode = self._inode or os.fstat(descriptor).st_ino
        return self._inode, self._chain.offset

    def close(self) -> None:
        """Lets go of the files. A later commit opens them again."""
        self._lock.close()
        self._segment.close()

    def _publish(self, seal: Seal, key: Key) -> None:
        head = sign_head(self.identity, seal, key)
        write_synced(f"{self.folder}/{HEAD}", head)
        write_synced(f"{self.home}/{KEYS}", key.seed)
        self._head = head

    def _rotate(self) -> None:
        """Always follows a seal under the same lock, so other writers see the old file change."""
        from .protect import is_append_only, set_append_only

        path = f"{self.folder}/{segment_name(self._chain.seq)}"
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        if is_append_only(self.folder):
            # A service user may not. Root's next `audit protect` covers the new segment.
            with suppress(PermissionError):
                set_append_only(path)
