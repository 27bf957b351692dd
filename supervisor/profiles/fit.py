"""Adds a policy's `keep`, `seed` and `files` to a sandbox's request."""

import os
from typing import TYPE_CHECKING

from ...sandbox.errors import GrantError
from ...sandbox.grants import find_home
from ...sandbox.paths import nearest, trace, within
from ...sandbox.patterns import expand
from ...sandbox.scan import is_dotenv
from ...sandbox.spec import OWN, Request
from ...sandbox.system import KERNEL
from .kept import name_stores, open_stores, seed

if TYPE_CHECKING:
    from .schema import Fittings


def fitted(request: Request, policy: "Fittings", state: str) -> Request:
    keep = {inside("keep", given): name for given, name in policy.get("keep", {}).items()}
    for given in policy.get("seed", ()):
        if not nearest(inside("seed", given), keep):
            raise GrantError(given, f"seed: {given} is in no folder that `keep` names")
    files = {inside("files", given): text for given, text in policy.get("files", {}).items()}
    encoded = {path: os.fsencode(text) for path, text in files.items() if text}
    return request._replace(kept=name_stores(keep, state, request.workspace), files=encoded)


def stock(request: Request, policy: "Fittings") -> None:
    """Makes the stores of a fitted request, and copies the user's files into them."""
    seeds = [inside("seed", given) for given in policy.get("seed", ())]
    named = expand(request.hide, request.workspace, seeds).matches.values()
    hidden = {trace(path)[0] for paths in (*named, request.secret) for path in paths}
    open_stores(request.kept)
    seed(
        seeds,
        request.kept,
        lambda real: bool(nearest(real, hidden)) or is_dotenv(os.path.basename(real)),
    )


def inside(key: str, given: str) -> str:
    home = find_home()[0]
    is_home = given.partition("/")[0] == "~"
    path = os.path.normpath(home + given[1:] if is_home else given)
    if not path.startswith("/") or path.startswith("//") or "\0" in path:
        raise GrantError(given, f"{key}: {given!r} must start with / or ~")
    if key != "files" and not within(path, home):
        raise GrantError(given, f"{key}: {given} is not in the home folder")
    if key == "files" and (within(home, path) or nearest(path, (*KERNEL, OWN))):
        raise GrantError(given, f"{key}: {given} is the sandbox's own")
    return path
