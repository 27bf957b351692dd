"""Looks at the host and turns a request into a spec. Nothing here changes anything."""

import os
import stat
from collections.abc import Callable

from . import landlock, layers
from .environment import inherited, requested
from .errors import CanaryboxError, GrantError, LayerError
from .git import Guard, Repository, enclosing, locate, points_back, settings_of
from .gitconfig import Setting, asking
from .gitsecrets import hide_credentials
from .gitview import git_environment, git_files
from .grants import absolute, bind_for, find_home, grant
from .own import keep, kept_matches, place_files
from .paths import entries, is_too_deep, lineage, nearest, parent, trace, within
from .patterns import expand_for
from .protection import Protector
from .scan import Findings, scan
from .spec import Mask, Request, Spec
from .system import (
    KERNEL,
    TEMPORARY,
    host_sockets,
    is_socket,
    is_system,
    private_proc_files,
    reveal_system,
)
from .toolchains import Toolchains
from .view import View

MOST_READ_NAMES = 100_000


def resolve(request: Request, visit: Callable[[str], None] = lambda folder: None) -> Spec:
    """`visit` is told of each folder that is about to be scanned."""
    abi, kinds, missing = layers.available()
    as_root = os.geteuid() == 0
    request = request._replace(secret=[os.path.realpath(path) for path in request.secret])
    home, home_links = find_home()
    added, unset = requested(request.env, os.environ)
    environment = inherited(os.environ, as_root) | {"HOME": home, "PWD": request.workspace}
    notices = [f"env: {name} is not set, so the command will not have it" for name in unset]

    view = View((*TEMPORARY, home))
    view.links |= {**home_links, **request.links}
    dot_git = f"{request.workspace}/.git"
    repository = locate(dot_git) if os.path.exists(dot_git) else enclosing(request.workspace)
    with asking(repository.gitdir if repository else None) as answer:
        reveal_system(view, as_root)
        grant(view, request, home)
        listeners = [place_socket(view, path) for path in request.sockets]
        settings = answer()
    if repository and repository.worktree == request.workspace:
        admit_repository(view, repository, settings, notices)
    Toolchains(view, home).reveal(environment | added)
    for path in request.code:
        view.reveal(path)

    found = search(view, request, visit, notices)
    hide(view, request, found, notices)
    repositories = protect(view, request, found, settings)
    hide_shut_folders(view)
    prune(view, has_mounts=bool(kinds))
    files = git_files(view, home, settings, repositories) | place_files(view, request.files)
    kept = keep(view, request, home, notices)
    sealed = [Mask(path, False, 0) for path in private_proc_files()] if as_root else []
    if abi < landlock.SOCKETS_ABI:
        sealed += [mask for mask in socket_masks(view, found) if mask.path not in listeners]
    cgroup, controllers = cgroup_for(request)
    if not abi:
        sealed += without_landlock(view, found, missing)

    files_shown = (bind.path for bind in view.binds if not bind.is_dir)
    spec = Spec(
        workspace=request.workspace,
        home=home,
        environment=environment | git_environment(files) | added,
        spawn=request.spawn,
        abi=abi,
        binds=view.binds,
        private=[path for path, layer in view.layers.items() if not layer and path not in kept],
        links={path: text for path, text in view.links.items() if not view.cover(path)},
        files=files,
        hidden=sorted(view.hidden.values()),
        absent=sorted(view.absent),
        sealed=sealed,
        protected=sorted(view.protected),
        pinned=sorted(view.pinned),
        vacant=sorted(view.vacant),
        listeners=listeners,
        anchors=[*view.named, *view.hidden, *view.followed, *files_shown],
        sources=sorted(view.sources),
        repositories=[path for path in found.repositories if view.writable(parent(path))],
        lifted=[path for path, writable in view.named.items() if writable],
        notices=notices,
        kept=kept,
        limits=request.limits,
        cgroup=cgroup,
        controllers=controllers,
        namespaces=kinds,
        missing=missing,
        waive=request.waive,
    )
    if kinds:
        return spec
    from .bare.adapt import adapt

    return adapt(spec, request)


def cgroup_for(request: Request) -> tuple[str, list[str]]:
    if not request.limits:
        return "", []
    from .cgroups import delegated

    return delegated()


def search(
    view: View, request: Request, visit: Callable[[str], None], notices: list[str]
) -> Findings:
    """All that a command can write is searched. A data set that it only reads may be too large."""
    whole = view.named if request.scan_reads else [request.workspace]
    tops = {path for path, writable in view.named.items() if writable or path in whole}
    roots = {path for path in view.named if nearest(path, tops)}
    reads = [path for path in view.named if path not in roots and not is_system(path)]
    skip = {*view.layers, *roots, *reads, *request.secret}
    found, more = scan(roots, skip, visit), scan(reads, skip, visit, MOST_READ_NAMES)
    found.secrets.extend(more.secrets)
    found.unsearched.extend(more.unsearched)
    found.sockets.extend(more.sockets)
    found.bare.extend([*more.bare, *(locate(dot_git).common for dot_git in more.repositories)])
    if more.unseen:
        notices.append(
            f"read: only the first {MOST_READ_NAMES:,} names were searched for .env files, and "
            f"not {more.unseen[0]}. Use --hide for any that lie that deep"
        )
    return found


def place_socket(view: View, path: str) -> str:
    """Makes the names by which the host knows a socket lead to ours inside."""
    real, links = trace(path)
    if link := view.plantable(links):
        raise GrantError(path, f"cannot allow {path}: {link} may have been planted. Name {real}")
    view.links |= links
    return real


def admit_repository(
    view: View, repository: Repository, settings: list[Setting], notices: list[str]
) -> None:
    """Shows the git folder of a linked worktree or a submodule."""
    if view.cover(repository.common):
        return
    if points_back(repository, settings):
        view.add(bind_for(repository.common, view.writable(repository.worktree)))
    else:
        notices.append(
            f".git names {repository.common}, which does not name this folder back, so git "
            f"will not work. If you trust it: --write {repository.common}"
        )


def hide(view: View, request: Request, found: Findings, notices: list[str]) -> None:
    for path in found.secrets:
        # Naming the very file with --read or --write is how a user shows it.
        real = trace(path)[0]
        if real not in view.named and (real == path or not os.path.isdir(real)):
            view.hide(path)
    for given in request.hide:
        absolute(given, request.workspace)
    expansion = expand_for(request, request.hide)
    for folder in sorted({*found.unsearched, *expansion.unsearched}):
        hide_unsearched(view, folder, notices)
    shown = (*view.named, *view.layers) if request.hide else ()
    ways = {way for path in shown for way in lineage(path)}
    for given, matches in expansion.matches.items():
        if not matches and not kept_matches(given, request, find_home()[0]):
            notices.append(f"hide: '{given}' matches nothing")
        for match in matches:
            hide_named(view, given, match, ways)
    for path in request.secret:
        view.hide(path)


def hide_unsearched(view: View, folder: str, notices: list[str]) -> None:
    """A granted folder cannot be hidden. If it is ours, an earlier command may have shut it."""
    real = trace(folder)[0]
    if real not in view.named:
        view.hide(folder)
    elif is_too_deep(real):
        raise CanaryboxError(f"cannot search {real} for files to hide: it lies too deep")
    elif os.stat(real).st_uid == os.geteuid():
        from shlex import quote

        raise CanaryboxError(
            f"cannot search {real} for files to hide. Run: chmod u+rx {quote(real)}"
        )
    else:
        notices.append(f"{real} cannot be listed, so it was not searched for files to hide")


def hide_named(view: View, given: str, path: str, ways: set[str]) -> None:
    """`ways` are the paths that are shown, and the folders above them."""
    real = trace(path)[0]
    if within(os.path.realpath("/bin/sh"), real) or (
        nearest(real, KERNEL) and not view.cover(real)
    ):
        raise GrantError(given, f"cannot hide {given}: the sandbox itself needs it")
    if real in ways and os.path.isdir(real):
        inside = [granted for granted in view.named if within(granted, real)]
        if inside and view.cover(real):
            raise GrantError(given, f"cannot hide {given}: it holds {inside[0]}, which is granted")
        for bind in view.binds:
            if within(bind.path, real) and not nearest(bind.path, inside):
                del view.layers[bind.path]
    view.hide(path)


def protect(
    view: View, request: Request, found: Findings, settings: list[Setting]
) -> list[Repository]:
    """Makes git's hooks and config, our own files and the paths asked for read-only."""
    guard = Guard(view)
    personal = [setting for setting in settings if setting.scope in ("system", "global")]
    repositories = [locate(dot_git) for dot_git in found.repositories]
    for repository in repositories:
        own = repository.worktree == request.workspace
        guard.repository(repository, settings if own else personal + settings_of(repository))
    for gitdir in found.bare:
        guard.gitdir(gitdir)
    # Out of sight itself, a repository further up may keep its hooks in the workspace.
    if above := enclosing(request.workspace):
        for setting in settings_of(above):
            guard.setting(setting, above.worktree)
    gitdirs = {*guard.seen, *found.bare, *(repository.common for repository in repositories)}
    gitdirs |= {it.path for gitdir in gitdirs for it in entries(f"{gitdir}/worktrees")}
    configs = (f"{gitdir}/{name}" for gitdir in gitdirs for name in ("config", "config.worktree"))
    hide_credentials(view, [*configs, *guard.included])
    protector = Protector(view, request)
    for given in request.protect:
        protector.protect(given)
    # Not our code: it has too many files to look at on every launch.
    settings_files = [*view.protected, *request.trusted]

    for path in (*request.trusted, *request.code):
        real = trace(path)[0]
        for bind in view.binds:
            if bind.writable and within(bind.path, real):
                view.layers[bind.path] = bind._replace(writable=False)
        view.protect(path)
    protector.hard_links(settings_files)

    # A read-only grant or the private home, inside a writable folder, needs the same guards.
    for path, layer in view.layers.items():
        if not (layer and layer.writable) and view.writable(parent(path)):
            view.pin(parent(path))
            if layer:
                view.protected.add(path)
    return repositories


def hide_shut_folders(view: View) -> None:
    """A guard can be neither probed nor watched in a folder that is shut to its own user."""
    ways = {way for path in view.hidden for way in lineage(parent(path)) if way not in view.layers}
    for path in view.pinned.keys() | filter(view.cover, ways):
        try:
            status, over = os.lstat(path), view.cover(path)
        except FileNotFoundError:
            continue  # gone since the scan, as folders in /tmp often are
        ours = status.st_uid == (over.owner[0] if over and over.owner else os.geteuid())
        # Root got through on its way here by a capability, which it will not have inside.
        needed = 0o500 if ours else 0o005 if os.geteuid() == 0 else 0
        if stat.S_ISDIR(status.st_mode) and status.st_mode & needed != needed:
            view.hide(path)


def prune(view: View, has_mounts: bool) -> None:
    """Drops what lies under a mask, or under no writable bind any more."""
    hidden = view.hidden = {p: mask for p, mask in view.hidden.items() if not view.masked(p)}
    view.layers = {p: layer for p, layer in view.layers.items() if not view.masked(p)}
    if not has_mounts:
        # A mask then keeps nothing from change, so what is under one must still be watched.
        # And what can be read and copied anyway is no worse off for being moved.
        hidden = {}
        view.pinned = {p: protects for p, protects in view.pinned.items() if protects}

    def is_exposed(path: str) -> bool:
        return view.writable(path) and not nearest(path, hidden)

    view.protected = {p for p in view.protected if not nearest(p, hidden)}
    view.pinned = {p: protects for p, protects in view.pinned.items() if is_exposed(p)}
    view.vacant = set(filter(is_exposed, view.vacant))
    # A folder that is out of sight may still exist inside, as the way to a grant.
    shown = (*view.layers, *view.links)
    view.absent = {p for p in view.absent if not any(within(path, p) for path in shown)}


def without_landlock(view: View, found: Findings, missing: str) -> list[Mask]:
    """A read-only mount stops no write to a device or a FIFO."""
    for bind in view.binds:
        if bind.device and not bind.writable:
            raise LayerError("Landlock", f"without it, {bind.path} could be written", missing)
    shown = (path for path in found.sockets if view.cover(path) and not nearest(path, view.hidden))
    fifos = (path for path in shown if not (view.writable(path) or is_socket(path)))
    return [Mask(path, False, 0o444) for path in fifos]


def socket_masks(view: View, found: Findings) -> list[Mask]:
    """Older Landlock does not stop `connect`, and neither does a read-only mount."""
    sockets = host_sockets().union(filter(is_socket, found.sockets))
    visible = (path for path in sockets if view.cover(path) and not nearest(path, view.hidden))
    return [Mask(path, False, 0o444) for path in sorted(visible)]
