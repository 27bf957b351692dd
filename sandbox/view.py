"""The part of the host that a sandbox will show, as it is built up grant by grant."""

import os
import stat
from collections.abc import Iterable

from .paths import entries, lineage, nearest, parent, shut, trace, walk, within
from .spec import Bind, Mask


class View:
    def __init__(self, private: Iterable[str]) -> None:
        # The deepest layer over a path decides. None stands for a private folder.
        self.layers: dict[str, Bind | None] = dict.fromkeys(private)
        self.named: dict[str, bool] = {}  # what the user granted, and whether writable
        self.links: dict[str, str] = {}
        self.hidden: dict[str, Mask] = {}
        self.absent: set[str] = set()
        self.followed: set[str] = set()  # paths to hide that go by a link, which may be repointed
        self.protected: set[str] = set()
        # The value is whether it leads to something protected, and not only to something hidden.
        self.pinned: dict[str, bool] = {}
        self.vacant: set[str] = set()
        self.sources: set[str] = set()  # files and folders that were read to decide all this

    @property
    def binds(self) -> list[Bind]:
        return [layer for layer in self.layers.values() if layer]

    def cover(self, path: str) -> Bind | None:
        """The bind that shows this host path, if any does."""
        top = nearest(path, self.layers)
        return self.layers[top] if top else None

    def writable(self, path: str) -> bool:
        bind = self.cover(path)
        return bind is not None and bind.writable

    def plantable(self, links: Iterable[str]) -> str | None:
        """The first of these symlinks that a sandboxed command or a cloned repository can make."""
        return next((link for link in links if self.writable(parent(link))), None)

    def add(self, bind: Bind) -> None:
        """Adds the bind unless it changes nothing: a rename cannot cross a mount."""
        over = self.cover(bind.path)
        if not over or (over.writable, over.public) != (bind.writable, bind.public):
            self.layers[bind.path] = bind

    def reveal(self, path: str, public: bool = False) -> str | None:
        """Shows a path that the user did not name, read-only, and returns where it really is."""
        real, links = trace(path)
        if self.plantable(links) or not os.path.exists(real):
            return None
        # What holds a private folder (`/`, the home folder) is never shown unasked.
        if not self.cover(real):
            if any(within(top, real) and not layer for top, layer in self.layers.items()):
                return None
            self.layers[real] = Bind(real, real, is_dir=os.path.isdir(real), public=public)
        self.links |= links
        return real

    def pin(self, path: str, protects: bool = True) -> None:
        """Fixes the path and the folders above it in place.

        A mount follows its folder through a rename, but the next launch, or git on the host,
        would look for the path under its old name.
        """
        for step in lineage(path):
            if step not in self.layers and self.writable(step):
                self.pinned[step] = protects or self.pinned.get(step, False)

    def fix_way(self, path: str, protects: bool = True) -> tuple[str, dict[str, str]]:
        """Traces the path, and keeps a command from making it lead anywhere else."""
        real, links, turns = walk(path)
        for link in links:
            self.pin(link, protects)
        for folder in turns:
            if os.path.lexists(folder):
                self.pin(folder, protects)
            else:
                self.protect(folder)
        return real, links

    def protect(self, path: str) -> None:
        """Makes what the path leads to unchangeable from inside. If absent, it must stay so."""
        real, links = self.fix_way(path)
        if not self.writable(real):
            return
        if folder := shut(real):
            self.hide(real)
            self.pin(folder)
            return
        while not os.path.lexists(parent(real)):
            real = parent(real)
        if not os.path.lexists(real) and os.path.isdir(parent(real)):
            self.vacant.add(real)
        elif not os.path.lexists(real):
            # A file stands where a folder would be, and could be swapped for one.
            self.pin(parent(real))
        elif real not in links and (over := self.cover(real)):
            is_dir = os.path.isdir(real)
            self.layers[real] = Bind(real, real, is_dir=is_dir, owner=over.owner)
            self.protected.add(real)
        self.pin(parent(real))

    def hide(self, path: str) -> None:
        """Blanks what the path leads to, or the shut folder that keeps us from getting there.

        Otherwise `chmod 0` in one run would keep a path from being guarded in the next.
        """
        real, links = trace(path)
        if links:
            self.followed.add(path)
        real = shut(real) or real
        try:
            is_dir = stat.S_ISDIR(os.stat(real).st_mode)
        except OSError:
            return
        self.fix_way(path, protects=False)
        if not self.cover(real):
            self.absent.add(real)
            return
        self.hidden[real] = Mask(real, is_dir, 0o555 if is_dir else 0o444)
        self.pin(parent(real), protects=False)

    def split(self, bind: Bind) -> None:
        """Shows a folder entry by entry instead, which leaves room for entries of our own."""
        del self.layers[bind.path]
        self.sources.add(bind.path)
        for entry in entries(bind.path):
            if entry.is_symlink():
                self.links[entry.path] = os.readlink(entry)
            elif entry.is_dir() or entry.is_file():
                inner = bind._replace(path=entry.path, source=entry.path, is_dir=entry.is_dir())
                self.layers.setdefault(entry.path, inner)

    def masked(self, path: str) -> bool:
        """Whether a hidden folder above the path already blanks it."""
        return nearest(parent(path), self.hidden) is not None
