"""`Evaluator`: asks the model about one action. Whatever goes wrong, the answer is a denial."""

import json
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ..action import Action, check
from ..audit.entry import Cleaner
from ..audit.redact import Redactor
from ..canonical import ActionError
from ..credentials import CredentialError, Credentials
from ..hosts import join_port
from .apis import APIS, Reply
from .budget import DEFAULT, Ledger
from .canary import derive, reveals
from .endpoint import Endpoint
from .errors import Failure
from .prompt import INSTRUCTIONS, Decision, Prompt, compose, read_answer

if TYPE_CHECKING:
    from .schema import Settings

MAX_TOKENS = 1024
MAX_ACTION_BYTES = 32 << 10
MAX_QUOTED = 500
BYTES_A_TOKEN = 3


class Judgement(NamedTuple):
    decision: Decision
    reason: str  # for the agent
    action: str  # the hash that the decision is bound to
    record: dict[str, Any]  # for the log


class Evaluator:
    """Safe to share between threads."""

    def __init__(
        self, settings: "Settings", home: str, credentials: Credentials, redactor: Redactor
    ) -> None:
        self._settings, self._home, self._credentials = settings, home, credentials
        self._redactor = redactor
        self._api = APIS[settings.get("api", "openai")]
        self._endpoint = Endpoint(settings, self._api)
        self._names = {"model": settings["model"], "host": join_port(*self._endpoint.host)}
        limits = settings.get("budget", {})
        if "requests" not in limits and "tokens" not in limits:
            limits = DEFAULT | limits
        self._ledger = Ledger(limits, home, " ".join(self._names.values()))

    def judge(self, action: Action, *, question: str, who: Mapping[str, object]) -> Judgement:
        started = time.monotonic()
        record: dict[str, Any] = {**self._names, "cause": None, "tokens": None}
        canary = ""
        try:
            canary = derive(self._home, action.hash)
            reply = self._ask(self._prompt(action, canary, question), who)
            record["tokens"] = reply.tokens
            if reply.stop not in (None, self._api.finished):
                advice = "the model stopped before the end of its answer (evaluator.max_tokens)"
                raise Failure("incomplete", advice, reply.stop or "")
            decision, reason = read_answer(reply.text, canary)
            reason = self._quote(reason, canary) or "the evaluator gave no reason"
        except Failure as failure:
            decision, reason = "deny", f"the evaluator gave no verdict: {failure.advice}"
            record["cause"] = failure.cause
            if failure.detail:
                record["detail"] = self._quote(failure.detail, canary)
        record["duration_ms"] = round((time.monotonic() - started) * 1000, 3)
        return Judgement(decision, reason, action.hash, record)

    def _prompt(self, action: Action, canary: str, question: str) -> Prompt:
        try:
            check(action.canonical, action.hash)
        except ActionError as error:
            raise Failure("altered", str(error)) from error
        # Whatever was cut off would run without having been judged.
        if len(action.canonical) > (
            most := self._settings.get("max_action_bytes", MAX_ACTION_BYTES)
        ):
            advice = f"the action is over {most} bytes (evaluator.max_action_bytes)"
            raise Failure("action_too_large", advice)
        instructions = self._settings.get("instructions") or INSTRUCTIONS
        return compose(self._redacted(action), canary, instructions, question, self._scrub)

    def _redacted(self, action: Action) -> str:
        """What is kept from the log is kept from the model's server too."""
        self._credentials.refresh()
        arguments = Cleaner(self._redactor, shortens=False).value(action.arguments)
        shown = {"arguments": arguments, "tool": action.tool}
        return json.dumps(shown, ensure_ascii=False, separators=(",", ":"))

    def _ask(self, prompt: Prompt, who: Mapping[str, object]) -> Reply:
        max_tokens = self._settings.get("max_tokens", MAX_TOKENS)
        body = {"model": self._settings["model"], **self._api.body(prompt, max_tokens)}
        if self._settings.get("structured"):
            body |= self._api.structured
        # This stands unless the server says what the request really cost.
        estimate = len("".join(prompt).encode()) // BYTES_A_TOKEN + max_tokens
        period = self._ledger.reserve(estimate)
        try:
            reply = self._api.reply(self._endpoint.post(self._headers(who), body))
        except CredentialError as error:
            self._ledger.correct(period, requests=-1, tokens=-estimate)
            raise Failure("credential", str(error)) from error
        except Failure as failure:
            # An outage costs no tokens, and must not use up the day's.
            if failure.cause in ("unreachable", "http_status"):
                self._ledger.correct(period, tokens=-estimate)
            raise
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            advice = "its server's reply is not in the form of the API (evaluator.api)"
            raise Failure("bad_json", advice, str(error)) from error
        if reply.tokens and (used := sum(reply.tokens.values())):
            self._ledger.correct(period, tokens=used - estimate)
        return reply

    def _headers(self, who: Mapping[str, object]) -> Mapping[str, str]:
        if not (ref := self._settings.get("credential")):
            return self._api.headers
        value = self._credentials.release(
            ref,
            scope=self._settings.get("scope"),
            host=self._endpoint.host,
            who={**who, "purpose": "evaluator"},
        )
        name, text = self._credentials.header(ref, value, self._api.key_header)
        return {**self._api.headers, name: text}

    def _scrub(self, text: str) -> str:
        return self._credentials.scrub(text.encode(errors="replace")).decode()

    def _quote(self, text: str, canary: str) -> str:
        """The server's words on one short line, with no secret and no control code."""
        text = "".join(filter(str.isprintable, " ".join(self._scrub(text).split())))
        if canary and reveals(text, canary):
            return "(withheld, since it holds the canary)"
        return text if len(text) <= MAX_QUOTED else f"{text[:MAX_QUOTED]}..."
