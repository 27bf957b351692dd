"""What can be seen of one exec from outside, from its notification to its stop."""

import os
from contextlib import suppress
from typing import Any

from ...sandbox import execs, kernel
from .process import Process

DELETED = " (deleted)"


class Sighting:
    """The caller waits for each step here, so only what the exec would destroy is read at once."""

    __slots__ = ("argv", "caller", "cwd", "handle", "image", "program", "root")

    def __init__(self, attempt: execs.Attempt, root: int) -> None:
        """Raises the error that the kernel would give, so a search of PATH is not traced."""
        self.handle: int | None = None  # on the program
        self.image: execs.Image | None = None
        self.root, self.cwd, self.program = root, "", ""
        memory = execs.Memory(thread := attempt.thread)
        if (path := execs.path_of(attempt, memory)) is not None:
            if path[:1] != "/":
                self.cwd = os.readlink(f"/proc/{thread}/cwd")
                path = f"{self.cwd}/{path}"
            self.handle = find(root, path)
        try:
            if self.handle is not None:
                self.argv = execs.argv_of(attempt, memory)
            self.caller = Process(thread)
        except OSError:
            self.let_go()
            raise

    def asked(self) -> dict[str, Any] | None:
        """The arguments of the action that it proposes, or None where only its stop can tell."""
        if self.handle is None:
            return None
        try:
            cwd = self.cwd or self.name_of(f"/proc/{self.caller.thread}/cwd")
        except OSError:
            cwd = ""  # it has died, or has loaded a program that we may not see. Neither will run.
        try:
            self.program = self.name_of(f"/proc/self/fd/{self.handle}")
        except OSError:
            return None  # a link has led to a path that is too long
        return {"argv": self.argv, "cwd": cwd, "program": self.program}

    def loaded(self) -> dict[str, Any]:
        """The same at the stop, from the kernel's own copy."""
        loaded = self.prepare().read()
        if loaded["cwd"].endswith(DELETED):
            loaded["cwd"] = self.name_of(f"/proc/{self.caller.pid}/cwd")
        if loaded["program"] != self.program:
            name = self.name_of(link := f"/proc/{self.caller.pid}/exe")
            # A parent that spawned it goes on before the stop, and may have moved the file by now.
            is_moved = self.program and name == self.name_of(own := f"/proc/self/fd/{self.handle}")
            loaded["program"] = self.program if is_moved and os.path.samefile(own, link) else name
        return loaded

    def name_of(self, link: str) -> str:
        """Without the kernel's mark on a removed file or folder, unless it is really so named."""
        if (name := os.readlink(link)).endswith(DELETED):
            with suppress(OSError):
                namesake = kernel.open_in(self.root, name)
                try:
                    if os.path.samestat(os.fstat(namesake), os.stat(link)):
                        return name
                finally:
                    os.close(namesake)
        return name.removesuffix(DELETED)

    def prepare(self) -> execs.Image:
        self.image = self.image or execs.Image(self.caller.pid)
        return self.image

    def let_go(self) -> None:
        if self.handle is not None:
            os.close(self.handle)
        if self.image:
            self.image.close()

    def close(self) -> None:
        self.let_go()
        if not self.caller.is_followed:
            self.caller.close()


def find(root: int, path: str) -> int | None:
    """A handle on a program inside. None if only a process inside could follow the path."""
    if path.startswith(("/proc/", "/dev/")) or f"{DELETED}/" in path:
        return None
    try:
        return kernel.open_in(root, path)
    except FileNotFoundError:
        # It may be a link into /proc/self. If not, this raises.
        os.close(kernel.open_in(root, path, os.O_NOFOLLOW))
    except OSError:
        pass
    return None
