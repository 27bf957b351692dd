"""The lines after a failed run: first what was refused for certain, then what may have been."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

from ...sandbox.paths import within
from ...sandbox.spec import Spec
from ..pipeline.call import Call
from ..wrap.evidence import Evidence
from . import mentions
from .hints import hints
from .hosts import judge_host, listening_ports, refused_host
from .paths import Paths
from .verdict import Verdict
from .withheld import withheld

SHOWN = 3  # lines of each kind
MOST_LEADS = 30  # each may cost a search of a folder for secrets
LONGEST_COMMAND = 80
ACTS = {"read": "reading", "write": "writing", "connect": "connecting to"}
LEARN = "to list every file and host that it wants, use `canarybox learn` in place of `run`"


class Footer:
    def __init__(self, evidence: Evidence, quiet: bool) -> None:
        wrapper = evidence.wrapper
        assert wrapper.spec
        self.evidence, self.quiet, self.loaded = evidence, quiet, wrapper.loaded
        self.paths = Paths(wrapper.spec, wrapper.request)
        self.errors = wrapper.job.tail.text()
        self.command = wrapper.argv
        self.told: set[object] = set()  # subjects and grants

    def lines(self) -> list[str]:
        evidence = self.evidence
        connections = [*evidence.connections.values()]
        programs = (f"refused: {denied(it, self.paths.spec)}" for it in evidence.denied.values())
        lines = [
            *some(programs, len(evidence.denied), "programs"),
            *some(map(self.refused, connections), len(connections), "hosts"),
            *islice(map(self.opened, evidence.opened), SHOWN),
            *islice(self.guesses(), SHOWN),
        ]
        advice = islice(hints(evidence, self.paths, self.errors), SHOWN)
        learn = [LEARN] if self.told and not self.quiet else []
        return [*lines, *(f"hint: {hint}" for hint in advice), *learn]

    def refused(self, entry: Mapping[str, Any]) -> str:
        return f"refused: {self.explain(refused_host(self.loaded.policy, entry))}"

    def opened(self, hidden: list[str]) -> str:
        self.told.update(hidden)
        if len(hidden) == 1:
            return "refused: " + self.explain(self.paths.judge_real(hidden[0], "read"))
        names = ", ".join(map(self.name, hidden[:SHOWN])) + ", ..." * (len(hidden) > SHOWN)
        return f"refused: reading at least one of the hidden {names}. See: canarybox why PATH"

    def guesses(self) -> Iterator[str]:
        for verdict in islice(self.leads(), MOST_LEADS):
            if not self.told.isdisjoint((verdict.subject, verdict.grant or verdict.subject)):
                continue
            if self.quiet and (not verdict.grant or withheld(verdict.grant, self.paths)):
                continue
            yield f"possible cause: {self.explain(verdict)}"

    def leads(self) -> Iterator[Verdict]:
        workspace = self.paths.spec.workspace
        said = islice(mentions.in_output(self.errors, self.command), mentions.MOST_WORDS)
        named = [(workspace, word, act) for word, act in said]
        for call in filter(None, (*reversed(self.evidence.failed), self.evidence.first)):
            words = mentions.in_arguments(call.spelled["argv"])
            named += [(str(call.spelled.get("cwd", workspace)), word, "read") for word in words]
        for lead in dict.fromkeys(named):
            verdict = mentions.refusal(self.paths, *lead)
            # A stand-in that was watched and not opened is known not to be the cause.
            if verdict and not (verdict.act == "read" and self.is_watched(verdict.subject)):
                yield verdict
        for host, port in mentions.LOOPBACK_PORT.findall(self.errors + " ".join(self.command)):
            verdict = judge_host(self.loaded.policy, host, int(port))
            if not verdict.allowed and int(port) in self.host_ports:
                yield verdict

    @cached_property
    def host_ports(self) -> set[int]:
        return listening_ports()

    def is_watched(self, path: str) -> bool:
        return any(path in paths for paths in self.evidence.watched.values())

    def explain(self, verdict: Verdict) -> str:
        self.told |= {verdict.subject, verdict.grant or verdict.subject}
        act, grant = f"{ACTS[verdict.act]} {self.name(verdict.subject)}", verdict.grant
        reason = f"{act}, which is {verdict.reason(self.loaded)}"
        if not grant:
            return reason
        if verdict.kind == "hidden":
            # Only a stand-in for `.env` has a flag, and the user knows best what theirs holds.
            return f"{reason}. To show it, secrets and all: {grant}"
        if danger := withheld(grant, self.paths):
            subject = "it" if grant.value == verdict.subject else grant.value
            return f"{reason}. No flag is suggested, since {subject} {danger}"
        return f"{reason}. To allow it: {grant}"

    def name(self, path: str) -> str:
        workspace = self.paths.spec.workspace
        return os.path.relpath(path, workspace) if within(path, workspace) else path


def some(lines: Iterable[str], count: int, what: str) -> list[str]:
    more = [f"refused: {count - SHOWN} more {what}. See: canarybox audit show"]
    return [*islice(lines, SHOWN), *(more if count > SHOWN else ())]


def denied(call: Call, spec: Spec) -> str:
    """The gate gave the reason when it happened."""
    command = shlex.join(map(str, call.spelled["argv"]))
    command = command[:LONGEST_COMMAND] + "..." * (len(command) > LONGEST_COMMAND)
    if not spec.spawn:
        return f"running `{command}`, under --no-spawn"
    rule = call.facts.get("rule")
    return f"running `{command}`" + (f", under rule {rule} of the policy" if rule else "")
