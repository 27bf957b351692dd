"""Git's settings inside: the user's name, and no sign that hidden files have changed."""

import os
import re
from collections.abc import Mapping, Sequence

from .git import Repository
from .gitconfig import Setting, last, quote, render
from .paths import contents, entries, nearest, parent, trace, within
from .spec import OWN, Mask, Stub
from .view import View

CONFIG = f"{OWN}/git/config"
# The rest stays outside: helpers, URLs, headers and aliases can all hold credentials.
CARRIED = (
    *("user.name", "user.email", "author.", "committer.", "init.defaultbranch", "safe.directory"),
    *("core.autocrlf", "core.eol", "core.safecrlf", "pull.", "merge.conflictstyle", "filter.lfs."),
)
LISTS = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
# Answers with the staged content, so a commit never records a hidden file's blank stand-in.
FILTER = {"clean": "git cat-file blob :0:%f", "smudge": "cat", "required": "true"}


def git_files(
    view: View,
    home: str,
    settings: list[Setting],
    repositories: Sequence[Repository],
) -> dict[str, bytes]:
    """The files to create inside. Masks of tracked paths are reshaped on the way."""
    personal = [setting for setting in settings if setting.scope == "global"]
    view.sources |= {f"{home}/.gitconfig", *(s.origin for s in settings if s.origin)}
    lists = {key: user_list(personal, key) for key in LISTS}
    files = {f"{OWN}/git/{LISTS[key]}": text for key, text in lists.items()}
    gitconfig = [render(s.key, s.value) for s in personal if s.key.startswith(CARRIED)]
    gitconfig += [render(key, f"{OWN}/git/{name}") for key, name in LISTS.items()]

    includes = []
    for number, (repository, masks) in enumerate(by_repository(view, repositories).items()):
        view.sources.add(f"{repository.gitdir}/index")
        index = searchable_index(repository.gitdir)
        ignore, attributes = (
            local_list(view, repository, settings, key) or lists[key] for key in LISTS
        )
        for mask in masks:
            name = os.path.relpath(mask.path, repository.worktree)
            view.hidden[mask.path] = as_tracked(mask, name, index)
            pattern = "/" + escape(name)
            ignore += os.fsencode("\n" + pattern.replace("\n", "?") + "\n")
            pattern += "/**" if mask.is_dir else ""
            attributes += os.fsencode(f"\n{quote(pattern)} filter=canarybox\n")
        stem = f"{OWN}/git/{number}"
        own = [render(key, f"{stem}.{name}") for key, name in LISTS.items()]
        own += [render(f"filter.canarybox.{key}", value) for key, value in FILTER.items()]
        files[f"{stem}.ignore"], files[f"{stem}.attributes"] = ignore, attributes
        files[f"{stem}.config"] = os.fsencode("".join(own))
        condition = escape(repository.gitdir).replace("\n", "?")
        includes.append(render(f"includeIf.gitdir:{condition}.path", f"{stem}.config"))

    if includes:
        files[CONFIG] = os.fsencode("".join(includes))
        gitconfig.append(render("include.path", CONFIG))
    if not view.cover(f"{home}/.gitconfig"):
        files[f"{home}/.gitconfig"] = os.fsencode("".join(gitconfig))
    return files


def git_environment(files: Mapping[str, bytes]) -> dict[str, str]:
    """Puts our settings above the repository's own, and in force under a granted home folder."""
    return {"GIT_CONFIG_PARAMETERS": f"'include.path={CONFIG}'"} if CONFIG in files else {}


def by_repository(view: View, repositories: Sequence[Repository]) -> dict[Repository, list[Mask]]:
    worktrees = {repository.worktree: repository for repository in repositories}
    grouped: dict[Repository, list[Mask]] = {}
    for mask in view.hidden.values():
        if not mask.text and (worktree := nearest(os.path.dirname(mask.path), worktrees)):
            grouped.setdefault(worktrees[worktree], []).append(mask)
    return grouped


def user_list(personal: list[Setting], key: str) -> bytes:
    base = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    setting = last(personal, key)
    return contents(os.path.expanduser(setting.value if setting else f"{base}/git/{LISTS[key]}"))


def local_list(view: View, repository: Repository, settings: list[Setting], key: str) -> bytes:
    """A list that the repository's own config names, which must not fetch a secret for it."""
    setting = last(settings, key)
    if not setting or setting.origin != f"{repository.common}/config":
        return b""
    real = os.path.realpath(os.path.join(repository.worktree, setting.value))
    return contents(real) if view.writable(real) and not nearest(real, view.hidden) else b""


class Index:
    """Searched and not parsed, which for a large one would take as long as a launch."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        # By last name, the paths that end with it. Hidden files mostly share a few names.
        self.namesakes: dict[bytes, bytes] = {}

    def lists(self, name: str) -> bool:
        path = os.fsencode(name) + b"\0"
        if (end := os.path.basename(path)) not in self.namesakes:
            starts = (before[before.rfind(0) + 1 :] for before in self.data.split(end)[:-1])
            self.namesakes[end] = b"".join(start + end for start in starts)
        return path in self.namesakes[end]


def searchable_index(gitdir: str) -> Index | None:
    """None for version 4, which compresses its paths, and for one that is split across files."""
    index = contents(f"{gitdir}/index")
    is_split = any(entry.name.startswith("sharedindex.") for entry in entries(gitdir))
    return None if is_split or index[4:8] == b"\0\0\0\4" else Index(index)


def as_tracked(mask: Mask, name: str, index: Index | None) -> Mask:
    """Git takes a missing file for a deletion, and another size or mode for an edit."""
    if not mask.is_dir:
        if index is None or index.lists(name):
            _, mode, size, _ = stub(mask.path, "")
            return mask._replace(mode=mode, size=size)
        return mask
    if index is None:
        return mask._replace(mode=0)  # git passes over what it may not look at
    found = re.findall(re.escape(os.fsencode(f"{name}/")) + rb"([^\0]+)", index.data)
    paths = {os.path.normpath(f"{mask.path}/{os.fsdecode(inner)}") for inner in found}
    # The index is the command's to write, so only what truly lies in the folder counts.
    real = (p for p in sorted(paths) if within(p, mask.path) and not trace(parent(p))[1])
    files = (path for path in real if os.path.islink(path) or os.path.isfile(path))
    return mask._replace(stubs=tuple(stub(p, os.path.relpath(p, mask.path)) for p in files))


def stub(path: str, name: str) -> Stub:
    status = os.lstat(path)
    link = os.readlink(path) if os.path.islink(path) else ""
    return Stub(name, 0o444 | status.st_mode & 0o100, status.st_size, link)


def escape(path: str) -> str:
    return "".join(f"\\{char}" if char in "[]*?\\ " else char for char in path)
