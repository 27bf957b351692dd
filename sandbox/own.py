"""What a sandbox has in place of the host's: files of its own, and private folders that last."""

import os
from collections.abc import Mapping

from .errors import CanaryboxError
from .paths import nearest, shut, trace, within
from .patterns import expand, parts_of, past
from .spec import Mask, Request
from .view import View


def place_files(view: View, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Makes room for each, without creating anything on the host."""
    for path in files:
        # Hiding the host's file is how a user lets ours take its place.
        if view.cover(path) and os.path.lexists(path) and not view.hidden.pop(path, None):
            raise CanaryboxError(
                f"files: this machine has its own {path}. To replace it inside: --hide {path}"
            )
        while bind := view.cover(path):
            if bind.writable:
                raise CanaryboxError(
                    f"files: cannot put {path} in the writable grant {bind.path}, since it would "
                    "appear on the host. Grant less"
                )
            if bind.path == path:
                del view.layers[path]
            else:
                view.split(bind)
        view.absent = {hidden for hidden in view.absent if not within(path, hidden)}
    return dict(files)


def keep(view: View, request: Request, home: str, notices: list[str]) -> dict[str, str]:
    """The folders to mount from their stores. Where the host's own is shown, that prevails."""
    wanted = request.kept
    kept = {path: store for path, store in wanted.items() if not view.cover(path)}
    for path in wanted.keys() - kept.keys():
        notices.append(f"keep: {path} is granted, so the command has the host's own and no copy")
    view.absent = {path for path in view.absent if not any(within(it, path) for it in kept)}
    # What the user hides on the host is hidden in the copy too.
    copies = (path for given in request.hide for path in kept_matches(given, request, home))
    view.absent.update(path for path in copies if not view.cover(path))
    for path in sorted(view.absent):
        if top := nearest(path, kept):
            copy, links = trace(kept[top] + path.removeprefix(top))
            if links or os.path.exists(copy):
                view.absent.remove(path)
            if not links and os.path.exists(copy) and not view.masked(path):
                is_dir = os.path.isdir(copy)
                view.hidden[path] = Mask(path, is_dir, 0o555 if is_dir else 0o444, copy=copy)
    return kept


def kept_matches(given: str, request: Request, home: str) -> list[str]:
    """What a `hide` pattern matches among the copies, which may have outlived their originals."""
    pattern = os.path.normpath(home + given[1:] if given.startswith("~/") else given)
    matches: list[str] = []
    for top, store in request.kept.items() if pattern.startswith("/") else ():
        left = {parts_of(pattern)}
        for name in top.split("/")[1:]:
            left = {rest for parts in left for rest in past(parts, name)}
        found, unsearched = expand(("/".join((".", *parts)) for parts in left), store)
        copies = {shut(path) or path for paths in (*found.values(), unsearched) for path in paths}
        # To hide the kept folder itself is to hide the host's, for which the store stands in.
        names = {os.path.relpath(path, store) for path in copies} - {"."}
        matches += (f"{top}/{name}" for name in sorted(names))
    return matches
