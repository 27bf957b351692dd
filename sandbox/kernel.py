"""Thin wrappers of the system calls that Python lacks. Constants keep their kernel names."""

import ctypes
import os
import struct
from collections.abc import Iterable
from functools import cache

from . import signals as signal
from .errors import LayerError

MACHINE = os.uname().machine
MACHINES = ("x86_64", "aarch64")
# One number for each of MACHINES. Calls since Linux 5.1 have the same number everywhere.
NUMBERS: dict[str, int | tuple[int, int]] = {
    "ioctl": (16, 29),
    "shmctl": (31, 195),
    "clone": (56, 220),
    "execve": (59, 221),
    "ptrace": (101, 117),
    "pivot_root": (155, 41),
    "mount": (165, 40),
    "umount2": (166, 39),
    "keyctl": (250, 219),
    "unshare": (272, 97),
    "signalfd4": (289, 74),
    "setns": (308, 268),
    "process_vm_readv": (310, 270),
    "seccomp": (317, 277),
    "memfd_create": (319, 279),
    "bpf": (321, 280),
    "execveat": (322, 281),
    "pidfd_send_signal": 424,
    "io_uring_setup": 425,
    "open_tree": 428,
    "move_mount": 429,
    "fsopen": 430,
    "fsconfig": 431,
    "fsmount": 432,
    "pidfd_open": 434,
    "close_range": 436,
    "openat2": 437,
    "pidfd_getfd": 438,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}

CLONE_VM = 0x100
CLONE_VFORK = 0x4000
CLONE_PARENT = 0x8000
CLONE_THREAD = 0x10000
CLONE_NEWTIME = 0x80
CLONE_NEWNS = 0x20000
CLONE_NEWCGROUP = 0x2000000
CLONE_NEWUTS = 0x4000000
CLONE_NEWIPC = 0x8000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

AT_FDCWD = -100
AT_EMPTY_PATH = 0x1000
AT_RECURSIVE = 0x8000
RESOLVE_NO_SYMLINKS = 0x04
RESOLVE_IN_ROOT = 0x10
OPEN_TREE_CLONE = 1
MOVE_MOUNT_F_EMPTY_PATH = 0x04
MOVE_MOUNT_T_EMPTY_PATH = 0x40
FSCONFIG_SET_STRING = 1
FSCONFIG_CMD_CREATE = 6
FSOPEN_CLOEXEC = FSMOUNT_CLOEXEC = 1
MOUNT_ATTR_RDONLY = 0x1
MOUNT_ATTR_NOSUID = 0x2
MOUNT_ATTR_NODEV = 0x4
MOUNT_ATTR_NOEXEC = 0x8
MOUNT_ATTR_IDMAP = 0x100000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
MNT_DETACH = 2
MFD_CLOEXEC = 1
P_PIDFD = 3
WALL = 0x40000000
STACK_SIZE = 1 << 16

# PyDLL keeps the interpreter's lock, which a call that forks must hold. No call here blocks.
libc = ctypes.PyDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
# A pointer is the one type that takes a 64-bit number, bytes and None alike.
libc.syscall.argtypes = [ctypes.c_void_p] * 7
Word = int | bytes | None


def check_machine() -> None:
    if MACHINE not in MACHINES or ctypes.sizeof(ctypes.c_void_p) != 8:
        raise LayerError("kernel", f"{MACHINE} is not supported", "Use 64-bit x86 or Arm")


@cache
def number(name: str) -> int:
    known = NUMBERS[name]
    return known if isinstance(known, int) else known[MACHINES.index(MACHINE)]


def syscall(
    name: str, a: Word = 0, b: Word = 0, c: Word = 0, d: Word = 0, e: Word = 0, f: Word = 0
) -> int:
    # Newer kernels give old calls new arguments, which must not be whatever a register held.
    result: int = libc.syscall(number(name), a, b, c, d, e, f)
    return result if result >= 0 else checked(name, result)


def checked(name: str, result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def open_exact(path: str, root: int = AT_FDCWD, flags: int = 0) -> int:
    """A handle on the very path. A symlink that was swapped in since planning is an error."""
    return open_in(root, path, flags, RESOLVE_NO_SYMLINKS)


def open_in(root: int, path: str, flags: int = 0, resolve: int = 0) -> int:
    """A handle on the path as a process with this root would find it."""
    resolve |= 0 if root == AT_FDCWD else RESOLVE_IN_ROOT
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC | flags, 0, resolve)
    return syscall("openat2", root, os.fsencode(path), how, len(how))


def clone_tree(path: str, root: int = AT_FDCWD) -> int:
    """A detached copy of the mounts at the path."""
    handle = open_exact(path, root)
    try:
        flags = OPEN_TREE_CLONE | os.O_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE
        return syscall("open_tree", handle, b"", flags)
    finally:
        os.close(handle)


def clone_own(path: str) -> int:
    """Like `clone_tree`, for a path on which nobody else can have planted a link."""
    return syscall("open_tree", AT_FDCWD, path.encode(), OPEN_TREE_CLONE | os.O_CLOEXEC)


def new_filesystem(kind: str, attributes: int, **options: str) -> int:
    context = syscall("fsopen", kind.encode(), FSOPEN_CLOEXEC)
    try:
        for key, value in {"source": kind, **options}.items():
            syscall("fsconfig", context, FSCONFIG_SET_STRING, key.encode(), value.encode(), 0)
        syscall("fsconfig", context, FSCONFIG_CMD_CREATE, None, None, 0)
        return syscall("fsmount", context, FSMOUNT_CLOEXEC, attributes)
    finally:
        os.close(context)


def set_attributes(mount: int, attributes: int, recursive: bool = True, userns: int = 0) -> None:
    # Private, so that a mount made here never reaches the host, nor one made there the sandbox.
    packed = struct.pack("QQQQ", attributes, 0, MS_PRIVATE, userns)
    flags = AT_EMPTY_PATH | (AT_RECURSIVE if recursive else 0)
    syscall("mount_setattr", mount, b"", flags, packed, len(packed))


def attach(mount: int, target: int) -> None:
    flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH
    syscall("move_mount", mount, b"", target, b"", flags)


def close_all_but(keep: Iterable[int]) -> None:
    first = 3
    for descriptor in (*sorted(keep), 2**31 - 1):
        if descriptor > first:
            syscall("close_range", first, descriptor - 1, 0)
        first = max(first, descriptor + 1)


# A Python that was built against old headers, as conda's is, lacks these two and P_PIDFD.
def pidfd_open(pid: int) -> int:
    return syscall("pidfd_open", pid, 0)


def memfd_create(name: str) -> int:
    return syscall("memfd_create", name.encode(), MFD_CLOEXEC)


def signalfd(signals: Iterable[int]) -> int:
    mask = struct.pack("Q", sum(1 << (member - 1) for member in set(signals)))
    return syscall("signalfd4", -1, mask, len(mask), os.O_CLOEXEC | os.O_NONBLOCK)


def read_signals(descriptor: int) -> list[tuple[int, bool]]:
    """Each pending signal, and whether a process sent it rather than the kernel or a terminal."""
    try:
        records = os.read(descriptor, 128 * 64)
    except BlockingIOError:
        return []
    return [(caught, code <= 0) for caught, code in struct.iter_unpack("I4xi116x", records)]


def execvpe(argv: list[bytes], environment: list[bytes]) -> None:
    """Unlike `os.execvpe`, this runs a script that has no `#!` line, as a shell does."""
    arrays = [(ctypes.c_char_p * (len(items) + 1))(*items) for items in (argv, environment)]
    libc.execvpe(argv[0], *arrays)
    code = ctypes.get_errno()
    raise OSError(code, os.strerror(code))


def call_in_child(function: object, argument: int, flags: int) -> int:
    """Has a new process call one function of libc and exit. Wait for it with WALL.

    It shares our memory, so this is quick and safe among threads. It sends no SIGCHLD.
    """
    stack = ctypes.create_string_buffer(STACK_SIZE)
    top = ctypes.c_void_p(ctypes.addressof(stack) + STACK_SIZE & ~15)
    flags |= CLONE_VM | CLONE_VFORK
    # A handler that ran in the child would run on our memory.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return checked("clone", libc.clone(function, top, flags, ctypes.c_void_p(argument)))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def fork() -> int:
    """From Python 3.12 on, `os.fork` looks at /proc/self, and so puts init in the sandbox's."""
    ctypes.pythonapi.PyOS_BeforeFork()
    child: int = libc.fork()
    (ctypes.pythonapi.PyOS_AfterFork_Parent if child else ctypes.pythonapi.PyOS_AfterFork_Child)()
    return checked("fork", child)
