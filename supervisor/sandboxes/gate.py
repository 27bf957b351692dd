"""The exec gate: every exec in a sandbox is a `process.exec` action in the pipeline."""

import errno
import os
import select
from _queue import SimpleQueue
from _thread import LockType, allocate_lock, get_ident, start_new_thread
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...sandbox import execs, kernel
from ...sandbox.errors import CanaryboxError
from ...sandbox.handle import Sandbox
from ...sandbox.spec import GATED
from ..action import propose
from ..canonical import ActionError
from ..pipeline.call import Call, Caller, Denied, Result
from ..pipeline.stages import Pipeline, denial, nothing
from ..threads import Flag
from .process import Process
from .running import Running
from .sighting import Sighting

NO_SPAWN = "--no-spawn allows no further program"
# Why the kernel does not show us what it has loaded.
UNSEEN = {
    errno.EACCES: "the program cannot be read, so what it is cannot be checked",
    errno.ENAMETOOLONG: "the path of the program or its folder is too long to be checked",
}
UNSEEN[errno.EPERM] = UNSEEN[errno.EACCES]
# Our own failures, which must be named: the command would otherwise just be found killed.
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Gate:
    """One thread answers the sandbox's execs. It has no children, as following one requires.

    When it must wait for a model or a person, it starts a successor and retires afterwards.
    """

    caller: Caller

    def __init__(self, sandbox: Sandbox, pipeline: Pipeline, spawn: bool) -> None:
        self.sandbox, self.pipeline, self.spawn = sandbox, pipeline, spawn
        self.listener = execs.Listener(sandbox.held["execs"])
        self.execs = set(map(kernel.number, GATED))
        # Told of each exec as it starts, with None, and as it ends or is denied.
        self.observe: Callable[[Call, Result | None], None] = nothing
        # Sees each gated call before it is answered. Any but an exec is then let through.
        self.peek: Callable[[execs.Attempt], None] = nothing
        self.expected: Call | None = None
        self.settled: SimpleQueue[bool] = SimpleQueue()
        self.has_started = False
        self.last_denied = (0, "")
        self.failure: BaseException | None = None
        self.closing = Flag()
        self.events = select.epoll()
        self.events.register(self.listener, select.EPOLLIN)
        self.events.register(self.closing, select.EPOLLIN)
        self.running = Running(pipeline, self.events, self.tell_observer)
        self.leader = 0
        self.threads: list[LockType] = []  # each is held until its thread has done
        self.root = os.open(f"/proc/{sandbox.tenant}/root", os.O_PATH)
        self.lead()

    def expect(self, call: Call) -> None:
        """The tenant's next exec is this admitted call. It loads, and then waits for `settle`."""
        self.settled = SimpleQueue()
        self.expected = call

    def settle(self, is_logged: bool) -> None:
        self.settled.put(is_logged)

    def tell_observer(self, call: Call, result: Result) -> None:
        self.observe(call, result)

    def lead(self) -> None:
        (alive := allocate_lock()).acquire()
        self.leader = 0
        # `threading` takes a millisecond to import, and would wait until the thread runs.
        self.threads = [*filter(LockType.locked, self.threads), alive]
        try:
            start_new_thread(self.serve, (alive,))
        except RuntimeError:
            alive.release()
            raise

    def before_waiting(self) -> None:
        if self.leader == get_ident():
            self.lead()

    def serve(self, alive: LockType) -> None:
        me = self.leader = get_ident()
        listener = self.listener.fileno()
        try:
            while self.leader == me and not self.closing.is_raised:
                # One event at a time, since a successor may take over in the middle of any.
                events = self.events.poll(self.running.patience(), 1)
                descriptor, mask = events[0] if events else (-1, 0)
                if not events:
                    self.running.flush()
                elif descriptor != listener:
                    self.running.ended(descriptor)
                elif mask & select.EPOLLHUP:
                    self.events.unregister(listener)
                    # No process is left. Leaving now spares `close` the wait for this thread.
                    if self.running.is_idle():
                        return
                elif attempt := self.listener.receive(mask):
                    self.peek(attempt)
                    self.handle(attempt)
        except BaseException as error:
            # Such as a full disk. No log, no action: nothing in this sandbox runs on.
            self.failure = error
            self.sandbox.control.send("end")
        finally:
            alive.release()

    def handle(self, attempt: execs.Attempt) -> None:
        if attempt.call not in self.execs:
            self.listener.answer(attempt, 0)
            return
        try:
            sighting = Sighting(attempt, self.root)
        except OSError as error:
            self.listener.answer(attempt, error.errno or errno.EPERM)
            return
        try:
            self.follow(attempt, sighting)
        finally:
            sighting.close()

    def follow(self, attempt: execs.Attempt, sighting: Sighting) -> None:
        caller = sighting.caller
        is_expected = self.expected and self.sandbox.tenant in (caller.pid, caller.parent())
        call = self.expected if is_expected else None
        must_rule = not call and (self.pipeline.can_deny or not self.spawn)
        # Any other thread loses its number in the exec, and its folder in /proc with that.
        leads = caller.pid == attempt.thread
        asked = sighting.asked() if must_rule or not leads else None
        if asked and must_rule:
            call = self.propose(asked, caller)
            if not self.allows(call, caller):
                self.listener.answer(attempt, errno.EPERM)
                return
        if not self.listener.let_through(attempt):
            return
        # The kernel now takes a while to load the program. What can be done meanwhile, is.
        if (asked := asked or sighting.asked()) and not is_expected:
            call = call or self.propose(asked, caller)
            self.pipeline.rehearse(call)
        with suppress(OSError):  # `held` meets it again, and knows what to make of it
            sighting.prepare()
        if execs.await_exec(attempt.thread, leads):
            self.held(sighting, call, asked)

    def propose(self, arguments: dict[str, Any], caller: Process) -> Call:
        cancellers = (caller.pidfd, self.closing.fileno())
        facts = {"source": "observed", "pid": caller.pid, "parent": caller.parent()}
        return Call(propose("process.exec", arguments), self.caller, cancellers=cancellers, **facts)

    def allows(self, call: Call, caller: Process) -> bool:
        # A shell that is refused tries the same program again by its next name on PATH.
        if self.last_denied == (caller.pid, call.hash):
            return False
        try:
            if self.has_started and not self.spawn:
                raise Denied(NO_SPAWN)
            self.pipeline.admit(call, self.before_waiting)
        except (Denied, ActionError) as error:
            self.last_denied = (caller.pid, call.hash)
            self.deny(call, caller, error)
            return False
        return True

    def deny(self, call: Call, caller: Process, error: CanaryboxError) -> None:
        self.running.finished(call, denial(error))
        self.running.flush()
        caller.tell(call.spelled["argv"], str(error))

    def held(self, sighting: Sighting, call: Call | None, asked: dict[str, Any] | None) -> None:
        """At the exec stop. The process runs only if it is what was admitted, and is on record."""
        caller, may_run = sighting.caller, False
        try:
            if call and call is self.expected and not self.is_logged():
                return
            try:
                loaded = sighting.loaded()
            except OSError as error:
                if error.errno not in UNSEEN:
                    raise
                self.deny_unseen(caller, call, asked, UNSEEN[error.errno])
                return
            self.running.superseded(caller.pid)
            is_counted = bool(call and call.is_counted)
            if asked and call is not self.expected and asked["cwd"] != loaded["cwd"]:
                # A parent that spawned it has gone on, and may have moved the folder. The rules
                # know folders by name, so they are asked again.
                asked, call = asked | {"cwd": loaded["cwd"]}, None
            if not call:
                call = self.propose(asked or loaded, caller)
                call.is_counted = is_counted
                if not self.allows(call, caller):
                    return
            if not self.confirms(call, caller, asked, loaded):
                return
            if call is self.expected:
                call.facts |= {"pid": caller.pid, "program": (asked or loaded)["program"]}
                self.expected = None
            else:
                self.running.begin(call, caller)
            may_run = self.has_started = True
        except Exception as error:
            if isinstance(error, OSError) and error.errno not in SHORTAGES:
                return  # it has died
            self.failure = error  # before the kill, which may end the call
            raise
        finally:
            (execs.release if may_run else execs.kill)(caller.pid)
        self.running.await_end(caller)
        self.observe(call, None)

    def is_logged(self) -> bool:
        # Put back, since another child of the tenant may have been taken for the call.
        self.settled.put(answer := self.settled.get())
        return answer

    def deny_unseen(
        self, caller: Process, call: Call | None, asked: dict[str, Any] | None, reason: str
    ) -> None:
        if call and call is self.expected:
            call.facts["refused"] = reason
        # With no folder, which the kernel hides from us as soon as it has loaded such a program.
        seen = {"argv": asked["argv"], "program": asked["program"]} if asked else {"argv": []}
        self.deny(self.propose(seen, caller), caller, Denied(reason))

    def confirms(
        self, call: Call, caller: Process, asked: dict[str, Any] | None, loaded: dict[str, Any]
    ) -> bool:
        if call is not self.expected and call.spelled == loaded:
            return True
        try:
            admitted = call.arguments()
            if call is self.expected:
                # Our own tenant found the program and went to the folder. It hands a script
                # that has no `#!` line to the shell, which then counts as its interpreter.
                argv = admitted["argv"]
                admitted = (asked or loaded) | {"argv": argv}
                if asked and asked["argv"] != argv:
                    admitted["program"] = argv[0]
                self.pipeline.screen(call, admitted, self.before_waiting)
            if admitted != loaded:
                call.facts["interpreter"] = interpreter(admitted, loaded)
                call.rehearsed = None
                self.pipeline.screen(call, loaded, self.before_waiting)
        except (Denied, ActionError) as error:
            refused = self.propose(loaded, caller)
            refused.facts["proposed"] = call.hash
            if isinstance(error, Denied):
                refused.facts["rule"] = call.facts["rule"]
            if call is self.expected:
                call.facts["refused"] = str(error)
            self.deny(refused, caller, error)
            return False
        return True

    def close(self) -> None:
        """Call once the sandbox's processes are gone. Raises whatever stopped the gate."""
        self.closing.set()
        while self.threads:
            with self.threads.pop():
                pass
        try:
            self.running.close()
        finally:
            self.events.close()
            self.closing.close()
            os.close(self.root)
        if self.failure:
            raise self.failure


def interpreter(admitted: dict[str, Any], loaded: dict[str, Any]) -> dict[str, Any]:
    """For a script, the kernel puts an interpreter and the script's path where argv[0] was."""
    rest = admitted["argv"][1:]
    added = len(loaded["argv"]) - len(rest)
    is_script = added >= 2 and admitted["program"] != loaded["program"]
    if not (is_script and loaded["argv"][added:] == rest and loaded["cwd"] == admitted["cwd"]):
        raise ActionError("the action changed after it was proposed: the kernel loaded another")
    return {"program": loaded["program"], "argv": loaded["argv"][:added]}
