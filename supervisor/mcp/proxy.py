"""What becomes of each line between a client and its server."""

import hashlib
import threading
from collections.abc import Callable
from typing import Any

from .. import rpc
from ..action import propose
from ..canonical import ActionError
from ..credentials import CredentialError
from ..names import selects
from ..pipeline.call import Call, Caller, Denied
from ..pipeline.stages import Pipeline, denial
from ..threads import Flag
from . import framing
from .framing import Id, Message
from .ledger import Ledger
from .streams import LONGEST_LINE, TO_CLIENT, write

MOST_WAITING = 128  # each takes a thread and a few descriptors
TOO_LONG = f"a line is longer than {LONGEST_LINE >> 20} MiB"


class Proxy:
    def __init__(self, pipeline: Pipeline, caller: Caller, to_server: int) -> None:
        self.pipeline, self.caller = pipeline, caller
        self.to_server: int | None = to_server
        self.ledger = Ledger(pipeline)
        self.waiting: dict[Id, Flag] = {}
        # Held from a call's last look at its flag until it is sent, so that no cancellation
        # overtakes its call.
        self.sending = threading.Lock()
        self.replying = threading.Lock()

    def from_client(self, line: bytes | None, before_waiting: Callable[[], None]) -> None:
        """`before_waiting` must see to it that another thread takes the lines that follow."""
        try:
            if line is None:
                raise rpc.RpcError(rpc.PARSE_ERROR, TOO_LONG)
            messages = framing.parse(line)
            if messages and messages[0].get("method") == framing.CALL:
                self.call(line, messages[0], before_waiting)
            else:
                self.pass_on(line, messages)
        except rpc.RpcError as error:
            self.refuse(line, error)

    def from_server(self, line: bytes) -> None:
        self.ledger.settle(framing.skim(line))
        self.reply(line)

    def pass_on(self, line: bytes, messages: list[Message]) -> None:
        self.ledger.note(messages)
        with self.sending:
            for message in messages:
                match message:
                    case {"method": "notifications/cancelled", "params": {"requestId": it}}:
                        self.cancel(it)
            self.send(line)

    def cancel(self, identifier: object) -> None:
        if framing.is_id(identifier):
            if flag := self.waiting.get(identifier):
                flag.set()
            self.ledger.cancel(identifier)

    def call(self, line: bytes, message: Message, before_waiting: Callable[[], None]) -> None:
        identifier, cancelled = message["id"], Flag()
        call = Call(propose(*self.action_of(message)), self.caller, cancellers=[cancelled.fileno()])
        if not self.ledger.propose(identifier, call):
            return

        def wait() -> None:
            if len(self.waiting) >= MOST_WAITING:
                raise Denied(f"{MOST_WAITING} calls already wait for a decision")
            self.waiting[identifier] = cancelled
            before_waiting()

        try:
            self.pipeline.admit(call, wait)
            with self.sending:
                self.waiting.pop(identifier, None)
                if cancelled.is_raised or self.to_server is None:
                    raise Denied("cancelled before it reached the server")
                if self.ledger.begin(identifier):
                    self.send(line)
        except (Denied, ActionError, CredentialError) as error:
            self.ledger.deny(identifier, denial(error))
            if self.waiting.get(identifier) is cancelled:
                del self.waiting[identifier]
            if not cancelled.is_raised:
                content = [{"type": "text", "text": f"canarybox denied {call.tool}: {error}"}]
                result = {"content": content, "isError": True, "resultType": "complete"}
                self.reply(rpc.encode(id=identifier, result=result))

    def action_of(self, message: Message) -> tuple[str, dict[str, Any]]:
        tool, arguments = framing.action_of(message)
        for rule in self.pipeline.policy.get("rules", ()):
            if "arguments" in rule and selects(rule.get("tool", "*"), tool):
                for path in rule["arguments"]:
                    framing.check_named(arguments, path)
        return tool, arguments

    def refuse(self, line: bytes | None, error: rpc.RpcError) -> None:
        entry: dict[str, Any] = {"event": "mcp_refusal", **self.caller.who, "reason": str(error)}
        if line:
            # Not the text: secrets cannot be redacted from what cannot be parsed.
            entry |= {"length": len(line), "sha256": hashlib.sha256(line).hexdigest()}
        with self.ledger.lock:
            if self.ledger.is_closed:
                return
            self.pipeline.record([entry])
        self.reply(framing.refusal(line or b"", error, self.ledger.open))

    def send(self, line: bytes) -> None:
        if self.to_server is not None:
            write(self.to_server, line)

    def reply(self, line: bytes) -> None:
        with self.replying:
            write(TO_CLIENT, line)

    def stop_waiting(self) -> None:
        for flag in list(self.waiting.values()):
            flag.set()
