"""Notices when a guarded path stops being guarded.

A mount covers a file, not a name. When the host saves `.env` by rename, the mount is gone and the
new file is in plain sight. And nothing can be mounted on a name that does not exist yet.
"""

import errno
import fcntl
import os
import stat
from collections.abc import Callable, Sequence

from .errors import LayerError
from .paths import entries, parent, stamp
from .spec import Spec

FIXES = {
    errno.EINVAL: "The kernel needs CONFIG_DNOTIFY",
    errno.EMFILE: "Each folder with a guarded path takes a descriptor. Raise: ulimit -Hn",
}
LARGEST_COMPARED = 1 << 20
CHANGES = fcntl.DN_CREATE | fcntl.DN_DELETE | fcntl.DN_RENAME | fcntl.DN_MULTISHOT


def look(path: str, folder: int | None = None) -> tuple[int, int, bool] | None:
    """What the name leads to, and whether its mount is read-only."""
    try:
        handle = os.open(path, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    except OSError:
        return None
    status, flags = os.fstat(handle), os.fstatvfs(handle).f_flag
    os.close(handle)
    return status.st_dev, status.st_ino, bool(flags & os.ST_RDONLY)


def place(path: str) -> object:
    """Where the name leads, whatever is done inside it. A new file can reuse an inode's number."""
    try:
        status = os.lstat(path)
        text = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
    except OSError:
        return None
    return status.st_dev, status.st_ino, stat.S_IFMT(status.st_mode), text


def substance(path: str) -> object:
    """Git saves its config anew when it deletes a branch, and most often with the same bytes."""
    try:
        # Only a regular file is opened, and a FIFO that takes its place meanwhile cannot block.
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(os.open(path, os.O_NONBLOCK | os.O_NOFOLLOW), "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                if status.st_size < LARGEST_COMPARED:
                    owner = (status.st_mode, status.st_uid, status.st_gid, status.st_nlink)
                    return owner, file.read(LARGEST_COMPARED)
    except OSError:
        pass
    return stamp(path)


def with_files(paths: Sequence[str]) -> list[str]:
    inner = (entry for path in paths for entry in entries(path))
    return [*paths, *(entry.path for entry in inner if not entry.is_dir(follow_symlinks=False))]


class Watch:
    """Each change in a folder that holds a guarded path sends this process SIGIO.

    dnotify rather than inotify: it has no per-user limit for many sandboxes to run into, and it
    does not hold up the exit of init, and with it the end of every process, for milliseconds.
    """

    def __init__(self, spec: Spec) -> None:
        self.vacant = spec.vacant
        self.looks: dict[str, Callable[[str], object]]
        if spec.namespaces:
            hidden = (mask.path for mask in spec.hidden)
            self.looks = dict.fromkeys((*spec.vacant, *hidden, *spec.protected, *spec.pinned), look)
        else:
            # In a bare sandbox nothing stops a write or a move, so at least it is noticed.
            self.looks = dict.fromkeys((*spec.vacant, *with_files(spec.protected)), stamp)
            self.looks |= dict.fromkeys(spec.protected, substance)
            self.looks |= {path: place for path in spec.pinned if path not in self.looks}
        self.verb = "was replaced or moved from outside" if spec.namespaces else "was changed"
        self.expected: dict[str, object] = dict.fromkeys(spec.vacant)
        for path, look_at in self.looks.items():
            if path not in self.expected:
                self.expected[path] = look_at(path)
        events = CHANGES if spec.namespaces else CHANGES | fcntl.DN_MODIFY | fcntl.DN_ATTRIB
        self.folders: dict[str, int] = {}
        for folder in {parent(path) for path in self.expected}:
            try:
                self.folders[folder] = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                fcntl.fcntl(self.folders[folder], fcntl.F_NOTIFY, events)
            except OSError as error:
                cause = f"cannot watch {folder} ({error.strerror})"
                fix = FIXES.get(error.errno or 0, "")
                raise LayerError("mounts", cause, fix) from error

    def breached(self) -> str | None:
        changed = (path for path, seen in self.expected.items() if self.looks[path](path) != seen)
        return next(changed, None) or next(iter(self.planted()), None)

    def planted(self) -> list[str]:
        """By the folder's descriptor: the private way to a workspace can be renamed from inside."""
        return [it for it in self.vacant if look(os.path.basename(it), self.folders[parent(it)])]

    def settle(self, breached: str | None) -> tuple[tuple[str, str], ...]:
        """Once nothing else is running: each breached path, and what became of it."""
        planted = tuple((it, refuse(it, self.folders[parent(it)])) for it in self.planted())
        breached = breached or self.breached()
        if planted or not breached:
            return planted
        what = "appeared" if breached in self.vacant else self.verb
        return ((breached, f"{breached} {what}, so the run was stopped. Check it and run again"),)


def refuse(path: str, folder: int) -> str:
    told = f"{path} appeared during the run, and programs outside would obey it, so the run stopped"
    try:
        aside = set_aside(path, folder, folder)
    except OSError as error:
        return f"{told}. REMOVE IT before you work there: it could not be moved ({error.strerror})"
    return f"{told}. It is now {aside}. To allow it, create it first and pass --write {path}"


def set_aside(path: str, folder: int, for_chmod: int | str) -> str:
    """Renamed and not deleted, in case it was the user who made it."""
    aside = f"{path}.refused-{os.urandom(4).hex()}"
    # The command may have shut the folder behind itself.
    mode = stat.S_IMODE(os.stat(folder).st_mode)
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(for_chmod, mode | stat.S_IRWXU)
    os.rename(*map(os.path.basename, (path, aside)), src_dir_fd=folder, dst_dir_fd=folder)
    return aside
