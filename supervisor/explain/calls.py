"""The system calls that take a path, and what each of them wants with it."""

import os
import socket
import struct
from collections.abc import Iterator
from typing import Literal, NamedTuple

import pyseccomp

from ...sandbox.execs import Attempt, Memory
from ...sandbox.kernel import AT_FDCWD

# To `change` needs the file. To `create` needs it or, if it is absent, its folder. To `relink` is
# to add or replace a name, which needs the folder in any case, as to `remove` one does.
Need = Literal["look", "read", "run", "change", "create", "mkdir", "relink", "remove", "connect"]


class Use(NamedTuple):
    """By argument number."""

    need: Need
    path: int
    folder: int | None = None  # the descriptor that a relative path starts from
    flags: int | None = None  # those of `open`, which then decide the need


def plain(need: Need, names: str) -> dict[str, list[Use]]:
    return {name: [Use(need, 0)] for name in names.split()}


def at(need: Need, names: str) -> dict[str, list[Use]]:
    return {name: [Use(need, 1, 0)] for name in names.split()}


USES: dict[str, list[Use]] = {
    **plain("look", "stat lstat access readlink statfs chdir getxattr lgetxattr"),
    **at("look", "newfstatat statx faccessat faccessat2 readlinkat"),
    **plain("run", "execve"),
    **at("run", "execveat"),
    **plain("change", "truncate chmod chown lchown utime utimes setxattr lsetxattr"),
    **at("change", "fchmodat fchownat futimesat utimensat"),
    **plain("create", "creat"),
    **plain("mkdir", "mkdir"),
    **at("mkdir", "mkdirat"),
    **plain("relink", "mknod"),
    **at("relink", "mknodat"),
    **plain("remove", "unlink rmdir"),
    **at("remove", "unlinkat"),
    "open": [Use("read", 0, flags=1)],
    "openat": [Use("read", 1, 0, flags=2)],
    "openat2": [Use("read", 1, 0, flags=2)],
    "rename": [Use("remove", 0), Use("relink", 1)],
    "renameat": [Use("remove", 1, 0), Use("relink", 3, 2)],
    "renameat2": [Use("remove", 1, 0), Use("relink", 3, 2)],
    "link": [Use("look", 0), Use("relink", 1)],
    "linkat": [Use("look", 1, 0), Use("relink", 3, 2)],
    "symlink": [Use("relink", 1)],
    "symlinkat": [Use("relink", 2, 1)],
    "connect": [],
}
# A call that this architecture lacks gets a negative number, which no attempt has.
NAMES = {pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name): name for name in USES}


def paths_in(attempt: Attempt) -> Iterator[tuple[str, Need]]:
    """Absolute, as the caller sees them. Raises OSError if it has gone or passed a bad address."""
    name, memory = NAMES.get(attempt.call, ""), Memory(attempt.thread)
    if name == "connect" and (address := address_in(attempt, socket.AF_UNIX))[:1] > b"\0":
        path = os.fsdecode(address.partition(b"\0")[0])
        yield anchored(attempt, path, None), "connect"
    for use in USES.get(name, ()):
        if not (path := memory.string(attempt.arguments[use.path])):
            continue  # it is about a descriptor
        need = use.need
        if use.flags is not None:
            flags = attempt.arguments[use.flags]
            need = opening(
                struct.unpack("Q", memory.read(flags, 8))[0] if name == "openat2" else flags
            )
        yield anchored(attempt, path, use.folder), need


def loopback_port(attempt: Attempt) -> int | None:
    """The port, if this is a `connect` to 127.0.0.1 or ::1."""
    if NAMES.get(attempt.call) != "connect":
        return None
    four, six = (address_in(attempt, family) for family in (socket.AF_INET, socket.AF_INET6))
    if four[2:6] == b"\x7f\0\0\1" or six[6:22] == bytes(15) + b"\1":
        return int.from_bytes((four or six)[:2], "big")
    return None


def address_in(attempt: Attempt, family: int) -> bytes:
    """What follows the family in the address of a `connect`, if it is of this family."""
    size = min(attempt.arguments[2] & 0xFFFFFFFF, 128)
    address = Memory(attempt.thread).read(attempt.arguments[1], size) if size else b""
    return address[2:] if address[:2] == struct.pack("H", family) else b""


def opening(flags: int) -> Need:
    if flags & os.O_PATH:
        return "look"
    if flags & os.O_CREAT:
        return "create"
    return "change" if flags & (os.O_ACCMODE | os.O_TRUNC) else "read"


def anchored(attempt: Attempt, path: str, folder: int | None) -> str:
    if path.startswith("/"):
        return path
    # The kernel reads an int from the low half of the register.
    number = AT_FDCWD if folder is None else (attempt.arguments[folder] + 2**31) % 2**32 - 2**31
    start = "cwd" if number == AT_FDCWD else f"fd/{number}"
    return os.path.join(os.readlink(f"/proc/{attempt.thread}/{start}"), path)
