"""One action on its way through the pipeline, and who asked for it."""

import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ...sandbox.errors import CanaryboxError
from ..action import Action, check, verified
from ..canonical import ActionError
from ..threads import readable

if TYPE_CHECKING:
    from ..audit.entry import Cleaner


class Denied(CanaryboxError):
    """The reason goes back to the agent, with any further facts."""

    def __init__(self, reason: str, **facts: Any) -> None:
        super().__init__(reason)
        self.facts = facts


class InvalidCall(CanaryboxError):
    """An unknown tool, or arguments that the tool does not take."""

    action = ""  # the hash under which it was logged


class Result(NamedTuple):
    status: str  # ok, error, denied or timeout
    output: dict[str, Any]
    action: str = ""  # the hash under which the log has it


class Grants(NamedTuple):
    """What a wrapped command may ask for."""

    tools: Sequence[str] = ()
    credentials: Sequence[str] = ()
    brain: str | None = None  # the one credential that it may read whatever its tools


class Caller(NamedTuple):
    session: str
    user_id: str
    agent: str | None = None
    grants: Grants | None = None  # None for the code that owns the supervisor

    @property
    def who(self) -> dict[str, Any]:
        named = {"agent": self.agent} if self.agent else {}
        return {"session": self.session, "user_id": self.user_id, **named}


def new_session_id() -> str:
    return os.urandom(8).hex()


class Call:
    def __init__(
        self,
        action: Action,
        caller: Caller,
        *,
        tokens: Any = None,
        cancellers: Sequence[int] = (),
        **facts: Any,
    ) -> None:
        self.tool, self.canonical, self.hash = action
        self.caller, self.tokens = caller, tokens
        self.cancellers = cancellers  # descriptors that become readable when nobody waits any more
        self.folder = ""  # where its relative paths start, if not at the workspace
        self.is_counted = False  # against the rate limits
        self.facts = facts  # for both of its log entries
        self.preface: list[dict[str, Any]] = []  # entries that go out with its next one
        self.spelled = action.arguments
        self.cleaner: Cleaner | None = None  # has its first entry, which the second builds on
        self.cleaned_facts: dict[str, Any] = {}
        self.rehearsed: list[bytes] | None = None  # its first entries, spelled and not yet written
        # Set by a tool with steps that can go on beside the log's sync, since they run nothing.
        self.head_start: Callable[[], None] | None = None
        self.began = time.monotonic()
        self.ended: float | None = None  # where that was earlier than its last entry

    def check_wanted(self) -> None:
        if self.cancellers and readable(self.cancellers, 0):
            raise Denied("cancelled before it started")

    @property
    def action(self) -> Action:
        check(self.canonical, self.hash)
        return Action(self.tool, self.canonical, self.hash)

    def arguments(self) -> dict[str, Any]:
        """Hashed again for each stage, so that every verdict is on the action that was proposed."""
        tool, arguments = verified(self.canonical, self.hash)
        if tool != self.tool:
            raise ActionError(f"the action changed after it was proposed: it is not {self.tool}")
        return arguments
