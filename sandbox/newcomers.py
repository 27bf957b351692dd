"""Disarms the repositories that a command made, which no mount could guard.

Git obeys a repository's config and hooks unasked: from a shell's prompt, from an editor, and from
a plain `git status` in the repository above, once that lists it as a submodule.
"""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial

from . import kernel
from .errors import CanaryboxError
from .git import Repository, locate
from .gitconfig import read_file, read_gitlinks, render
from .paths import entries, parent, stamp
from .scan import is_listable, scan
from .spec import Spec

COARSEST_TIME_NS = 2 * 10**9  # FAT's
# The path, what became of it, and whether it is harmless now.
Finding = tuple[str, str, bool]


class Newcomers:
    """Make it before a launch's search, and add each folder of that search to `folders`."""

    def __init__(self) -> None:
        self.since = time.time_ns() - COARSEST_TIME_NS
        self.folders: set[str] = set()
        self.gitlinks: dict[Repository, tuple[object, list[str]]] = {}

    def disarm(self, spec: Spec, is_stirred: bool = True) -> Iterator[Finding]:
        """Call once the sandbox's processes are gone. Unless stirred, no folder has a new name."""
        skip = {*self.folders, *spec.absent, *(mask.path for mask in spec.hidden)}
        with ExitStack() as undo:
            # It goes as deep as git itself can. In sorted order, a folder opens before those in it.
            enter = partial(opened, spec, undo)
            folders = sorted(self.folders) if is_stirred else ()
            changed = [folder for folder in folders if self.has_changed(folder) and enter(folder)]
            found = scan(changed, skip, can_search=enter)
            for dot_git in found.repositories:
                enter(dot_git)
            pending = [
                *map(locate, (*spec.repositories, *found.repositories)),
                *(Repository("", gitdir, gitdir) for gitdir in found.bare),
            ]
            yield from self.disarm_all(pending, spec)

    def disarm_all(self, pending: list[Repository], spec: Spec) -> Iterator[Finding]:
        seen = set()
        for repository in pending:
            if repository in seen:
                continue
            seen.add(repository)
            try:
                yield from disarm(repository, spec)
                # An index can name a folder that the search passes over, or cannot list.
                named = (f"{repository.worktree}/{it}/.git" for it in self.listed(repository))
                pending += map(locate, map(in_real_folder, filter(os.path.lexists, named)))
            except (OSError, CanaryboxError) as error:
                path = repository.gitdir
                yield path, f"{path} could not be checked ({error}). RUN NO GIT THERE", False

    def has_changed(self, folder: str) -> bool:
        return (stamp(folder) or (0,))[-1] >= self.since

    def listed(self, repository: Repository) -> list[str]:
        index = stamp(f"{repository.gitdir}/index")
        if not (index and repository.worktree):
            return []
        if self.gitlinks.get(repository, [None])[0] != index:
            self.gitlinks[repository] = index, read_gitlinks(repository.worktree, repository.gitdir)
        return self.gitlinks[repository][1]


def opened(spec: Spec, undo: ExitStack, folder: str) -> bool:
    """Whether it can be listed. One that a command may have shut behind itself opens for now."""
    if is_listable(folder):
        return True
    from .access import Levels

    with suppress(OSError):
        mode = os.lstat(folder).st_mode
        if stat.S_ISDIR(mode) and Levels(spec).of(folder).level == "write":
            set_mode(folder, mode | stat.S_IRWXU)
            undo.callback(set_mode, folder, mode)
    return is_listable(folder)


def set_mode(folder: str, mode: int) -> None:
    # It may be another user's, or another sandbox may have removed it.
    with suppress(OSError):
        handle = kernel.open_exact(folder)
        try:
            os.chmod(f"/proc/self/fd/{handle}", stat.S_IMODE(mode))
        finally:
            os.close(handle)


def in_real_folder(path: str) -> str:
    return os.path.join(os.path.realpath(parent(path)), os.path.basename(path))


def disarm(repository: Repository, spec: Spec) -> Iterator[Finding]:
    _, gitdir, common = repository

    def is_unguarded(path: str) -> bool:
        if path in spec.protected or not os.path.lexists(path):
            return False
        from .access import Levels

        real = os.path.realpath(path)
        return Levels(spec).of(real).level == "write" and real not in spec.lifted

    configs = list(filter(is_unguarded, (f"{common}/config", f"{gitdir}/config.worktree")))
    hooks = f"{common}/hooks"
    are_hooks_open = is_unguarded(hooks)
    if not (configs or are_hooks_open):
        return
    from .inert import is_inert, is_inert_hook

    for config in configs:
        settings = read_file(config) if os.path.isfile(config) else []
        kept = [setting for setting in settings if is_inert(setting, repository)]
        if kept != settings or not os.path.isfile(config):
            yield move_away(config, "".join(render(it.key, it.value) for it in kept))
    if are_hooks_open and (os.path.islink(hooks) or not os.access(hooks, os.R_OK)):
        yield move_away(hooks)
    elif are_hooks_open:
        yield from (move_away(hook.path) for hook in entries(hooks) if not is_inert_hook(hook))


def move_away(path: str, rest: str = "") -> Finding:
    """`rest` is the harmless part, which takes its place."""
    from .watch import set_aside

    handle = kernel.open_exact(parent(path))
    try:
        aside = set_aside(path, handle, f"/proc/self/fd/{handle}")
        if rest:
            with open(f"/proc/self/fd/{handle}/{os.path.basename(path)}", "xb") as file:
                file.write(os.fsencode(rest))
                os.fchown(file.fileno(), os.fstat(handle).st_uid, -1)
    finally:
        os.close(handle)
    told = f"{path} is new, and could make git outside run a program. It is now {aside}"
    told += ", and only its harmless settings stay" if rest else ""
    return path, f"{told}. Read it, and move it back if you trust it", True
