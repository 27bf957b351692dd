"""Finds what needs hiding or guarding in the folders that a command can write."""

import math
import os
from collections import deque
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from .paths import entries, is_too_deep

TEMPLATES = {"example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults"}
# Installed packages hold most of a tree's files and none of the user's secrets.
INSTALLED = {"node_modules", "site-packages", "__pycache__"}


class Findings(NamedTuple):
    secrets: list[str]
    repositories: list[str]  # each `.git`, whether folder, file or link
    bare: list[str]  # repositories with no worktree
    sockets: list[str]
    unsearched: list[str]  # folders that a command could get into
    unseen: deque[str]


def is_dotenv(name: str) -> bool:
    return (name == ".env" or name.startswith(".env.")) and not is_template(name)


def is_template(name: str) -> bool:
    return not TEMPLATES.isdisjoint(name.lower().split("."))


def is_listable(folder: str) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


def is_searchable(folder: str) -> bool:
    """Whether we can find what is in it, and then guard that."""
    return is_listable(folder) and not is_too_deep(folder)


def scan(
    roots: Iterable[str],
    skip: Container[str],
    visit: Callable[[str], None] = lambda folder: None,
    most: float = math.inf,
    can_search: Callable[[str], bool] = is_searchable,
) -> Findings:
    """Walks the roots without following links, and without entering the folders in `skip`.

    Level by level, so that after `most` names it is the deepest folders that are left.
    """
    found = Findings([], [], [], [], [], deque(roots))
    pending = found.unseen
    while pending and most > 0:
        folder = pending.popleft()
        if not can_search(folder):
            if os.path.isdir(folder) and could_enter(folder):
                found.unsearched.append(folder)
            continue
        visit(folder)
        listing = entries(folder)
        most -= len(listing)
        for entry in listing:
            name = entry.name
            if (name[0] == "." and note(entry, found)) or entry.is_file(follow_symlinks=False):
                continue
            if entry.is_dir(follow_symlinks=False):
                if name == "objects" and is_gitdir(folder):
                    found.bare.append(folder)
                elif name not in INSTALLED and entry.path not in skip:
                    pending.append(entry.path)
            elif not entry.is_symlink():
                found.sockets.append(entry.path)
    return found


def is_gitdir(folder: str) -> bool:
    return os.path.isdir(f"{folder}/refs") and os.path.lexists(f"{folder}/HEAD")


def note(entry: os.DirEntry[str], found: Findings) -> bool:
    """Records a dotted entry if it is a repository or a secret."""
    if entry.name != ".git" and not is_dotenv(entry.name):
        return False
    if entry.name == ".git":
        found.repositories.append(entry.path)
    elif any(os.path.exists(f"{entry.path}/{mark}") for mark in ("pyvenv.cfg", "conda-meta")):
        return False  # a virtual environment that happens to be called .env
    elif not (entry.is_symlink() and is_template(os.path.basename(os.path.realpath(entry)))):
        found.secrets.append(entry.path)
    return True


def could_enter(folder: str) -> bool:
    """Whether a command could get into a folder that we cannot look through."""
    return os.lstat(folder).st_uid == os.geteuid() or os.access(folder, os.X_OK)
