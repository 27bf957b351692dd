"""Tells whether resolving a request again could give another spec, without scanning again."""

import os

from . import inotify, landlock
from .grants import find_home
from .inotify import (
    IN_ATTRIB,
    IN_CREATE,
    IN_DELETE,
    IN_DONT_FOLLOW,
    IN_ISDIR,
    IN_MOVED_FROM,
    IN_MOVED_TO,
    IN_ONLYDIR,
    IN_Q_OVERFLOW,
)
from .newcomers import Newcomers
from .own import kept_matches
from .paths import version
from .patterns import ANY_DEPTH, Expansion, expand_for, matching, parts_of
from .resolve import resolve
from .scan import INSTALLED, is_dotenv
from .spec import Request
from .system import host_sockets

WATCHED = IN_ATTRIB | IN_MOVED_FROM | IN_MOVED_TO | IN_CREATE | IN_DELETE


class Matches:
    """What the `hide` patterns match. A whole tree is walked again only once it has changed."""

    def __init__(self, request: Request, events: int) -> None:
        self.request, self.events, self.home = request, events, find_home()[0]
        self.deep = [given for given in request.hide if ANY_DEPTH in parts_of(given)]
        self.shallow = {*request.hide}.difference(self.deep)
        self.parts = {part for given in self.deep for part in parts_of(given)} - {ANY_DEPTH}
        self.walked: Expansion | None = None

    def now(self) -> object:
        request = self.request
        if (walked := self.walked) is None:
            watches: list[int] = []
            # A link's target can be replaced unseen, so its watch fails, and no result is kept.
            mask = WATCHED | IN_DONT_FOLLOW | IN_ONLYDIR

            def visit(folder: str) -> None:
                watches.append(inotify.add_watch(self.events, folder, mask))

            walked = expand_for(request, self.deep, visit)
            self.walked = walked if min(watches, default=0) >= 0 else None
        copies = [kept_matches(given, request, self.home) for given in request.hide]
        return walked, expand_for(request, self.shallow), copies

    def hear(self, mask: int, name: str) -> None:
        if mask & (IN_ISDIR | IN_Q_OVERFLOW) or any(matching([name], it) for it in self.parts):
            self.forget()

    def forget(self) -> None:
        self.walked = None


class Survey:
    """A request, and its spec as of the last `refresh`. Not thread-safe."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.names: dict[int, str] = {}
        self.events = inotify.start()
        try:
            self.matches = Matches(request, self.events)
            self.survey()
        except BaseException:
            self.close()
            raise

    def survey(self) -> None:
        # Past the user's limit on watches, nothing is known, and every launch scans anew.
        self.blind = self.events < 0
        self.marks, self.is_touched = None, False
        self.matches.forget()
        hidden, newcomers = self.matches.now(), Newcomers()

        def visit(folder: str) -> None:
            self.watch(folder)
            newcomers.folders.add(folder)

        self.spec, self.newcomers = resolve(self.request, visit), newcomers
        self.guarded = {*self.spec.vacant, *(mask.path for mask in self.spec.hidden)}
        self.marks = (hidden, self.fingerprint())

    def watch(self, folder: str) -> None:
        """Called before the folder is listed, so that nothing can appear between the two."""
        watch = inotify.add_watch(self.events, folder, WATCHED)
        self.blind |= watch < 0
        self.names[watch] = folder

    def refresh(self) -> bool:
        """Whether sandboxes that were made from the last spec must be thrown away."""
        if not self.is_stirred() and self.marks == (self.matches.now(), self.fingerprint()):
            return False
        self.survey()
        return True

    def is_stirred(self) -> bool:
        """Whether a search could now find something else."""
        for watch, mask, name in inotify.pending(self.events):
            self.matches.hear(mask, name)
            self.is_touched |= self.matters(watch, mask, name)
        return self.blind or self.is_touched or not self.marks

    def matters(self, watch: int, mask: int, name: str) -> bool:
        if (folder := self.names.get(watch)) is None:
            return bool(mask & IN_Q_OVERFLOW)
        if mask & IN_ISDIR:
            return name not in INSTALLED
        is_found = name in (".git", "HEAD") or is_dotenv(name)
        return is_found or f"{folder}/{name}" in self.guarded

    def fingerprint(self) -> list[object]:
        """What the spec rests on outside the watched folders."""
        spec = self.spec
        # A bind follows a file or folder, not its name.
        marks: list[object] = [version(path)[:2] for path in spec.anchors]
        marks += map(version, spec.sources)
        return [*marks, host_sockets()] if spec.abi < landlock.SOCKETS_ABI else marks

    def close(self) -> None:
        if self.events >= 0:
            os.close(self.events)
            self.events = -1
