"""What `hide` patterns match. One walk serves them all.

`Path.glob` would walk once for each, and pass in silence over a folder that it cannot list.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from .paths import entries, lineage, parent, shut, trace
from .scan import could_enter, is_searchable
from .spec import Request

ANY_DEPTH = "**"
Parts = tuple[str, ...]
# A pattern as it was given, and its parts that are still to be matched.
Step = tuple[str, Parts]


class Expansion(NamedTuple):
    matches: dict[str, list[str]]  # by pattern
    unsearched: set[str]  # the folders that may hold more


def has_wildcard(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def parts_of(given: str) -> Parts:
    """With wildcards and no slash, a pattern holds at any depth. A last slash asks for a folder."""
    *folders, last = (pattern := os.path.expanduser(given)).split("/")
    is_loose = has_wildcard(pattern) and "/" not in pattern.rstrip("/")
    return (*[ANY_DEPTH] * is_loose, *(it for it in folders if it not in ("", ".")), last)


def matching(names: list[str], part: str) -> set[str]:
    """A name with brackets in it, as in `app/[id]`, also matches itself."""
    itself = {part} if part in names else set()
    if not has_wildcard(part):
        return itself
    import fnmatch

    return itself.union(fnmatch.filter(names, part))


def past(parts: Parts, name: str) -> Iterator[Parts]:
    """What is left of a pattern inside a folder of this name, which need not exist."""
    while parts[:1] == (ANY_DEPTH,):
        yield parts
        parts = parts[1:]
    if parts and matching([name], parts[0]):
        yield parts[1:]


def expand_for(
    request: Request, patterns: Iterable[str], visit: Callable[[str], None] = lambda folder: None
) -> Expansion:
    grants = (request.workspace, *request.read, *request.write)
    return expand(patterns, request.workspace, grants, visit)


def expand(
    patterns: Iterable[str],
    base: str,
    known: Sequence[str] = (),
    visit: Callable[[str], None] = lambda folder: None,
) -> Expansion:
    """`known` paths are reached even through a folder that cannot be listed.

    `visit` is told of each folder before the walk looks in it.
    """
    found: dict[str, set[str]] = {}
    pending: dict[str, set[Step]] = defaultdict(set)
    unsearched = set()
    for given in patterns:
        literal = os.path.join(base, pattern := os.path.expanduser(given))
        found[given] = {literal} if os.path.lexists(literal) or shut(literal) else set()
        # Even so, or a command could lift the pattern by making a file that is named like it.
        if has_wildcard(pattern):
            pending["/" if os.path.isabs(pattern) else base].add((given, parts_of(given)))
    while pending:
        folder, steps = pending.popitem()
        visit(folder)
        if not os.path.isdir(folder):
            continue
        is_listed = any(has_wildcard(parts[0]) for _, parts in steps)
        if is_searchable(folder):
            listing = entries(folder) if is_listed else []
            names = [entry.name for entry in listing]
            folders = [entry.name for entry in listing if entry.is_dir(follow_symlinks=False)]
        else:
            names = folders = known_names(folder, base, known)
            if (is_listed or not os.access(folder, os.X_OK)) and could_enter(folder):
                unsearched.add(folder)
        for path, (given, rest) in advance(folder, steps, names, folders):
            if rest:
                pending[path].add((given, rest))
            else:
                found[given].add(path)
    return Expansion({given: sorted(paths) for given, paths in found.items()}, unsearched)


def known_names(folder: str, base: str, known: Sequence[str]) -> list[str]:
    real = trace(folder)[0]
    paths = (trace(os.path.join(base, os.path.expanduser(given)))[0] for given in known)
    return [os.path.basename(way) for path in paths for way in lineage(path) if parent(way) == real]


def advance(
    folder: str, steps: set[Step], names: list[str], folders: list[str]
) -> Iterator[tuple[str, Step]]:
    """Where each step leads from this folder, with what is then left of it."""
    for given, left in steps:
        parts = left
        while parts[:1] == (ANY_DEPTH,):
            yield from ((os.path.join(folder, name), (given, parts)) for name in folders)
            parts = parts[1:]
        part, step = parts[0] if parts else "", (given, parts[1:])
        if part in ("", "."):
            yield folder, step
        elif has_wildcard(part):
            yield from ((os.path.join(folder, name), step) for name in matching(names, part))
        elif os.path.lexists(path := os.path.join(folder, part)):
            yield path, step
