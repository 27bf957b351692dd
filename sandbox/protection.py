"""Keeps named paths unchangeable, under every name that leads to them."""

import os
from collections.abc import Iterable, Iterator

from .errors import CanaryboxError, GrantError
from .grants import absolute, bind_for
from .paths import entries, is_too_deep, parent, trace, within
from .scan import INSTALLED
from .spec import Bind, Request
from .system import is_system
from .view import View


class Protector:
    def __init__(self, view: View, request: Request) -> None:
        self.view, self.workspace = view, request.workspace
        self.asked = {trace(absolute(given, self.workspace))[0] for given in request.write}
        self.walked: set[str] = set()

    def protect(self, given: str) -> None:
        """A relative path holds in each writable folder, since any may be another project."""
        self.guard(given, absolute(given, self.workspace))
        if given.startswith(("/", "~", "..")):
            return
        for folder in sorted(self.asked):
            if os.path.isdir(folder) and not within(folder, self.workspace):
                # Without the last slash, nothing is made there.
                self.guard(given, f"{folder}/{given.rstrip('/')}")

    def guard(self, given: str, path: str) -> None:
        """Makes a path read-only, and whatever the links in it lead to. A `--write` prevails."""
        view = self.view
        is_by_entry, path = path.endswith("/*"), path.removesuffix("/*")
        real = trace(path)[0]
        if within(self.workspace, real):
            if view.named.get(self.workspace) and self.workspace not in self.asked:
                raise GrantError(
                    given,
                    f"the current folder is, or is in, {path}, which is protected. "
                    "Choose: --read . or --write .",
                )
            return
        if view.named.get(real):
            return
        is_open, is_absent = view.writable(real), not os.path.lexists(real)
        view.protect(path)
        if path.endswith("/") and is_absent and real in view.vacant:
            # With a folder to mount on, a write there fails, and need not stop the run.
            if os.access(parent(real), os.W_OK):
                view.vacant.remove(real)
                view.layers[real] = Bind(real, real, missing=True)
                view.protected.add(real)
        elif is_open and real in view.protected:
            for inner, writable in view.named.items():
                if writable and within(inner, real):
                    view.layers[inner] = bind_for(inner, writable)
        # A folder that is out of sight may still hold links into a grant.
        if real not in self.walked and (is_open or not is_system(real)):
            self.walked.add(real)
            for entry in own_entries(real):
                if entry.is_symlink():
                    self.guard(given, entry.path)
        if is_by_entry and real in view.protected and (bind := view.layers[real]) and bind.is_dir:
            # For a program that takes EACCES in its stride, and dies of EROFS.
            view.split(bind)
            view.layers[real] = None

    def hard_links(self, paths: Iterable[str]) -> None:
        """Protects the other names of these files, of those in these folders, and of its own."""
        view = self.view
        tops = {*self.walked, *paths}
        shared: dict[int, int] = {}
        for path in (*tops, *(entry.path for top in tops for entry in own_entries(top))):
            status = os.stat(path) if os.path.isfile(path) else None
            if status and status.st_nlink > 1 and not view.writable(trace(path)[0]):
                shared[status.st_ino] = status.st_dev
        # Few files have a second name, so the grants are seldom searched.
        pending = [bind.path for bind in view.binds if bind.writable] if shared else []
        while pending:
            if is_too_deep(folder := pending.pop()):
                view.protect(folder)
                continue
            for entry in entries(folder):
                if entry.is_dir(follow_symlinks=False):
                    pending += [] if entry.path in view.layers else [entry.path]
                elif (
                    entry.inode() in shared
                    and os.lstat(entry).st_dev == shared[entry.inode()]
                    and not view.named.get(entry.path)
                ):
                    view.protect(entry.path)


def own_entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """The files and links at any depth, without those of installed packages and other checkouts."""
    if is_too_deep(folder):
        raise CanaryboxError(f"cannot protect what is in {folder}: it lies too deep")
    for entry in entries(folder):
        if not entry.is_dir(follow_symlinks=False):
            yield entry
        elif entry.name not in INSTALLED and not os.path.lexists(f"{entry.path}/.git"):
            yield from own_entries(entry.path)
