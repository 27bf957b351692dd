"""Results that the state folder keeps, since the libraries that make them are slow to import."""

import marshal
import os
import sys
import time
from _blake2 import blake2b  # `hashlib` would load OpenSSL
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .paths import contents, version

STARTED = time.time_ns()


def cached(home: str, kind: str, name: str, inputs: object, make: Callable[[], Any]) -> Any:
    """What `make` gives: plain data that depends on the name, the inputs and the code."""
    # The names of a kind share 256 files, so a runner with a new one for each job fills no disk.
    path = f"{home}/cache/{kind}-{blake2b(os.fsencode(name), digest_size=1).hexdigest()}"
    key = blake2b(repr((name, inputs, __file__, marshal.version)).encode()).digest()

    def sealed(body: bytes) -> bytes:
        return blake2b(key + body).digest() + body

    # The seal makes a torn or outdated file a miss, so writers need no lock and no rename.
    stored = contents(path)
    if stored == sealed(body := stored[len(key) :]):
        value, makers = marshal.loads(body)
        if all(version(file) == seen for file, seen in makers.items()):
            return value
    value, makers = make(), loaded_code()
    # A process that outlasts an upgrade runs the old code, and must not speak for the new.
    if any(seen and seen[-1] > STARTED for seen in makers.values()):
        return value
    with suppress(OSError):
        os.makedirs(f"{home}/cache", mode=0o700, exist_ok=True)
        # Whatever has the name, be it a link or a FIFO, is replaced and not written to.
        with suppress(FileNotFoundError):
            os.unlink(path)
        with open(path, "xb") as file:
            file.write(sealed(marshal.dumps((value, makers))))
    return value


def loaded_code() -> dict[str, tuple[int, ...]]:
    """Our modules and the libraries', as they are on disk. An upgrade of any outdates a result."""
    files = (
        getattr(module, "__file__", None)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in sys.stdlib_module_names
    )
    return {file: version(file) for file in files if isinstance(file, str)}
