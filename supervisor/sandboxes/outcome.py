"""Puts into words why a command did not start, or did not end by itself."""

import errno
import os
from typing import Any

from ...sandbox.handle import Ending
from ...sandbox.spec import Spec
from ..pipeline.call import Call, Result

NOT_EXECUTABLE, NOT_FOUND, KILLED = 126, 127, 137


def failure_of(ending: Ending, call: Call) -> Result | None:
    if ending.breaches:
        return Result("error", {"reason": "; ".join(reason for _, reason in ending.breaches)})
    if ending.killed:
        return Result("error", {"reason": ending.killed, "exit_code": KILLED})
    if refusal := call.facts.pop("refused", None):
        return Result("denied", {"reason": refusal})
    if ending.status is None:
        return Result("error", {"reason": "the sandbox was ended, and the command with it"})
    return None


def start_failure(message: tuple[Any, ...], program: str, spec: Spec) -> Result:
    """From the executor's last word, when that was not an exec."""
    match message:
        case ("denied", reason):
            return Result("denied", {"reason": reason})
        case ("error", _, cause, folder) if folder and folder != os.fsencode(program):
            return Result("error", {"reason": f"{folder}: {cause}", "exit_code": NOT_EXECUTABLE})
        case ("error", errno.ENOENT, *_):
            reason = f"{program}: {missing(program, spec)}"
            return Result("error", {"reason": reason, "exit_code": NOT_FOUND})
        case ("error", _, cause, _):
            return Result("error", {"reason": f"{program}: {cause}", "exit_code": NOT_EXECUTABLE})
    return Result("error", {"reason": f"the executor failed: {message[1:]}"})


def missing(program: str, spec: Spec) -> str:
    import glob
    import shutil

    from ...sandbox.access import Levels

    name = os.path.join(spec.workspace, program) if "/" in program else program
    if not (on_host := shutil.which(name, path=spec.environment["PATH"])):
        return "command not found"
    real = os.path.realpath(on_host)
    if Levels(spec).of(real).level in ("outside", "private"):
        # An interpreter in a prefix of its own is no use without the library beside it.
        prefix = real.rpartition("/bin/")[0]
        needed = (
            prefix if prefix and glob.glob(f"{glob.escape(prefix)}/lib/python3*/os.py") else real
        )
        return f"it is outside the sandbox's grants. To allow it: --read {needed}"
    return "its interpreter is missing, or outside the sandbox's grants"
