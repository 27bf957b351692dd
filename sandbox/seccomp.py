"""Compiles the tables in `syscalls` to seccomp filters, caches them, and loads them."""

import ctypes
import errno
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

from . import kernel, syscalls
from .cache import cached
from .errors import LayerError
from .paths import version
from .spec import Spec

SECCOMP_SET_MODE_FILTER = 1
FLAG_NEW_LISTENER = 1 << 3
FLAG_WAIT_KILLABLE_RECV = 1 << 5
INSTRUCTION_SIZE = 8
BINARY_TREE = 2  # libseccomp's level of optimisation
LIBRARIES = "/etc/ld.so.cache"  # rewritten when libseccomp is upgraded, and so knows more calls


def filters(spec: Spec, home: str) -> list[bytes]:
    """The programs to load."""
    variant = (syscalls.refusals_for(spec), spec.gated)
    host = (kernel.MACHINE, version(LIBRARIES))
    programs: list[bytes] = cached(
        home, "seccomp", repr(variant), host, partial(compile_filters, *variant)
    )
    return programs


def compile_filters(refusals: Sequence[syscalls.Refusal], gated: Sequence[str]) -> list[bytes]:
    """Two filters, since libseccomp cannot put exceptions on a call that it allows or gates."""
    try:
        import pyseccomp
    except (RuntimeError, OSError) as error:
        raise LayerError("seccomp", str(error), "Install libseccomp2") from error

    def start(default: int) -> Any:
        program = pyseccomp.SyscallFilter(default)
        # Another architecture's calls have other numbers, which none of the rules would see.
        program.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
        program.set_attr(pyseccomp.Attr.CTL_OPTIMIZE, BINARY_TREE)
        return program

    def add(program: Any, action: int, call: str | int, *tests: Any) -> None:
        if isinstance(call, int) or pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, call) >= 0:
            program.add_rule(action, call, *tests)

    by_name = start(pyseccomp.ERRNO(errno.ENOSYS))
    allowed: list[str | int] = [*syscalls.ALLOWED, *syscalls.ALLOWED_NUMBERS]
    for call in allowed:
        add(by_name, pyseccomp.NOTIFY if call in gated else pyseccomp.ALLOW, call)
    for name in syscalls.REFUSED:
        add(by_name, pyseccomp.ERRNO(errno.EPERM), name)

    by_argument = start(pyseccomp.ALLOW)
    for call, code, tests in refusals:
        arguments = [pyseccomp.Arg(n, getattr(pyseccomp, op), a, b) for n, op, a, b in tests]
        add(by_argument, pyseccomp.ERRNO(code), call, *arguments)
    return [export(by_argument), export(by_name)]


def export(program: Any) -> bytes:
    with open(kernel.memfd_create("filter"), "w+b") as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()


def load(programs: Sequence[bytes]) -> int:
    """Returns the listener for gated calls. While it is open, no other filter can have one."""
    by_argument, by_name = programs
    install(by_argument, 0)
    try:
        # Once we have taken a call up, only a fatal signal interrupts it (Linux 5.19).
        return install(by_name, FLAG_NEW_LISTENER | FLAG_WAIT_KILLABLE_RECV)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return install(by_name, FLAG_NEW_LISTENER)


def install(program: bytes, flags: int) -> int:
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // INSTRUCTION_SIZE, ctypes.addressof(code))
    return kernel.syscall("seccomp", SECCOMP_SET_MODE_FILTER, flags, header)
