"""Id maps: the sandbox's own and, for root, mounts on which it is not the owner, or is another one.

Dropping capabilities leaves root the owner of /etc/shadow. On an ID-mapped mount that has no place
for root's id, only the permissions for others apply. Only the host's root can make such a mount,
so they are made before the fork.
"""

import os
from collections.abc import Iterator, Sequence
from functools import cache

from . import kernel, privileges
from .errors import CanaryboxError, LayerError
from .namespaces import advice
from .paths import contents, entries
from .spec import Bind, Mask
from .system import world_readable

NOBODY = 65534


def write_maps(process: int | str, uids: str, gids: str) -> None:
    for name, text in (("setgroups", "deny"), ("uid_map", uids), ("gid_map", gids)):
        with open(f"/proc/{process}/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def map_ids(child: int) -> None:
    try:
        write_maps(child, *own_maps())
    except OSError as error:
        cause = f"cannot map the user's ids ({error.strerror})"
        raise LayerError("namespaces", cause, advice(error)) from error


@cache
def own_maps() -> list[str]:
    """Every id means inside what it means outside. Only root may map more than its own."""
    uid, gid = os.geteuid(), os.getegid()
    if not (uid == 0 and privileges.may_set_ids()):
        return [f"{uid} {uid} 1", f"{gid} {gid} 1"]
    # Init can then pass through other users' folders, on its way to what root has granted.
    ranges = (contents(f"/proc/self/{kind}_map").decode().splitlines() for kind in ("uid", "gid"))
    return ["\n".join("{0} {0} {2}".format(*row.split()) for row in rows) for rows in ranges]


def mapped_trees(binds: Sequence[Bind]) -> tuple[dict[str, int], list[Mask]]:
    """Detached mounts by path, and masks that do the same job where none can be made."""
    trees: dict[str, int] = {}
    masks: list[Mask] = []
    others = {bind.path for bind in binds}
    for bind in binds:
        if not (bind.public or bind.owner):
            continue
        try:
            trees[bind.path] = mapped_tree(bind.source, user_namespace(bind.owner))
        except OSError as error:
            if bind.owner:
                raise CanaryboxError(
                    f"{bind.path} belongs to user {bind.owner[0]}, and root cannot take that "
                    f"user's place on its file system ({error.strerror}). Run as that user"
                ) from error
            masks += private_files(bind, others)
    return trees, masks


def mapped_tree(source: str, namespace: int) -> int:
    tree = kernel.clone_tree(source)
    try:
        kernel.set_attributes(tree, kernel.MOUNT_ATTR_IDMAP, userns=namespace)
    except OSError:
        os.close(tree)
        raise
    return tree


@cache
def user_namespace(owner: tuple[int, int] | None) -> int:
    """A namespace that maps the owner to root or, with no owner, maps root to nothing."""
    # The child only has to exist. Its namespace stays within reach until it is reaped.
    child = kernel.call_in_child(kernel.libc.getpid, 0, kernel.CLONE_NEWUSER)
    try:
        write_maps(child, *(map(swap, owner) if owner else [f"{NOBODY} {NOBODY} 1"] * 2))
        return os.open(f"/proc/{child}/ns/user", os.O_RDONLY)
    finally:
        os.waitpid(child, kernel.WALL)


def swap(number: int) -> str:
    """An id map that exchanges this id with 0."""
    return f"{number} 0 1\n0 {number} 1" if number else "0 0 1"


def private_files(bind: Bind, skip: set[str]) -> Iterator[Mask]:
    """Overlay and network file systems take no ID mapping, so every file's mode is looked at."""
    if not bind.is_dir and not world_readable(os.stat(bind.source).st_mode):
        yield Mask(bind.path, False, 0)
    pending = [bind.source]
    while pending:
        for entry in entries(pending.pop()):
            if entry.is_symlink() or entry.path in skip:
                continue
            try:
                mode = entry.stat().st_mode
            except OSError:
                continue
            if not world_readable(mode):
                yield Mask(bind.path + entry.path.removeprefix(bind.source), entry.is_dir(), 0)
            elif entry.is_dir():
                pending.append(entry.path)
