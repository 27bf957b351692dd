"""Lets commits work, while whatever git on the host would run or obey stays unchangeable."""

import os
from typing import NamedTuple

from .gitconfig import Setting, last, read_settings
from .paths import contents, entries, lineage, parent, trace, within
from .view import View

# From githooks(5), for a hooks folder that cannot be guarded as a whole.
HOOKS = (
    "applypatch-msg", "commit-msg", "fsmonitor-watchman", "p4-changelist", "p4-post-changelist",
    "p4-pre-submit", "p4-prepare-changelist", "post-applypatch", "post-checkout", "post-commit",
    "post-index-change", "post-merge", "post-receive", "post-rewrite", "post-update",
    "pre-applypatch", "pre-auto-gc", "pre-commit", "pre-merge-commit", "pre-push", "pre-rebase",
    "pre-receive", "prepare-commit-msg", "proc-receive", "push-to-checkout",
    "reference-transaction", "sendemail-validate", "update",
)  # fmt: skip


class Repository(NamedTuple):
    worktree: str
    gitdir: str
    common: str  # differs from gitdir in a linked worktree


def pointer(file: str, prefix: bytes = b"") -> str:
    """The path that one of git's one-line files names."""
    text = contents(file).rstrip(b"\r\n").removeprefix(prefix)
    return os.path.join(parent(file), os.fsdecode(text.partition(b"\0")[0]))


def locate(dot_git: str) -> Repository:
    named = dot_git if os.path.isdir(dot_git) else pointer(dot_git, b"gitdir: ")
    gitdir = os.path.realpath(named)
    linked = os.path.isfile(f"{gitdir}/commondir")
    common = os.path.realpath(pointer(f"{gitdir}/commondir")) if linked else gitdir
    return Repository(parent(dot_git), gitdir, common)


def enclosing(folder: str) -> Repository | None:
    found = (f"{above}/.git" for above in lineage(parent(folder)))
    return next((locate(dot_git) for dot_git in found if os.path.exists(dot_git)), None)


def points_back(repository: Repository, settings: list[Setting]) -> bool:
    """Whether a git folder outside the workspace itself says that the workspace is its own.

    Anyone can write a `.git` file that names another project's repository.
    """
    worktree, gitdir, common = repository
    if gitdir != common:
        back = os.path.realpath(pointer(f"{gitdir}/gitdir"))
        return parent(gitdir) == f"{common}/worktrees" and back == f"{worktree}/.git"
    named = last(settings, "core.worktree")
    if not named or named.scope != "local":
        return False
    return os.path.realpath(os.path.join(gitdir, named.value)) == worktree


class Guard:
    def __init__(self, view: View) -> None:
        self.view = view
        self.seen: set[str] = set()
        self.included: set[str] = set()

    def protect(self, path: str) -> None:
        # Naming the very path with --write is how a user lifts its protection.
        if not self.view.named.get(trace(path)[0]):
            self.view.protect(path)

    def entries(self, folder: str) -> list[os.DirEntry[str]]:
        self.view.sources.add(folder)
        if os.path.isdir(folder) and not os.access(folder, os.R_OK | os.X_OK):
            self.view.hide(folder)
        return entries(folder)

    def repository(self, repository: Repository, settings: list[Setting]) -> None:
        worktree, gitdir, common = repository
        if not os.path.isdir(dot_git := f"{worktree}/.git"):
            self.protect(dot_git)
            self.view.fix_way(pointer(dot_git, b"gitdir: "))
        self.view.fix_way(dot_git)
        if not os.path.isdir(gitdir):
            return
        if gitdir != common:
            self.view.fix_way(pointer(f"{gitdir}/commondir"))
        # With `.git` spoilt, git would take a worktree that has a HEAD for a repository itself.
        if not os.path.lexists(f"{worktree}/HEAD"):
            self.protect(f"{worktree}/HEAD")
        self.gitdir(common)
        self.view.sources.add(f"{common}/config")
        for setting in settings:
            self.setting(setting, worktree)

    def gitdir(self, gitdir: str) -> None:
        if gitdir in self.seen or not self.view.writable(gitdir):
            return
        self.seen.add(gitdir)
        # `commondir` sends git elsewhere for hooks and config, in any repository.
        redirects = ["commondir"]
        if b"worktreeconfig" in contents(f"{gitdir}/config").lower():
            redirects.append("config.worktree")
        self.hooks(f"{gitdir}/hooks")
        for name in ("config", *redirects):
            self.protect(f"{gitdir}/{name}")
        for linked in self.entries(f"{gitdir}/worktrees"):
            if self.view.writable(parent(os.path.realpath(pointer(f"{linked.path}/gitdir")))):
                for name in ("gitdir", *redirects):
                    self.protect(f"{linked.path}/{name}")
                self.modules(f"{linked.path}/modules")
            else:
                # Its files are out of sight, so `git gc` inside would prune it as abandoned.
                self.protect(linked.path)
        self.modules(f"{gitdir}/modules")

    def modules(self, folder: str) -> None:
        for entry in self.entries(folder):
            if os.path.isfile(f"{entry.path}/config"):
                self.gitdir(os.path.realpath(entry))
            elif entry.is_dir(follow_symlinks=False):
                self.modules(entry.path)

    def hooks(self, folder: str) -> None:
        self.protect(folder)
        for hook in self.entries(folder):
            if hook.is_symlink():
                self.protect(hook.path)

    def hook(self, path: str) -> None:
        if os.path.isdir(path):  # git runs no folder, so it need only stay one
            self.view.pin(self.view.fix_way(path)[0])
        else:
            self.protect(path)

    def setting(self, setting: Setting, worktree: str) -> None:
        value = os.path.expanduser(setting.value)
        if setting.key == "core.hookspath" and value:
            # With its `..` left in, since after a symlink that leads elsewhere.
            names = os.path.join(worktree, value).split("/")
            named = "/" + "/".join(name for name in names if name not in ("", "."))
            # Husky's hooks are stubs in `_` that run the scripts one folder up.
            for folder in dict.fromkeys((named.removesuffix("/_"), named)):
                if within(worktree, trace(folder)[0]):
                    for name in HOOKS:
                        self.hook(f"{folder}/{name}")
                else:
                    self.hooks(folder)
        elif setting.key == "core.fsmonitor" and "/" in (program := value.partition(" ")[0]):
            self.protect(os.path.join(worktree, program))
        elif setting.key.startswith("include") and setting.key.endswith(".path") and setting.origin:
            self.included.add(included := os.path.join(parent(setting.origin), value))
            self.protect(included)


def settings_of(repository: Repository) -> list[Setting]:
    """A nested repository's settings. Git is asked only if one could name a path to guard."""
    files = (f"{repository.common}/config", f"{repository.gitdir}/config.worktree")
    text = b"".join(map(contents, files)).lower()
    is_naming = any(word in text for word in (b"hookspath", b"fsmonitor", b"include"))
    return read_settings(repository.gitdir) if is_naming else []
