"""The `filesystem` tools, on the supervisor's side. Their work is done inside the sandbox."""

import errno
import os
from typing import Any

from ...sandbox.access import Levels
from ..audit.redact import MASK
from ..pipeline.call import Call, Result
from ..sandboxes.lease import Lease
from ..sandboxes.outcome import failure_of
from ..threads import readable
from .output import Output

LARGEST_CHECKED = 64 << 20
MASK_OVER_SECRET = (
    f"the file holds a credential, which reading it showed as {MASK}. Writing that back would "
    "destroy the credential, so edit the file in place with a command"
)
REFUSALS = (errno.ENOENT, errno.EROFS, errno.EACCES, errno.EINVAL)


def use_file(lease: Lease, call: Call, output: Output, lasting: bool, seconds: float) -> Result:
    def ask(limit: int, only_look: bool = False) -> tuple[Any, ...]:
        """Past cancelling: the work is brief, and the log must say whether it was done."""
        lease.order("file", call, limit, output.credentials.longest, lasting, only_look)
        tenancy = lease.sandbox.tenancy
        return tenancy.receive() if readable([tenancy.fileno()], seconds) else ("late",)

    message: tuple[Any, ...] = ("none",)
    if output.credentials.longest and MASK in call.arguments().get("content", ""):
        match message := ask(LARGEST_CHECKED, only_look=True):
            case ("done", {"content": old}) if output.credentials.scrub(old) != old:
                return Result("error", {"reason": MASK_OVER_SECRET})
    if message[0] != "late":
        message = ask(output.room)
    # A breach makes even a finished read suspect, and shows only in the sandbox's ending.
    if not lasting or message[0] in ("late", "closed"):
        ending = lease.end()
        if ending.breaches and (failure := failure_of(ending, call)):
            return failure
    match message:
        case ("done", {"content": content, "skip": skip, "size": size}):
            read = output.content("content", content, skip) | {"size": size}
            if read["truncated"]:
                read["next_offset"] += call.arguments().get("offset", 0)
            return Result("ok", read)
        case ("done", {"entries": entries} as listing):
            for entry in entries:
                entry["name"] = output.text(os.fsencode(entry["name"]))
            return Result("ok", listing)
        case ("done", written):
            return Result("ok", written)
        case ("denied", reason):
            return Result("denied", {"reason": reason})
        case ("error", code, cause, _):
            path = call.arguments().get("path", ".")
            advice = advise(lease, call.tool, path) if code in REFUSALS else ""
            return Result("error", {"reason": f"{path}: {cause}{advice}"})
        case ("late",):
            return Result("timeout", {"reason": f"timed out after {seconds:g} s"})
    return Result("error", {"reason": "the sandbox has ended"})


def advise(lease: Lease, tool: str, path: str) -> str:
    """From the grants alone, so that an agent learns nothing of what the host holds."""
    named = os.path.normpath(os.path.join(lease.spec.workspace, path))
    level = Levels(lease.spec).of(named).level
    if tool == "filesystem.write":
        return f". To allow it: --write {named}" if level != "write" else ""
    return f". To allow it: --read {named}" if level in ("outside", "private", "hidden") else ""
