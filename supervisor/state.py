"""The state folder, which holds the log, the keys and the caches."""

import os
import pwd

from ..sandbox.errors import CanaryboxError
from ..sandbox.paths import made_absolute

EVALUATOR_TOKEN = "evaluator.token"  # from which each of its canaries derives


def default_home() -> str:
    """Where state lives when CANARYBOX_HOME is not set."""
    base = os.environ.get("XDG_STATE_HOME", "")
    # The XDG specification says to ignore a relative value.
    if not os.path.isabs(base):
        base = os.path.expanduser("~/.local/state")
    return os.path.join(base, "canarybox")


def find_home(home: str | os.PathLike[str] | None = None) -> str:
    """The state folder's absolute path. Readers use this: it creates nothing."""
    chosen = home or os.environ.get("CANARYBOX_HOME") or default_home()
    return made_absolute(chosen)


def open_home(home: str | os.PathLike[str] | None = None) -> str:
    """The state folder's absolute path, once it exists, is ours and is private."""
    path = find_home(home)
    advice = "Set CANARYBOX_HOME to a folder that you own and can write."
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
        status = os.stat(path)
        if status.st_uid != os.geteuid():
            raise CanaryboxError(f"the state folder {path} belongs to another user. {advice}")
        if not os.access(path, os.R_OK | os.W_OK | os.X_OK, effective_ids=True):
            raise CanaryboxError(f"the state folder {path} is not writable. {advice}")
        if status.st_mode & 0o077:
            os.chmod(path, 0o700)
    except OSError as error:
        cause = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise CanaryboxError(f"cannot use the state folder {path}: {cause}. {advice}") from error
    return path


def user_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())
