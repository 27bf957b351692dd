"""What `hide` patterns match. One walk serves them all.

`Path.glob` would walk once for each, and pass in silence over a folder that it cannot list.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from .paths import entries, shut
from .scan import could_enter, is_searchable

ANY_DEPTH = "**"
# A pattern as it was given, and its parts that are still to be matched.
Step = tuple[str, tuple[str, ...]]


def has_wildcard(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def parts_of(given: str) -> tuple[str, ...]:
    """With wildcards and no slash, a pattern holds at any depth. A last slash asks for a folder."""
    *folders, last = (pattern := os.path.expanduser(given)).split("/")
    is_loose = has_wildcard(pattern) and "/" not in pattern.rstrip("/")
    return (*[ANY_DEPTH] * is_loose, *(it for it in folders if it not in ("", ".")), last)


def matching(names: list[str], part: str) -> set[str]:
    """A name with brackets in it, as in `app/[id]`, also matches itself."""
    import fnmatch

    return {*fnmatch.filter(names, part), *[part] * (part in names)}


def expand(
    patterns: Iterable[str], workspace: str, visit: Callable[[str], None] = lambda folder: None
) -> dict[str, list[str]]:
    """The paths, by pattern. `visit` is told of each folder before the walk looks in it."""
    found: dict[str, set[str]] = {}
    pending: dict[str, set[Step]] = defaultdict(set)
    for given in patterns:
        literal = os.path.join(workspace, pattern := os.path.expanduser(given))
        found[given] = {literal} if os.path.lexists(literal) or shut(literal) else set()
        # Even so, or a command could lift the pattern by making a file that is named like it.
        if has_wildcard(pattern):
            pending["/" if os.path.isabs(pattern) else workspace].add((given, parts_of(given)))
    while pending:
        folder, steps = pending.popitem()
        visit(folder)
        for path, (given, rest) in advance(folder, steps) if os.path.isdir(folder) else ():
            if rest:
                pending[path].add((given, rest))
            else:
                found[given].add(path)
    return {given: sorted(paths) for given, paths in found.items()}


def advance(folder: str, steps: set[Step]) -> Iterator[tuple[str, Step]]:
    """Where each step leads from this folder, with what is then left of it."""
    is_open = is_searchable(folder)
    is_listed = is_open and any(has_wildcard(parts[0]) for _, parts in steps)
    listing = entries(folder) if is_listed else []
    names = [entry.name for entry in listing]
    folders = [entry.path for entry in listing if entry.is_dir(follow_symlinks=False)]
    for given, left in steps:
        parts = left
        while parts[:1] == (ANY_DEPTH,) and is_open:
            yield from ((path, (given, parts)) for path in folders)
            parts = parts[1:]
        part, step = parts[0] if parts else "", (given, parts[1:])
        if part in ("", "."):
            yield folder, step
        elif not has_wildcard(part):
            path = os.path.join(folder, part)
            if os.path.lexists(path):
                yield path, step
            elif shut(path) and could_enter(folder):
                yield folder, (given, ())
        elif is_open:
            yield from ((os.path.join(folder, name), step) for name in matching(names, part))
        elif could_enter(folder):
            yield folder, (given, ())  # it may hold a match
