"""Watches every call that takes a path, and keeps those that only the sandbox makes fail."""

import os
import stat
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

from ...sandbox import kernel
from ...sandbox.execs import Attempt
from ...sandbox.paths import lineage, parent, within
from ...sandbox.spec import Spec
from ..pipeline.call import Call, Result
from ..sandboxes.lease import Lease
from ..wrap.wrapper import Wrapper
from .calls import USES, Need, loopback_port, paths_in
from .hosts import listening_ports
from .mentions import in_arguments
from .paths import Paths, existing
from .verdict import Verdict

READING = ("look", "read", "run", "connect")
MOST_REFUSED = 20_000
MOST_REMEMBERED = 200_000
# libc tries these before the files in /etc, and Python writes beside whatever it imports.
OPTIONAL = ("/nscd/", "/systemd/userdb", "/__pycache__", "/sys/fs/selinux", "/dev/log")


class Want(NamedTuple):
    verdict: Verdict
    need: Need


def by_folder(started: dict[str, Any]) -> dict[str, list[str]]:
    """A program's arguments as paths, each under itself and under every folder above it."""
    aims = defaultdict(list)
    for word in in_arguments(started["argv"]):
        aim = os.path.normpath(os.path.join(str(started["cwd"]), word))
        for folder in (*lineage(aim), "/"):
            aims[folder].append(aim)
    return aims


class Wants:
    def __init__(self, wrapper: Wrapper) -> None:
        self.wrapper = wrapper
        self.refused: set[Want] = set()
        self.overflowed = False
        self.seen: set[tuple[str, Need]] = set()
        self.sought: dict[str, set[str]] = defaultdict(set)  # the folders in which each name was
        self.remade: set[str] = set()  # what the command made anew in its private folders
        self.ports: dict[int, bool] = {}  # and whether one of the command's own servers answered
        self.started: dict[int, dict[str, Any]] = {}  # each running program's argv and cwd, by PID
        self.aims: dict[int, dict[str, list[str]]] = {}  # the same, by `by_folder`, once needed
        wrapper.shapers.append(self.shape)
        wrapper.attachments.append(self.attach)

    def shape(self, spec: Spec) -> Spec:
        return spec._replace(gated=tuple(dict.fromkeys((*spec.gated, *USES))))

    def attach(self, lease: Lease) -> AbstractContextManager[None]:
        self.paths, self.root = Paths(lease.spec, self.wrapper.request), lease.gate.root
        self.scratch = lease.sandbox.scratch  # with one, the root inside is the host's
        gate, observe = lease.gate, lease.gate.observe

        def note(call: Call, result: Result | None) -> None:
            self.aims.pop(call.facts["pid"], None)
            if result:
                self.started.pop(call.facts["pid"], None)
            else:
                self.started[call.facts["pid"]] = call.spelled
            observe(call, result)

        def peek(attempt: Attempt) -> None:
            with suppress(OSError):
                self.see(attempt)

        gate.peek, gate.observe = peek, note
        return nullcontext()

    def see(self, attempt: Attempt) -> None:
        for path, need in paths_in(attempt):
            self.consider(path, need, attempt.thread)
        if (port := loopback_port(attempt)) and not self.ports.get(port):
            self.ports[port] = port in listening_ports(attempt.thread)

    def consider(self, path: str, need: Need, thread: int) -> None:
        if (path, need) in self.seen or not path.startswith("/"):
            return
        if len(self.seen) >= MOST_REMEMBERED:
            self.seen.clear()
            self.sought.clear()
        self.seen.add((path, need))
        path = path.rstrip("/") or "/"
        self.sought[os.path.basename(path)].add(parent(path))
        if need == "run" and (interpreter := self.interpreter(path)):
            self.consider(interpreter, "read", thread)
        if any(part in path for part in OPTIONAL) or not (verdict := self.refusal(path, need)):
            return
        if need in ("look", "mkdir") and os.path.isdir(path):
            verdict = self.aim(verdict, need, thread)
        if len(self.refused) >= MOST_REFUSED:
            self.overflowed = True
        elif not verdict.allowed:
            self.refused.add(Want(verdict, need))

    def aim(self, verdict: Verdict, need: Need, thread: int) -> Verdict:
        """`mkdir -p` and `realpath` stop at the first absent folder, far above their argument."""
        if thread in self.started and thread not in self.aims:
            self.aims[thread] = by_folder(self.started[thread])
        for aim in self.aims.get(thread, {}).get(verdict.subject, ()):
            if need == "mkdir" or os.path.exists(aim):
                return self.paths.judge(existing(aim), verdict.act)
        return verdict

    def refusal(self, path: str, need: Need) -> Verdict | None:
        """The verdict, if the call fails inside and would work on the host."""
        if self.scratch and within(os.path.realpath(path), self.scratch):
            return None
        inside, on_host = self.inside(path), os.path.exists(path)
        if need in READING:
            if not on_host or (inside and need == "look"):
                return None
            verdict = self.paths.judge(path, "read")
            # What is there although no grant shows it is the sandbox's own.
            is_own = inside and not self.scratch and verdict.kind in ("outside", "private")
            is_idle = verdict.kind == "socket" and need != "connect"
            return None if verdict.allowed or is_own or is_idle else verdict
        if (need == "mkdir" and inside) or (need in ("change", "remove") and not on_host):
            return None
        needs_folder = need in ("relink", "remove") or not on_host
        needed = parent(path) if needs_folder else path
        if not os.access(needed, os.W_OK):
            return None
        verdict = self.paths.judge(path, "write")
        if verdict.kind in ("outside", "private") and self.is_scratch(path):
            self.remade.add(verdict.subject)
            return None
        if needs_folder and verdict.kind not in ("hidden", "protected", "own"):
            verdict = self.paths.judge(needed, "write")
        return None if verdict.allowed or verdict.kind == "own" else verdict

    def is_scratch(self, path: str) -> bool:
        """Whether its folder inside is a private one, in which the write simply succeeds."""
        folder = self.inside(parent(path))
        tops = filter(None, map(self.inside, (*self.paths.spec.private, *self.paths.spec.kept)))
        if self.scratch or not (folder and folder.st_mode & stat.S_IWUSR):
            return False
        return any(top.st_dev == folder.st_dev for top in tops)

    def inside(self, path: str) -> os.stat_result | None:
        try:
            handle = kernel.open_in(self.root, path)
        except OSError:
            return None
        try:
            return os.fstat(handle)
        finally:
            os.close(handle)

    def interpreter(self, path: str) -> str | None:
        """The kernel opens a script's interpreter by itself, with no call that we could see."""
        with suppress(OSError):
            handle = kernel.open_in(self.root, path)
            try:
                if stat.S_ISREG(os.fstat(handle).st_mode):
                    with open(f"/proc/self/fd/{handle}", "rb") as file:
                        line = file.readline(256).partition(b"\0")[0]
                    if line.startswith(b"#!") and (words := line[2:].split()):
                        return os.fsdecode(words[0])
            finally:
                os.close(handle)
        return None
