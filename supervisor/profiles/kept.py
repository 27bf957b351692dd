"""The stores behind a policy's `keep`, and the copying of the user's files into them.

A command can write anything in a store, so nothing here reads from one or follows a link there.
Nothing is ever copied back.
"""

import errno
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress

from ...sandbox.errors import CanaryboxError
from ...sandbox.paths import contents, entries, lineage, nearest, parent, trace
from ...sandbox.system import TREES
from ..files import locked, staged
from ..hashing import sha256

BY_WORKSPACE = "@workspace"
# What a command has put in a copy's way is the command's, and stays.
IN_THE_WAY = (errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EISDIR)


def name_stores(keep: Mapping[str, str], state: str, workspace: str) -> dict[str, str]:
    """Each kept folder's store. One that lies in another belongs to it, and is not shared."""
    # What a command leaves in a cache is code, which must not run in another project's sandbox.
    own = "@" + sha256(os.fsencode(os.path.realpath(workspace))).hex()[:32]
    stores = {}
    for path in keep:
        name = ".".join(keep[step] for step in reversed(list(lineage(path))) if step in keep)
        stores[path] = f"{os.path.realpath(state)}/kept/{name.replace(BY_WORKSPACE, own)}/files"
    return stores


def open_stores(stores: Mapping[str, str]) -> None:
    for store in stores.values():
        os.makedirs(store, 0o700, exist_ok=True)
        os.chmod(store, 0o700)


def seed(paths: Sequence[str], stores: Mapping[str, str], is_hidden: Callable[[str], bool]) -> None:
    files = [file for path in paths for file in originals(path, is_hidden)]
    for top, store in stores.items():
        own = [file for file in files if nearest(file, stores) == top]
        if not own:
            continue
        # The time of each original when it was last copied, which the copy got as well.
        record = f"{parent(store)}/seeded.json"
        with locked(record):
            times: dict[str, int] = {}
            with suppress(ValueError):
                times = json.loads(contents(record))
            before = dict(times)
            for file in own:
                name = os.path.relpath(file, top)
                try:
                    times[name] = refresh(file, store, name, times.get(name, -1))
                except OSError as error:
                    if error.errno not in IN_THE_WAY:
                        raise CanaryboxError(f"seed: cannot copy {file}: {error}") from error
            if times != before:
                with staged(record, json.dumps(times).encode()) as draft:
                    os.replace(draft, record)


def originals(path: str, is_hidden: Callable[[str], bool]) -> Iterator[str]:
    real, links = trace(path)
    # A link in the home folder is the user's. One at its far end, as in a checkout of dotfiles,
    # may have been planted there to fetch a secret.
    planted = (link for link in links if link not in lineage(path) and not nearest(link, TREES))
    if any(planted) or is_hidden(real):
        return
    if os.path.isfile(real):
        yield path
    for entry in entries(path):
        yield from originals(entry.path, is_hidden)


def refresh(file: str, store: str, name: str, copied: int) -> int:
    """Copies an original that has changed, unless the command has changed its copy too."""
    modified = os.stat(file).st_mtime_ns
    if modified == copied:
        return copied
    *way, last = name.split("/")
    with ExitStack() as opened:
        folder = None
        for step in (store, *way):
            with suppress(FileExistsError):
                os.mkdir(step, 0o700, dir_fd=folder)
            folder = os.open(step, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
        with suppress(FileNotFoundError):
            copy = os.lstat(last, dir_fd=folder)
            # An empty file is what a mount point leaves behind.
            if copy.st_size and copy.st_mtime_ns != copied:
                return copied
        import shutil  # rare, and slow to import

        draft = shutil.copyfile(file, f"{parent(store)}/draft")
        os.chmod(draft, 0o700 if os.access(file, os.X_OK) else 0o600)
        os.utime(draft, ns=(modified, modified))
        os.replace(draft, last, dst_dir_fd=folder)
    return modified
