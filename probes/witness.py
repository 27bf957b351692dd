"""What the supervisor can see of a sandboxed process from outside, through the host's /proc."""

import os
from collections.abc import Sequence

from ..sandbox.namespaces import identities

HELD = (b"CapInh", b"CapPrm", b"CapEff", b"CapAmb")


def inside(pid: int, path: str) -> str:
    return f"/proc/{pid}/root{path}"


def read_only_inside(path: str, pid: int) -> bool:
    return bool(os.statvfs(inside(pid, path)).f_flag & os.ST_RDONLY)


def status(process: int | str, *names: bytes) -> list[bytes]:
    """Empty for a field that is missing. The kernel escapes a newline in the process's name."""
    with open(f"/proc/{process}/status", "rb", buffering=0) as file:
        text = file.read()
    return [text.partition(b"\n%b:\t" % name)[2].partition(b"\n")[0] for name in names]


def own_namespaces(kinds: Sequence[str], pid: int) -> bool:
    return not identities(kinds, pid) & identities(kinds)


def filtered(pid: int) -> bool:
    """Counted, since a container may have put a filter on the supervisor too."""
    theirs, ours = (int(*status(process, b"Seccomp_filters")) for process in (pid, "self"))
    return theirs > ours


def unprivileged(pid: int, sets: Sequence[bytes] = (*HELD, b"CapBnd")) -> bool:
    no_new_privileges, *capabilities = status(pid, b"NoNewPrivs", *sets)
    return no_new_privileges == b"1" and not any(int(bits, 16) for bits in capabilities)
