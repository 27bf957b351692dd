"""Takes a reported call through the pipeline, up to the point where the agent runs it."""

import os
from _thread import allocate_lock
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..action import propose
from ..canonical import ActionError
from ..pipeline.call import Call, Caller, Denied, Result
from ..pipeline.stages import Pipeline, denial, nothing
from .message import Message

if TYPE_CHECKING:
    from ..pipeline.schema import Rule

# An agent reports no end for a call that its user refused.
MAX_PENDING = 256


class Reporter:
    def __init__(self, pipeline: Pipeline, caller: Caller, gated: bool) -> None:
        """`gated` says that each program will meet the rules again as it starts."""
        self.pipeline, self.caller, self.gated = pipeline, caller, gated
        self.pending: dict[str, Call] = {}
        self.ended = deque[tuple[str, str, Result]](maxlen=MAX_PENDING)  # one may be told twice
        self.lock = allocate_lock()

    def report(self, message: Message, cancellers: Sequence[int] = ()) -> str | None:
        """The reason, if the call is denied."""
        action = propose(message.tool, message.arguments)
        call = Call(action, self.caller, cancellers=cancellers, source="reported")
        call.folder = message.cwd
        key = message.call_id or call.hash
        if message.result:
            self.end(call, key, message.result)
            return None
        try:
            self.admit(call)
            self.pipeline.begin(call)
        except (Denied, ActionError) as error:
            self.pipeline.finish(call, denial(error))
            return f"denied: {error}"
        with self.lock:
            self.pending[key] = call
            if len(self.pending) > MAX_PENDING:
                del self.pending[next(iter(self.pending))]
        return None

    def end(self, call: Call, key: str, result: Result) -> None:
        with self.lock:
            begun = self.pending.pop(key, None)
            is_repeat = not begun and (key, call.hash, result) in self.ended
            self.ended.append((key, call.hash, result))
        if begun and begun.hash == call.hash:
            self.pipeline.finish(begun, result, durable=False)
        elif not (is_repeat and key != call.hash):
            # With no start to measure from, any duration would be made up.
            outcome = {"status": result.status, **result.output}
            self.pipeline.announce(call, "tool_end", outcome, durable=False)

    def admit(self, call: Call) -> None:
        """A shell call meets the `command` rules too, so that none of it runs if part may not."""
        matched: dict[int, Rule] = {}
        if rules := self.pipeline.rules:
            from .shell import commands_in  # its patterns take a millisecond to compile

            arguments = call.arguments()
            cwd = os.path.join(call.folder, str(arguments.get("dir_path") or "."))
            for argv in commands_in(call.tool, arguments):
                found = rules.match("process.exec", {"argv": argv, "cwd": cwd}, commands_only=True)
                matched.update([found] if found else [])
        for number, rule in matched.items():
            if rule["decision"] == "deny":
                self.pipeline.obey(call, number, rule, nothing)
        self.pipeline.admit(call)
        # Where the gate will ask about the very program, asking here would be asking twice.
        for number, rule in () if self.gated else matched.items():
            self.pipeline.obey(call, number, rule, nothing)
