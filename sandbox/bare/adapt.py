"""Turns a spec that counts on mounts into one that Landlock can enforce."""

import os

from .. import family, landlock
from ..errors import LayerError
from ..paths import nearest, within
from ..spec import OWN, Request, Spec
from ..toolchains import MANAGED

HOME, TEMPORARY = f"{OWN}/home", f"{OWN}/tmp"
GITCONFIG = f"{TEMPORARY}/.gitconfig"
# Rows of (variable, folder, part): a tool looks for the part under the home folder, unless the
# variable says where the folder is.
MOVABLE = (
    *((variable, usual, usual) for variable, usual, _ in MANAGED),
    ("PYTHONUSERBASE", ".local", ".local/lib"),
    ("GIT_CONFIG_GLOBAL", ".gitconfig", ".gitconfig"),
)


def adapt(spec: Spec, request: Request) -> Spec:
    """All that is private comes to lie under OWN, which a launch gives a place on the host."""
    writable = {bind.path for bind in spec.binds if bind.writable}
    check(spec, request, writable)
    # Landlock only adds rights, so nothing can be taken out of a writable folder.
    exposed = [mask.copy or mask.path for mask in spec.hidden if mask.copy]
    unwanted = [*(mask.path for mask in spec.hidden if not mask.copy), *spec.private]
    exposed += [path for path in unwanted if nearest(path, writable)]
    is_home_private = spec.home in (*spec.private, *spec.kept)

    def moved(path: str) -> str:
        is_at_home = is_home_private and within(path, spec.home)
        return HOME + path.removeprefix(spec.home) if is_at_home else path

    # So that `~/.rustup` or a granted `~/data` is still found under that name.
    shown = {path: path for path in (*(bind.path for bind in spec.binds), *spec.links)}
    links = {moved(path): to for path, to in (shown | dict(spec.kept)).items()}
    links |= request.links
    places = {"HOME": moved(spec.home), "TMPDIR": TEMPORARY}
    files = {moved(path): content for path, content in spec.files.items()}
    if HOME in links:
        # A kept home is a link to its store, and nothing of ours is put in there.
        for variable, usual, part in MOVABLE:
            is_shown = any(within(path, f"{spec.home}/{part}") for path in shown)
            if is_shown and variable not in spec.environment:
                places[variable] = f"{spec.home}/{usual}"
        if gitconfig := files.pop(f"{HOME}/.gitconfig", None):
            files[GITCONFIG], places["GIT_CONFIG_GLOBAL"] = gitconfig, GITCONFIG
    given = {item.partition("=")[0] for item in request.env}
    return spec._replace(
        environment={**spec.environment, **{n: it for n, it in places.items() if n not in given}},
        private=[path for path in (HOME, TEMPORARY) if path not in links],
        links={path: to for path, to in links.items() if within(path, OWN)},
        files=files,
        hidden=[mask for mask in spec.hidden if (mask.copy or mask.path) not in exposed],
        holes=[path for path in unwanted if path not in exposed],
        exposed=sorted(exposed),
        sealed=[],
        calls=request.calls,
        serves=request.serves,
        unix=spec.abi >= landlock.SOCKETS_ABI or bool(request.calls_back and spec.listeners),
    )


def check(spec: Spec, request: Request, writable: set[str]) -> None:
    """What no waiver covers."""
    problems = [
        *(
            f"the writable {top} would give away {path}"
            for path in request.secret
            if (top := nearest(path, writable)) and os.path.exists(path)
        ),
        *(f"{path} cannot be put in place (files)" for path in request.files),
        *(f"{path} cannot be relayed (allow_socket)" for path in spec.listeners if OWN not in path),
        *(f"root cannot act as the owner of {bind.path}" for bind in spec.binds if bind.owner),
        *(
            f"what is protected in {path} cannot be watched until you run: chmod u+rx {path}"
            for path in spec.pinned
            if os.path.isdir(path) and not os.access(path, os.R_OK | os.X_OK)
        ),
        *("/tmp cannot be bounded (tmp_size)" for key in spec.limits if key == "tmp_size"),
    ]
    if not family.is_listable():
        problems.append("a kernel that does not list a process's children cannot end them")
    if problems:
        raise LayerError("namespaces", f"without them, {problems[0]}", spec.missing)
