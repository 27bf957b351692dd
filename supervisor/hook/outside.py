"""With no sandbox: each hook is a process of its own, which rules and logs by itself."""

import os
import time
from collections.abc import Callable
from contextlib import closing

from ...sandbox.paths import contents, entries
from ..audit.files import await_log
from ..core import Core
from ..files import locked, staged
from ..hashing import sha256
from ..pipeline.call import Caller, new_session_id
from ..policy import Loaded
from ..state import open_home, user_name
from .message import read_message
from .reporter import Reporter

STALE_SECONDS = 30 * 86400


def report(loaded: Loaded, data: bytes, tell: Callable[[str], None]) -> str | None:
    """The reason, if the call is denied."""
    message = read_message(data)
    # Hashed, so that an agent cannot choose to write into a sandbox's session.
    session = sha256(message.session.encode(errors="replace")).hex()[:16]
    caller = Caller(session if message.session else new_session_id(), user_name())
    await_log(home := open_home(), tell)
    folder = f"{home}/hook"
    marker = f"{folder}/{caller.session}"
    if not os.path.isabs(message.cwd):
        from ..sandboxes.request import current_folder

        message = message._replace(cwd=os.path.normpath(f"{current_folder()}/{message.cwd}"))
    # Where the session began. If it followed the agent, a `cd` would move every relative rule.
    workspace = os.fsdecode(contents(marker)) or message.cwd
    with closing(Core(loaded, workspace, home)) as core:
        os.makedirs(folder, 0o700, exist_ok=True)
        if limits := loaded.policy.get("rate_limits"):
            from .limits import SharedLimits

            core.pipeline.limits = shared = SharedLimits(limits)
            shared.file = f"{folder}/limits-{core.policy_hash}"
        with locked(folder):
            if not os.path.exists(marker):
                facts = {"workspace": workspace, "policy": core.policy_hash, "sandbox": False}
                start = {"event": "session_start", **caller.who, "source": "reported", **facts}
                core.pipeline.record([start | {"agent_session": message.session}])
                sweep(folder)
                with staged(marker, os.fsencode(workspace)) as draft:
                    os.rename(draft, marker)
        return Reporter(core.pipeline, caller, gated=False).report(message)


def sweep(folder: str) -> None:
    for entry in entries(folder):
        if entry.stat().st_mtime < time.time() - STALE_SECONDS:
            os.unlink(entry)
