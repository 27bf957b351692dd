"""The live sessions, with their processes and usage. What an agent wrote is redacted."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import psutil

from ...sandbox.environment import INHERITED
from ..audit.entry import Cleaner
from ..audit.redact import MASK, Redactor
from ..core import SHORTEST_SECRET
from ..credentials import Credentials
from ..registry import live_sessions
from .dry import DryLog

SET_BY_FLAG = r"\x00--env[\x00=]([^\x00=]+)=([^\x00]*)"
Children = dict[int, list[psutil.Process]]


def snapshot(home: str) -> list[dict[str, Any]]:
    """Oldest first."""
    sessions = sorted(live_sessions(home), key=lambda facts: facts["started"])
    if not sessions:
        return []
    vault = DryLog(home)
    Credentials(home, {}, vault.as_log())  # teaches it the vault's values
    children = children_by_parent()
    return [describe(facts, vault.redactor.copy(), children) for facts in sessions]


def children_by_parent() -> Children:
    """`Process.children` would read all of /proc again for each sandbox."""
    children: Children = {}
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            children.setdefault(process.ppid(), []).append(process)
    return children


def describe(facts: dict[str, Any], redactor: Redactor, children: Children) -> dict[str, Any]:
    with suppress(psutil.Error):
        # A command can clear its environment, but not that of its supervisor, nor the flags.
        supervisor = psutil.Process(facts["pid"])
        learn(redactor, dict(re.findall(SET_BY_FLAG, "\0".join(supervisor.cmdline()))))
        learn(redactor, supervisor.environ())
    inits = facts.pop("inits")
    processes = [row for init in inits for row in sandbox(init, facts["pid"], redactor, children)]
    # Only now, since one process may show what another holds in its environment.
    cleaner = Cleaner(redactor)
    for row in processes:
        row["argv"] = cleaner.value(row["argv"])
    return {
        **{
            key: value if key == "session" else cleaner.value(value) for key, value in facts.items()
        },
        "cpu_seconds": round(sum(row["cpu_seconds"] for row in processes), 2),
        "rss_bytes": sum(row["rss_bytes"] for row in processes),
        "processes": processes,
    }


def sandbox(
    pid: int, supervisor: int, redactor: Redactor, children: Children
) -> Iterator[dict[str, Any]]:
    try:
        init = psutil.Process(pid)
        # The number may have been reused, or may come from another PID namespace.
        if supervisor not in (parent.pid for parent in init.parents()):
            return
        members, ours = [init], init.cmdline()
    except psutil.Error:
        return
    for member in members:
        members += children.pop(member.pid, ())  # taken out, as reused numbers could form a loop
    # A process that is exiting has no command line, and its forks could then not be told apart.
    for process in members if ours else ():
        with suppress(psutil.Error), process.oneshot():
            times = process.cpu_times()
            # With the children that it has waited for, or a build's work would vanish as it goes.
            seconds = times.user + times.system + times.children_user + times.children_system
            yield {
                "pid": process.pid,
                "ppid": process.ppid(),
                "status": process.status(),
                "threads": process.num_threads(),
                "cpu_seconds": round(seconds, 2),
                "rss_bytes": process.memory_info().rss,
                **identity(process, process == init, ours, redactor),
            }


def identity(
    process: psutil.Process, is_init: bool, ours: list[str], redactor: Redactor
) -> dict[str, Any]:
    # Until it execs, a fork shows the supervisor's command line, with any `--env NAME=VALUE`.
    if is_init or (argv := process.cmdline()) == ours:
        return {"role": "init" if is_init else "helper", "argv": None}
    try:
        learn(redactor, process.environ())
    except psutil.AccessDenied:
        argv = [MASK]  # its secrets are unknown, so any word could be one
    return {"role": "command", "argv": argv}


def learn(redactor: Redactor, environment: Mapping[str, str]) -> None:
    """The log scrubs what a policy passes on. From outside, any unusual variable may be that."""
    for name, value in environment.items():
        is_path = value.startswith("/") and os.path.lexists(value)
        if len(value) >= SHORTEST_SECRET and name not in INHERITED and not is_path:
            redactor.add(value)
