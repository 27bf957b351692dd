"""Reads a policy file. One that has not changed since the last launch is not parsed again."""

import marshal
import os
from _blake2 import blake2b
from collections.abc import Callable
from typing import Any

from ...sandbox.cache import cached
from ...sandbox.errors import CanaryboxError
from ...sandbox.paths import made_absolute
from . import Loaded

MAX_BYTES = 1 << 20
NONCE_BYTES = 12


class PolicyError(CanaryboxError):
    """A policy that cannot be read, or that does not fit the schema."""


def read_document(file: str, home: str = "", kind: str = "policy") -> Loaded:
    """As it is written, without the profiles that it extends. `home` has the cache, if any."""
    if not file:
        raise PolicyError("cannot read the policy: its name is empty")
    try:
        path = made_absolute(file)
        with open(path, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"cannot read the policy {file}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise PolicyError(f"{file}: the policy is larger than {MAX_BYTES >> 20} MiB")

    def parse() -> Loaded:
        from .file import parse_document

        return parse_document(file, data)

    # A pipe, as from `--policy <(...)`, has nothing to protect, and is not meant for the disk.
    if not os.path.isfile(path):
        return parse()
    loaded = remembered(home, kind, f"{path} as {file}", data, parse) if home else parse()
    return loaded._replace(files=[path])


def remembered(home: str, kind: str, name: str, data: bytes, parse: Callable[[], Loaded]) -> Loaded:
    """Only the file's own bytes open the copy, so that no secret in it outlasts the file."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    cipher = AESGCM(blake2b(data, digest_size=32).digest())

    def locked() -> tuple[bytes, bytes]:
        nonce = os.urandom(NONCE_BYTES)
        fields: Any = tuple(parse())
        return nonce, cipher.encrypt(nonce, marshal.dumps(fields), None)

    nonce, copy = cached(home, kind, name, data, locked)
    return Loaded(*marshal.loads(cipher.decrypt(nonce, copy, None)))
