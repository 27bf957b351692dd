"""The pipeline itself:

    propose and hash → rules → rate limit → evaluator → approval → log → re-verify → execute → log

The Python API, the socket, the wrapped command and each observed exec all pass through `admit`,
`begin` and `finish`, and nothing else writes a `tool_start` entry. A program may be loaded while
that entry is synced. The exec gate then holds it, and re-verifies it afterwards.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from ...sandbox.errors import CanaryboxError
from ..audit import AuditError
from ..audit.entry import Cleaner
from ..audit.log import AuditLog
from ..canonical import ActionError
from ..credentials import CredentialError
from ..credentials.release import Credentials
from .call import Call, Denied, InvalidCall, Result

if TYPE_CHECKING:
    from .approvals import Approver
    from .schema import Decisions, Rule

# Makes ready what the call needs, such as a proven sandbox, and gives the function that runs it.
Tool = Callable[[Call], AbstractContextManager[Callable[[], Result]]]
# What is copied from a tool's output to its `tool_end` entry. Contents never are.
LOGGED = ("exit_code", "status_code", "reason", "retry_after", "truncated")


def nothing(*_: object) -> None:
    pass


class Pipeline:
    def __init__(
        self,
        policy: "Decisions",
        workspace: str,
        log: AuditLog,
        approver: "Approver | None" = None,
        tell: Callable[[str], None] = nothing,
    ) -> None:
        self.policy, self.log, self.approver, self.tell = policy, log, approver, tell
        self.credentials = Credentials(log.home, policy.get("credentials", {}), log)
        self.hooks = policy.get("execution", {}).get("hooks", [])
        self.rules = self.limits = None
        self.evaluator = None
        # Each stage is imported only by a policy that uses it.
        if rules := policy.get("rules"):
            from .rules import Rules

            self.rules = Rules(rules, workspace)
        if limits := policy.get("rate_limits"):
            from .limits import Limits

            self.limits = Limits(limits)
        self.can_deny = bool(rules or limits)
        if "evaluator" in policy:
            from ..evaluator import Evaluator

            self.evaluator = Evaluator(
                policy["evaluator"], log.home, self.credentials, log.redactor
            )

    def perform(self, call: Call, check: Callable[[Call], Tool], durable: bool = True) -> Result:
        """All of it, for a call that the supervisor itself executes. `check` finds its tool.

        `durable` is for the second entry: the first always is.
        """
        try:
            tool = check(call)
            self.admit(call)
            with tool(call) as execute:
                call.check_wanted()
                if head_start := call.head_start:
                    call.head_start = None  # or the call and its tool would keep each other alive
                    head_start()
                self.begin(call)
                call.check_wanted()  # another writer, or the disk, may have taken a while
                result = execute()
        except AuditError:
            raise
        except InvalidCall as error:
            error.action = call.hash
            self.finish(call, Result("error", {"reason": str(error)}))
            raise
        except (Denied, ActionError, CredentialError) as error:
            result = denial(error)
        except (CanaryboxError, OSError) as error:
            result = Result("error", {"reason": str(error)})
        except BaseException as error:
            self.finish(call, Result("error", {"reason": f"interrupted by {type(error).__name__}"}))
            raise
        self.finish(call, result, durable)
        return result._replace(action=call.hash)

    def admit(self, call: Call, before_waiting: Callable[[], None] = nothing) -> None:
        """Raises Denied unless the call may run."""
        found = self.rules and self.rules.match(call.tool, call.arguments(), cwd=call.folder)
        if found and found[1]["decision"] == "deny":
            self.obey(call, *found, before_waiting)
        if self.limits and not call.is_counted:
            self.limits.take(call.tool)
            call.is_counted = True
        if found:
            self.obey(call, *found, before_waiting)

    def screen(
        self, call: Call, arguments: dict[str, Any], before_waiting: Callable[[], None]
    ) -> None:
        """Applies the `command` rules to what an admitted exec turned out to load."""
        found = self.rules.match(call.tool, arguments, commands_only=True) if self.rules else None
        if found and found[0] != call.facts.get("rule"):
            self.obey(call, *found, before_waiting)

    def screen_redirect(self, call: Call, tool: str, url: str) -> None:
        """A server must not lead an admitted request to where another rule would stop it."""
        found = self.rules.match(tool, call.arguments() | {"url": url}) if self.rules else None
        if found and found[1]["decision"] != "allow" and found[0] != call.facts.get("rule"):
            number = call.facts["rule"] = found[0]
            reason = found[1].get("reason") or f"rule {number} of the policy does not allow it"
            raise Denied(f"it redirects to {url}: {reason}")

    def obey(
        self, call: Call, number: int, rule: "Rule", before_waiting: Callable[[], None]
    ) -> None:
        decision: str = rule["decision"]
        reason = rule.get("reason", "")
        call.facts["rule"] = number
        if decision in ("evaluate", "ask"):
            before_waiting()
        if decision == "evaluate":
            decision, reason = self.evaluate(call, reason)
        if decision == "ask":
            decision, reason = self.ask(call, reason)
        if decision != "allow":
            raise Denied(reason or f"rule {number} of the policy denies it")

    def evaluate(self, call: Call, question: str) -> tuple[str, str]:
        assert self.evaluator
        who = call.caller.who | {"action": call.hash}
        judgement = self.evaluator.judge(call.action, question=question, who=who)
        verdict = {"decision": judgement.decision, "reason": judgement.reason}
        self.record([{"event": "evaluation", **judgement.record, **who, **verdict}])
        bound(call, judgement.action, "evaluator's verdict")
        return judgement.decision, judgement.reason

    def ask(self, call: Call, question: str) -> tuple[str, str]:
        from . import approvals

        def tell(request: approvals.Request) -> None:
            self.tell(f"{call.tool} waits for approval. To see it, run: canarybox approve")

        seconds = self.policy.get("approval", {}).get("timeout", approvals.DEFAULT_SECONDS)
        answer = approvals.ask(call, question, seconds, self.log.home, self.approver, tell)
        self.record([{"event": "approval", **call.caller.who, **answer._asdict()}])
        bound(call, answer.action, "approval")
        refusal = answer.reason or f"{answer.by} did not approve it"
        return ("allow", "") if answer.approved else ("deny", refusal)

    def rehearse(self, call: Call) -> None:
        """Spells the entries that `begin` will write, for a caller that has time to spare now."""
        call.action  # noqa: B018 (the log must not announce an action that has since changed)
        call.rehearsed = self.drafts(call, "tool_start", {})

    def begin(self, call: Call, durable: bool = True, after: Sequence[bytes] = ()) -> None:
        if not call.rehearsed:
            self.rehearse(call)
        self.log.write([*after, *(call.rehearsed or ())], durable=durable)
        call.began = time.monotonic()

    def finish(self, call: Call, result: Result, durable: bool = True) -> None:
        self.log.write(self.ending(call, result), durable=durable)

    def ending(self, call: Call, result: Result) -> list[bytes]:
        duration = round(((call.ended or time.monotonic()) - call.began) * 1e6) / 1000
        outcome: dict[str, Any] = {"status": result.status, "duration_ms": duration}
        for name, value in result.output.items():
            if name in LOGGED:
                outcome[name] = value
        if call.tokens is not None:
            outcome["tokens"] = call.tokens
        return self.drafts(call, "tool_end", outcome)

    def announce(self, call: Call, event: str, outcome: dict[str, Any], durable: bool) -> None:
        self.log.write(self.drafts(call, event, outcome), durable=durable)

    def drafts(self, call: Call, event: str, outcome: dict[str, Any]) -> list[bytes]:
        entry: dict[str, Any] = {"event": event}
        if not (cleaner := call.cleaner):
            self.credentials.refresh()  # a value that was stored a moment ago is scrubbed too
            entry |= call.caller.who
            entry["tool"], entry["arguments"], entry["action"] = call.tool, call.spelled, call.hash
            cleaner = Cleaner(self.log.redactor)
        if (facts := call.facts.copy()) != call.cleaned_facts:
            entry |= facts
        drafts = [cleaner.encode(entry | outcome)]
        call.cleaner, call.cleaned_facts = cleaner, facts
        if self.hooks:
            from .hooks import hook_entries

            # Taken out from under its name, a secret would no longer be known for one.
            seen = {"params": cleaner.fields["arguments"], "tokens": self.log.cleaned(call.tokens)}
            told = {"event": event, "action": call.hash, **call.facts, **outcome, **seen}
            drafts += map(self.draft, hook_entries(self.hooks, call, told))
        if call.preface:
            preface, call.preface = call.preface, []
            drafts[:0] = map(self.draft, preface)
        return drafts

    def draft(self, entry: Mapping[str, Any]) -> bytes:
        return Cleaner(self.log.redactor).encode(entry)

    def record(self, entries: Iterable[Mapping[str, Any]], durable: bool = True) -> None:
        """Entries that are not durable are written at once, and synced within 50 ms."""
        self.credentials.refresh()
        self.log.extend(entries, durable=durable)


def bound(call: Call, action: str, what: str) -> None:
    if action != call.hash:
        raise ActionError(f"the {what} is for action {action}, not for {call.hash}")


def denial(error: CanaryboxError) -> Result:
    return Result(
        "denied", {"reason": str(error), **(error.facts if isinstance(error, Denied) else {})}
    )
