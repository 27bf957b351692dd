"""Turns a spec into mount steps and Landlock rules. Pure: it asks the host nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from . import landlock
from .paths import lineage, nearest, parent
from .spec import OWN, Bind, Mask, Rule, Spec

# Where the private folders really are, behind a folder that nobody inside can enter.
STORE = f"{OWN}/shut/private"
INODE_BYTES = 1024  # about what the kernel takes for an empty file
DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}


class Folder(NamedTuple):
    path: str
    mode: int = 0o755


class File(NamedTuple):
    path: str
    content: bytes | None = None  # None for a mount point, which any file can be


class Link(NamedTuple):
    path: str
    target: str


class Filesystem(NamedTuple):
    path: str
    kind: str
    options: dict[str, str]


class Private(NamedTuple):
    """A folder of the one file system that all private folders share, and that bounds them."""

    path: str
    mode: int


class Listener(NamedTuple):
    """A Unix socket whose other side is the supervisor's."""

    path: str


class Pins(NamedTuple):
    """The kernel will not move or remove a path that has a mount on it, even a covered one.

    So pins go on the writable bind at `path`, and a clean copy of that bind covers them. A pin in
    plain sight would be a mount boundary, and `git mv` across it would fail.
    """

    path: str
    pinned: list[str]  # deepest first, since each covers what is beneath it


Step = Folder | File | Link | Filesystem | Private | Bind | Mask | Listener | Pins


def mount_steps(spec: Spec) -> list[Step]:
    """All but the masks, which each launch adds. Parents come before what is in them."""
    layers: dict[str, Step] = {
        # Read-only, because root needs no capability to write /proc/sys. Init is left out of it.
        "/proc": Filesystem("/proc", "proc", {"hidepid": "ptraceable"}),
        "/dev/pts": Filesystem("/dev/pts", "devpts", {"ptmxmode": "0666", "mode": "0620"}),
    }
    for path in spec.private:
        mode = 0o700 if path == spec.home else 0o555 if path in spec.protected else 0o1777
        layers[path] = Private(path, mode)
    layers |= {path: Bind(path, store, writable=True) for path, store in spec.kept.items()}
    for name in DEVICES:
        layers[f"/dev/{name}"] = Bind(f"/dev/{name}", f"/dev/{name}", is_dir=False, device=True)
    layers |= {path: Link(path, text) for path, text in {**spec.links, **DEVICE_LINKS}.items()}
    layers |= {path: File(path, content) for path, content in spec.files.items()}
    layers |= {path: Listener(path) for path in spec.listeners}
    binds = {bind.path: bind for bind in spec.binds}
    layers |= binds

    pins: dict[str | None, list[str]] = {}
    for path in sorted(spec.pinned, reverse=True):
        pins.setdefault(nearest(path, binds), []).append(path)
    ways = {way for bind in spec.binds if bind.writable for way in lineage(parent(bind.path))}
    for way in ways - layers.keys():
        # Today's way to the workspace must not stay behind, read-only, in a folder that lasts.
        if parent(way) in spec.kept and way_mode(way, ways, spec.home) == 0o555:
            layers[way] = Private(way, 0o555)

    steps: list[Step] = [Folder(OWN), Folder(parent(STORE), 0), Folder(STORE)]
    steps.append(Filesystem(STORE, "tmpfs", store_bounds(spec)))
    made = {OWN}
    for path in sorted(layers):
        layer = layers[path]
        # In a host folder, the mount point exists already, unless it is marked as missing.
        if nearest(parent(path), layers) not in binds:
            for folder in reversed(list(lineage(parent(path)))):
                if folder not in made and folder not in layers:
                    made.add(folder)
                    steps.append(Folder(folder, way_mode(folder, ways, spec.home)))
            if not isinstance(layer, Link | File):
                steps.append(mount_point(layer))
        elif isinstance(layer, Link | File):
            continue
        elif isinstance(layer, Bind) and layer.missing:
            steps.append(Folder(path))
        steps += [layer, Pins(path, pins[path])] if path in pins else [layer]
    return steps


def mount_point(layer: Step) -> Folder | File:
    is_dir = layer.is_dir if isinstance(layer, Bind) else not isinstance(layer, Listener)
    return Folder(layer.path) if is_dir else File(layer.path)


def own_steps(binds: Sequence[Bind]) -> list[Step]:
    """For binds right under OWN, which bear on no other step."""
    return [step for bind in binds for step in (mount_point(bind), bind)]


def with_masks(steps: Sequence[Step], spec: Spec) -> list[Step]:
    hidden = {mask.path for mask in spec.hidden}
    return [*steps, *(mask for mask in spec.sealed if not nearest(mask.path, hidden)), *spec.hidden]


def store_bounds(spec: Spec) -> dict[str, str]:
    """With none, the kernel's own apply: half of the machine's memory."""
    size = int(spec.limits.get("tmp_size") or spec.limits.get("memory", 0))
    return {"size": str(size), "nr_inodes": str(size // INODE_BYTES)} if size else {}


def way_mode(folder: str, ways: set[str], home: str) -> int:
    """A write to `../result` should fail, rather than land in a private folder and vanish."""
    return 0o555 if folder in ways and not folder.startswith(f"{home}/.") else 0o755


def landlock_rules(spec: Spec) -> list[Rule]:
    rules = [
        Rule("/", landlock.READ_DIR),
        Rule("/proc", landlock.READ_FILE),
        Rule("/dev/pts", landlock.DEVICE),
        *(Rule(f"/dev/{name}", landlock.DEVICE) for name in DEVICES),
        *(Rule(path, landlock.WRITE) for path in (*spec.private, *spec.kept)),
        *(Rule(path, landlock.READ_FILE) for path in spec.files),
        *(Rule(path, landlock.READ_FILE | landlock.RESOLVE_UNIX) for path in spec.listeners),
    ]
    for bind in spec.binds:
        if bind.ruled:
            write = landlock.DEVICE if bind.device else landlock.WRITE
            rules.append(Rule(bind.path, write if bind.writable else landlock.READ))
    return [*rules, *spec.rules]
