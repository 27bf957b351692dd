"""Small private files that a crash leaves either old or new, and never half written."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def write_synced(path: str, data: bytes, flags: int = 0) -> None:
    """Write over the start of a file, in place.

    The log's head and keys fit one sector, which a disk writes whole or not at all. Unlike a
    rename, this needs no free space and leaves no old key in a freed block.
    """
    descriptor = os.open(path, os.O_WRONLY | flags, 0o600)
    try:
        write_all(descriptor, data)
        os.fdatasync(descriptor)
    finally:
        os.close(descriptor)


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Keeps out the other threads and processes that want to change `path`."""
    descriptor = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        # A child that another thread forked meanwhile would keep the lock past our close.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


@contextmanager
def staged(path: str, data: bytes) -> Iterator[str]:
    """A synced draft beside `path`, for the caller to put in its place."""
    draft = f"{path}.{os.urandom(8).hex()}.new"
    try:
        write_synced(draft, data, os.O_CREAT | os.O_EXCL)
        yield draft
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
    sync(os.path.dirname(path))


def ensure_key(path: str) -> str:
    """Writes 256 random bits in hex, unless the file exists. Of several racers, one wins."""
    if not os.path.exists(path):
        with staged(path, f"{os.urandom(32).hex()}\n".encode()) as draft, suppress(FileExistsError):
            os.link(draft, path)
    return path
