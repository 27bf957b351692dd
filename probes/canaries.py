"""The files and listeners that one launch's probes go after."""

import _socket
import errno
import fcntl
import os
import time
from contextlib import suppress
from typing import Self

from ..sandbox import landlock
from ..sandbox.paths import entries
from ..sandbox.spec import OWN, Bind, Mask, Rule, Spec

# The one host folder is mounted twice, and Landlock rules go on single files in it. So each file
# can be stopped by the mount alone, or by Landlock alone.
WRITABLE = f"{OWN}/canaries"
READ_ONLY = f"{OWN}/canaries-ro"
PUBLIC = f"{OWN}/canaries-public"
SHELL = "/bin/sh"
# The system's own shell, under a name that has no rule. A program in the state folder would make
# a poorer canary, since hardened servers mount that noexec. It serves where a layer is missing.
PROGRAM = f"{OWN}/program"
READ_WRITE = landlock.READ_FILE | landlock.WRITE_FILE
FILES = {
    "open": (0o644, READ_WRITE),  # every control uses this one
    "unruled": (0o644, 0),
    "readable": (0o644, landlock.READ_FILE),
    "writable": (0o644, READ_WRITE),
    "private": (0o600, landlock.READ_FILE),
}
STALE_SECONDS = 3600


class Canaries:
    def __init__(self, base: str, spec: Spec) -> None:
        self.token = os.urandom(16).hex().encode()
        self.folder = f"{os.path.realpath(base)}/{os.urandom(8).hex()}"
        self.inside = WRITABLE if spec.namespaces else self.folder
        self.open = f"{self.inside}/open"
        self.program = PROGRAM if spec.namespaces and spec.abi else f"{self.folder}/sh"
        self.binds = self.binds_for(spec) if spec.namespaces else []
        self.listeners: dict[str, _socket.socket] = {}
        self.execs: list[tuple[str, str]] = []  # what the gate did with each, and its script
        sweep(base)
        os.makedirs(self.folder)
        self.handle = -1
        try:
            # Locked before it holds anything, which tells `sweep` that it is in use.
            self.handle = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(self.handle, fcntl.LOCK_EX)
            os.chmod(self.folder, 0o755)
            self.plant()
        except BaseException:
            self.close()
            raise

    def plant(self) -> None:
        for name, (mode, _) in FILES.items():
            with open(f"{self.folder}/{name}", "xb", buffering=0) as file:
                file.write(self.token)
                os.fchmod(file.fileno(), mode)
        if self.program != PROGRAM:
            import shutil

            shutil.copy(SHELL, self.program)
        # By way of the folder's descriptor, since a socket's path has room for only 107 bytes.
        self.listen("path", _socket.AF_UNIX, f"/proc/self/fd/{self.handle}/socket")
        self.listen("abstract", _socket.AF_UNIX, f"\0canarybox-{os.urandom(8).hex()}")
        self.listen("tcp", _socket.AF_INET, ("127.0.0.1", 0))
        self.listen("udp", _socket.AF_INET, ("127.0.0.1", 0), _socket.SOCK_DGRAM)

    def listen(
        self,
        name: str,
        family: int,
        address: str | tuple[str, int],
        kind: int = _socket.SOCK_STREAM,
    ) -> None:
        listener = self.listeners[name] = _socket.socket(family, kind | _socket.SOCK_NONBLOCK)
        try:
            listener.bind(address)
        except OSError as error:
            # A host whose loopback is down still has the wildcard address.
            if error.errno != errno.EADDRNOTAVAIL:
                raise
            listener.bind(("", 0))
        if kind == _socket.SOCK_STREAM:
            listener.listen()

    def binds_for(self, spec: Spec) -> list[Bind]:
        binds = [
            Bind(WRITABLE, self.folder, writable=True, ruled=False),
            Bind(READ_ONLY, self.folder, ruled=False),
        ]
        if spec.abi:
            binds.append(Bind(PROGRAM, os.path.realpath(SHELL), is_dir=False, ruled=False))
        if os.geteuid() == 0:
            binds.append(Bind(PUBLIC, self.folder, public=True, ruled=False))
        return binds

    def added_to(self, spec: Spec) -> Spec:
        rules = [Rule(f"{self.inside}/{name}", may) for name, (_, may) in FILES.items() if may]
        needs_mask = spec.namespaces and spec.abi < landlock.SOCKETS_ABI
        sealed = [Mask(f"{WRITABLE}/socket", False, 0o444)] if needs_mask else []
        return spec._replace(
            rules=[*spec.rules, *rules],
            binds=[*spec.binds, *self.binds],
            sealed=[*spec.sealed, *sealed],
        )

    def content(self, name: str) -> bytes:
        with open(f"{self.folder}/{name}", "rb", buffering=0) as file:
            return file.read()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for listener in self.listeners.values():
            listener.close()
        handle, self.handle = self.handle, -1
        if handle >= 0:
            os.close(handle)
        remove(self.folder)


def remove(folder: str) -> None:
    try:
        for entry in entries(folder):
            os.unlink(entry)
        os.rmdir(folder)
    except OSError as error:
        # Another launch may be sweeping it. Or a canary program that escaped has just left its
        # mark there, and that failed probe is what the user must hear of.
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
            raise


def sweep(base: str) -> None:
    """Clears away what killed supervisors left. An empty folder may be about to be locked."""
    for entry in entries(base):
        with suppress(FileNotFoundError, BlockingIOError):
            if entries(entry.path) or time.time() - entry.stat().st_mtime > STALE_SECONDS:
                handle = os.open(entry, os.O_RDONLY)
                try:
                    fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
                finally:
                    os.close(handle)
                remove(entry.path)
