"""Path arithmetic on absolute, normalised strings."""

import errno
import os
from collections.abc import Container, Iterator

from .errors import CanaryboxError

MAX_LINKS = 40  # the kernel's own limit
# The kernel takes no path of 4,096 bytes. This leaves room for a name or two in the folder.
LONGEST_FOLDER = 3500
# Each folder above a guarded path takes a mount.
DEEPEST_FOLDER = 200


def within(path: str, folder: str) -> bool:
    """Whether the path is the folder or lies beneath it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def lineage(path: str) -> Iterator[str]:
    """The path, then each folder above it, without the root."""
    while len(path) > 1:
        yield path
        path = path.rpartition("/")[0]


def nearest(path: str, among: Container[str]) -> str | None:
    """The deepest member that the path is within."""
    while len(path) > 1:
        if path in among:
            return path
        path = path.rpartition("/")[0]
    return None


def is_too_deep(folder: str) -> bool:
    """Whether what lies in it is past our reach. A command still gets there, step by step."""
    return len(os.fsencode(folder)) > LONGEST_FOLDER or folder.count("/") > DEEPEST_FOLDER


def made_absolute(given: str | os.PathLike[str]) -> str:
    """A path that a user names for the supervisor's own use, with no `~` and no `..` left.

    To the kernel `link/..` is above the link's target, and to a shell's `cd` it is beside the link.
    Neither is chosen, since one would surprise, and the other follow a link that a command planted.
    """
    try:
        path = os.path.abspath(named := os.path.expanduser(given))
    except FileNotFoundError as error:
        raise CanaryboxError(f"cannot find {given}: the current folder has been deleted") from error
    if ".." in named and (real := os.path.realpath(named)) != os.path.realpath(path):
        raise CanaryboxError(f"{given} goes up from a symlink. Name either {real} or {path}")
    return path


def trace(path: str) -> tuple[str, dict[str, str]]:
    """The real path, and each symlink on the way there with its text.

    `os.path.realpath` gives only the first, and it matters who could have planted the links.
    """
    return walk(path)[:2]


def walk(path: str) -> tuple[str, dict[str, str], list[str]]:
    """As `trace`, and then each folder that a `..` steps out of, which could become a link."""
    links: dict[str, str] = {}
    turns: list[str] = []
    real, pending = "", path.split("/")[::-1]
    followed = 0
    while pending:
        name = pending.pop()
        if name in ("", "."):
            continue
        if name == "..":
            turns.append(real or "/")
            real = real.rpartition("/")[0]
            continue
        step = f"{real}/{name}"
        try:
            target = os.readlink(step)
        except OSError:
            real = step
            continue
        followed += 1
        if followed > MAX_LINKS:
            # The path is left on the looping link, where any use of it fails with ELOOP.
            return step, links, turns
        links[step] = target
        pending += target.split("/")[::-1]
        if target.startswith("/"):
            real = ""
    return real or "/", links, turns


def shut(path: str) -> str | None:
    """The folder on the way to the path that we cannot pass through, if there is one."""
    try:
        os.lstat(path)
    except PermissionError:
        return shut(parent(path)) or parent(path)
    except OSError:
        pass
    return None


def entries(folder: str) -> list[os.DirEntry[str]]:
    """What the folder holds, or nothing if it is absent or closed to us."""
    try:
        with os.scandir(folder) as listing:
            return list(listing)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP):
            return []
        raise


def contents(path: str) -> bytes:
    """A regular file's bytes, or none. A FIFO in a file's place must not hang a launch."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        return file.read()


def version(path: str) -> tuple[int, ...]:
    """Differs whenever the file's content may. The first two numbers say which file it is, and
    the last when it changed.
    """
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_ctime_ns
