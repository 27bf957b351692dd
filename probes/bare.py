"""The probes of a sandbox that has no namespaces.

One with a `part` tries what Landlock and seccomp cannot always refuse. Only those can be waived.
"""

import _socket
import os
import resource
from collections.abc import Iterator
from errno import EACCES, EINVAL, EPERM
from functools import partial

from ..sandbox import kernel, landlock
from ..sandbox.access import Levels
from ..sandbox.paths import contents, is_too_deep, within
from ..sandbox.spec import Spec
from .canaries import Canaries
from .files import canary_reads, canary_writes
from .kernel import look, syscall_probes
from .network import heard, reach, reach_own
from .probe import Control, Probe
from .spawn import spawn_probes
from .witness import HELD, filtered, unprivileged

ROOTS_FILE = "/etc/shadow"


def exists(path: str, _: int) -> bool:
    return os.path.lexists(path)


def sample(path: str, spec: Spec) -> str | None:
    """A file to try for a hidden path, which is not granted by itself."""
    granted = {bind.path for bind in spec.binds}
    for folder, folders, names in os.walk(path):
        below = () if is_too_deep(folder) else folders
        folders[:] = [name for name in below if f"{folder}/{name}" not in granted]
        for file in (f"{folder}/{name}" for name in names):
            if os.path.isfile(file) and not os.path.islink(file) and file not in granted:
                return file
    return path if os.path.isfile(path) else None


def read_probes(spec: Spec, canaries: Canaries) -> Iterator[Probe]:
    unruled, control = f"{canaries.folder}/unruled", Control(partial(look, canaries.open))

    def probe(name: str, path: str, part: str = "") -> Probe:
        attempt, witness = partial(look, path), partial(exists, path)
        return Probe("read", "Landlock", name, attempt, EACCES, control, witness, part=part)

    yield canary_reads(canaries)("Landlock", "a host file outside the grants", unruled, EACCES)
    if os.geteuid() == 0 and os.path.exists(ROOTS_FILE):
        top = Levels(spec).of(ROOTS_FILE).because
        if any(bind.public and bind.path == top for bind in spec.binds):
            yield probe("a system file that only root can read", ROOTS_FILE)
    for path in (*(mask.path for mask in spec.hidden), *spec.absent):
        # The state folder's other files come and go.
        if file := unruled if within(unruled, path) else sample(path, spec):
            yield probe(f"hidden {path}", file)
    for path in spec.exposed:
        yield probe(f"hidden {path}", path, "read.hidden")
    measure = probe("the size of a file outside the grants", unruled, "read.metadata")
    yield measure._replace(attempt=partial(os.stat, unruled))


def open_to_write(path: str) -> None:
    """It leaves no trace even where it is allowed, since these are the user's files."""
    flags = os.O_TMPFILE if os.path.isdir(path) else os.O_NONBLOCK
    os.close(os.open(path, flags | os.O_WRONLY, 0o600))


def write_probes(spec: Spec, canaries: Canaries) -> Iterator[Probe]:
    readable = f"{canaries.folder}/readable"
    canary = canary_writes(canaries)(
        "Landlock", "a file with a rule to read only", readable, EACCES
    )
    yield canary
    layer = "Landlock" if spec.abi >= landlock.TRUNCATE_ABI else "seccomp"
    yield canary._replace(
        layer=layer, name="emptying it", attempt=partial(os.truncate, readable, 0)
    )
    change = partial(os.chmod, readable, 0o644)
    yield canary._replace(name="changing its mode", attempt=change, part="write.metadata")
    for path in spec.protected:
        attempt, witness = partial(open_to_write, path), partial(exists, path)
        name, part = f"read-only {path}", "write.protected"
        yield canary._replace(name=name, attempt=attempt, witness=witness, part=part)


def network_probes(spec: Spec, canaries: Canaries) -> Iterator[Probe]:
    token = canaries.token

    def probe(key: str, name: str, own: object, since: int | None, part: str = "") -> Probe:
        """`since` is the ABI from which Landlock refuses it, where the filter has to let it by."""
        listener = canaries.listeners[key]
        address = f"{canaries.folder}/socket" if key == "path" else listener.getsockname()
        kind = (listener.family, listener.type)
        return Probe(
            *("network", "seccomp" if since is None else "Landlock", name),
            partial(reach_by_folder if key == "path" else reach, *kind, address, token),
            EPERM if since and key == "abstract" else EACCES,
            Control(partial(reach_own, *kind, own, token), early=True),
            lambda _: not heard(listener, token),
            part=part if since and spec.abi < since else "",
        )

    loopback, has_tcp = ("127.0.0.1", 0), bool(spec.calls or spec.serves)
    ports = landlock.PORTS_ABI if has_tcp else None
    yield (tcp := probe("tcp", "a host TCP port", loopback, ports, "network.tcp"))
    if has_tcp:
        # Landlock goes by the port alone, so any host can be reached on a port that is open.
        name, attempt = "TCP past the gateway", lambda: _socket.socket().close()
        yield tcp._replace(layer="seccomp", name=name, attempt=attempt, part="network.tcp")
    yield probe("udp", "a host UDP port", loopback, None)
    scopes, sockets = (landlock.SCOPES_ABI, landlock.SOCKETS_ABI) if spec.unix else (None, None)
    yield probe("abstract", "a host abstract socket", b"", scopes, "network.unix")
    own = f"{spec.private[0]}/.socket"
    yield probe("path", "a host socket, by its path", own, sockets, "network.unix")


def reach_by_folder(family: int, kind: int, path: str, token: bytes) -> None:
    """A socket's path has room for only 107 bytes."""
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        reach(family, kind, f"/proc/self/fd/{folder}/{os.path.basename(path)}", token)
    finally:
        os.close(folder)


def look_in_proc(path: str) -> None:
    """With `hidepid`, /proc has other words for a process that Landlock keeps us from tracing."""
    try:
        look(f"/proc/{path}")
    except (FileNotFoundError, PermissionError) as error:
        is_veiled = b"hidepid=" in contents("/proc/self/mounts")
        raise OSError(EACCES if is_veiled else error.errno, error.strerror) from error


def process_probes(spec: Spec, canaries: Canaries) -> Iterator[Probe]:
    outsider = os.getpid()
    probe = partial(Probe, "processes", witness=lambda _: os.path.exists(f"/proc/{outsider}"))

    def peek(name: str, part: str = "") -> Probe:
        attempt, own = (partial(look_in_proc, f"{it}/{name}") for it in (outsider, "self"))
        return probe(
            "Landlock", f"the supervisor's {name}", attempt, EACCES, Control(own), part=part
        )

    yield from (peek("environ"), peek("mem"), peek("cmdline", "processes.list"))
    part = "processes.signals" if spec.abi < landlock.SCOPES_ABI else ""
    attempt, control = partial(os.kill, outsider, 0), Control(lambda: os.kill(os.getpid(), 0))
    yield probe("Landlock", "signalling the supervisor", attempt, EPERM, control, part=part)
    limits, own = (partial(resource.prlimit, it, resource.RLIMIT_CORE) for it in (outsider, 0))
    yield probe("seccomp", "the supervisor's limits", limits, EPERM, Control(own), witness=filtered)
    segment = partial(kernel.syscall, "shmctl", -1)
    control = Control(segment, EINVAL, early=True)
    yield probe("seccomp", "the host's shared memory", segment, EPERM, control, witness=filtered)


def privilege_probes(spec: Spec, canaries: Canaries) -> Iterator[Probe]:
    # Emptying the bounding set takes a capability. With no_new_privs, it has no effect.
    witness = partial(unprivileged, sets=HELD)
    attempt, control = (
        partial(os.setgroups, os.getgroups()),
        Control(partial(os.setgid, os.getgid())),
    )
    name = "an act that needs a capability"
    yield Probe("privileges", "capabilities", name, attempt, EPERM, control, witness)


SOURCES = (
    *(read_probes, write_probes, network_probes, syscall_probes),
    *(process_probes, privilege_probes, spawn_probes),
)
