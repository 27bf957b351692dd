"""Results that the state folder keeps, since the libraries that make them are slow to import."""

import marshal
import os
from _blake2 import blake2b  # `hashlib` would load OpenSSL
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .paths import contents


def cached(home: str, kind: str, name: str, inputs: object, make: Callable[[], Any]) -> Any:
    """What `make` gives: plain data that depends on the name and the inputs alone."""
    # The names of a kind share 256 files, so a runner with a new one for each job fills no disk.
    path = f"{home}/cache/{kind}-{blake2b(os.fsencode(name), digest_size=1).hexdigest()}"
    key = blake2b(repr((name, inputs, marshal.version)).encode()).digest()

    def sealed(body: bytes) -> bytes:
        return blake2b(key + body).digest() + body

    # The seal makes a torn or outdated file a miss, so writers need no lock and no rename.
    stored = contents(path)
    if stored == sealed(body := stored[len(key) :]):
        return marshal.loads(body)
    value = make()
    with suppress(OSError):
        os.makedirs(f"{home}/cache", mode=0o700, exist_ok=True)
        with open(path, "wb") as file:
            file.write(sealed(marshal.dumps(value)))
    return value
