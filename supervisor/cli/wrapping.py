"""The course of events that `run`, `mcp` and `learn` share."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from ...sandbox.paths import within
from ..policy import Loaded
from ..wrap.wrapper import Outcome, Wrapper
from .output import say

if TYPE_CHECKING:
    from ..sandboxes.lease import Lease

NAMES_SHOWN = 3


class Invocation(NamedTuple):
    loaded: Loaded
    command: list[str]
    agent: str | None = None
    user_id: str | None = None
    receipt: str | None = None
    quiet: bool = False


def wrapper_for(given: Invocation) -> Wrapper:
    wrapper = Wrapper(given.loaded, given.command, say, given.agent, given.user_id)

    def announce(lease: "Lease") -> AbstractContextManager[None]:
        for notice in lease.spec.notices:
            say(notice)
        if not given.quiet:
            say(summary(wrapper, lease))
        return nullcontext()

    wrapper.attachments.append(announce)
    return wrapper


def carry_through(wrapper: Wrapper, given: Invocation) -> Outcome:
    """Runs it, and says why if it did not start or did not end by itself."""
    if given.receipt is None:
        outcome = wrapper.run()
    else:
        from .output_file import OutputFile

        outcome = wrapper.run(OutputFile(given.receipt, "receipt", 0o644).open)
    if outcome.reason:
        is_ruled = outcome.status == "denied" and wrapper.proof.ok
        say(f"denied: {outcome.reason}" if is_ruled else outcome.reason)
    return outcome


def summary(wrapper: Wrapper, lease: "Lease") -> str:
    workspace, home = wrapper.workspace, os.path.realpath(wrapper.home)
    paths = [mask.path for mask in lease.spec.hidden if mask.path != home]
    names = [
        os.path.relpath(path, workspace) if within(path, workspace) else path
        for path in paths[:NAMES_SHOWN]
    ]
    more = f" and {len(paths) - NAMES_SHOWN} more" if len(paths) > NAMES_SHOWN else ""
    proof, spec = wrapper.proof, lease.spec
    proven = ", ".join(name for name, status in proof.guarantees.items() if status == "proven")
    proven += f"; waived: {', '.join(proof.waived)}" if proof.waived else ""
    layers = {"Landlock": spec.abi, "user namespaces": "user" in spec.namespaces}
    if lacking := [name for name, is_there in layers.items() if not is_there]:
        proven += f"; without: {', '.join(lacking)}"
    limits = f"; limits: {lease.limiter}" if lease.limiter else ""
    return f"proven: {proven}; hidden: {', '.join(names) or 'nothing'}{more}{limits}"
