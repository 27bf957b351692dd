"""A wrapped command's way through the pipeline, from its proposal to the last log entry."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

from ...probes.proof import Proof, start_up_failure
from ...sandbox.errors import LayerError
from ...sandbox.handle import Ending
from ..action import propose
from ..agent.service import Service
from ..audit.files import await_log
from ..core import Core
from ..descriptors import raise_descriptor_limit
from ..pipeline.agents import choose
from ..pipeline.call import Call, Caller, Denied, Result, new_session_id
from ..pipeline.stages import Tool
from ..sandboxes.lease import Lease
from ..sandboxes.remote import Launching
from ..state import user_name
from .job import Job
from .standby import stand_by
from .wrapper import SOCKET, Outcome, Receipt, Wrapper

if TYPE_CHECKING:
    from ..gateway.network import Network

TIMED_OUT, REFUSED = 124, 125


class Course:
    def __init__(self, wrapper: Wrapper, terminal: list[int]) -> None:
        self.wrapper, self.policy = wrapper, wrapper.loaded.policy
        raise_descriptor_limit()  # the helper is forked already, and keeps the caller's
        await_log(wrapper.home, wrapper.say)  # before `Job` blocks the signals that end a wait
        self.job = wrapper.job = Job(terminal)
        # As the very bytes that we were given, whatever the locale made of them.
        argv, cwd = list(map(os.fsencode, wrapper.argv)), os.fsencode(wrapper.workspace)
        self.action = propose("process.exec", {"argv": argv, "cwd": cwd})
        granted = choose(self.policy.get("agents", ()), wrapper.agent)
        user_id = wrapper.user_id or user_name()
        self.caller = wrapper.caller = Caller(new_session_id(), user_id, *granted)

    def run(self, launching: Launching | LayerError, receipt: Receipt | None) -> Outcome:
        wrapper = self.wrapper
        core = Core(wrapper.loaded, wrapper.workspace, wrapper.home, tell=wrapper.say)
        with closing(core) as self.core:
            wrapper.core = core
            self.network = self.open_network()
            program = os.path.basename(wrapper.argv[0])
            self.listing = core.open_session(self.caller, wrapper.spec, command=program)
            check = self.prove(launching)

            call = Call(self.action, self.caller, cancellers=[self.job.stop_signals])
            call.preface.append({"event": "probes", "session": self.caller.session, **self.probes})
            # The seal that ends the session syncs this call's last entry too.
            result = core.pipeline.perform(call, check, durable=False)
            code = result.output.get("exit_code")
            if code is None:
                # The pipeline sees that a signal has cancelled the call, but not which one.
                number = self.job.pending_signal()
                code = 128 + number if number else REFUSED
            outcome = Outcome(result.status, code, result.output.get("reason", ""))
            facts = {"reason": outcome.reason} if outcome.reason else {}
            core.close_session(self.caller, self.listing, exit_code=code, **facts)
            if receipt:
                with receipt() as file:
                    self.sign(file, outcome)
            return outcome

    def open_network(self, always: bool = False) -> "Network | None":
        if network := self.core.network_for(self.policy, always):
            # Loaded now, while the sandbox is still being built.
            from ..gateway import gateway  # noqa: F401

            network.observers = self.wrapper.network_observers
        return network

    def prove(self, launching: Launching | LayerError) -> Callable[[Call], Tool]:
        """Returns what the pipeline asks for the call's tool, which without a proof refuses."""
        try:
            if isinstance(launching, LayerError):
                raise launching
            proof = launching.prove()
            self.probes, complaint = proof.summary(), proof.complaint()
        except LayerError as error:
            proof, self.probes, complaint = Proof([]), start_up_failure(error), str(error)
        self.wrapper.proof = proof

        def check(_: Call) -> Tool:
            if isinstance(launching, LayerError) or not proof.ok:
                raise Denied(f"refused: {complaint}")
            return partial(self.prepare, launching)

        return check

    @contextmanager
    def prepare(self, launching: Launching, call: Call) -> Iterator[Callable[[], Result]]:
        wrapper, sandbox, token = self.wrapper, launching.sandbox, os.urandom(32).hex()
        assert wrapper.spec
        if number := self.job.pending_signal():
            raise Denied("cancelled before the command started", exit_code=128 + number)
        self.core.log.scrub(token)
        service = Service(self.core, wrapper.request, self.caller, self.listing, token)
        with ExitStack() as stack:
            stack.enter_context(closing(service))
            if self.policy.get("tools"):
                service.tools()  # so that a fault in one stops the run before it starts
            attached = stack.enter_context(ExitStack())
            lease = Lease(sandbox, wrapper.spec, self.core.pipeline, wrapper.newcomers.disarm)
            stack.enter_context(lease)
            lease.open(self.caller, self.network)
            call.facts |= lease.facts()
            if not self.network and wrapper.spec.namespaces:
                stand_by(lease, self.job, partial(self.open_network, always=True))
            lease.environment |= {
                "CANARYBOX_SOCKET": lease.placed(SOCKET),
                "CANARYBOX_TOKEN": token,
            }
            self.listing.add(sandbox.init)
            listener = sandbox.held[SOCKET]
            self.job.handlers[listener] = partial(service.accept, listener, lease.holds)
            for attachment in wrapper.attachments:
                attached.enter_context(attachment(lease))
            call.head_start = partial(self.load, lease, call)
            yield partial(self.execute, lease, call)

    def load(self, lease: Lease, call: Call) -> None:
        streams = self.wrapper.streams
        lease.order("become", call, lease.environment, streams=streams)
        for descriptor in set(streams.values()):
            os.close(descriptor)
        lease.sandbox.tenancy.finish()

    def execute(self, lease: Lease, call: Call) -> Result:
        sandbox, timeout = lease.sandbox, self.policy.get("timeout")
        self.job.connect(sandbox, self.core.log.seal)
        try:
            lease.let_run(timeout)
            # Loads while the command starts.
            from ..sandboxes.outcome import failure_of, start_failure

            ending = lease.end(self.job.wait(sandbox))
        finally:
            self.job.disconnect()
        for notice in lease.notices:
            self.wrapper.say(notice)
        call.facts |= lease.usage(ending.overdue)
        if ending.overdue and not (ending.breaches or ending.killed):
            reason = f"timed out after {timeout:g} s (--timeout)"
            return Result("timeout", {"exit_code": TIMED_OUT, "reason": reason})
        if failure := failure_of(ending, call):
            return failure
        if (last_word := sandbox.tenancy.receive())[0] != "closed":
            return start_failure(last_word, self.wrapper.argv[0], lease.spec)
        return self.result_of(ending)

    def result_of(self, ending: Ending) -> Result:
        self.job.pass_on_interrupt(ending)
        if self.job.cancelled and ending.exit_code == 0:
            reason = "cancelled, though the command exited 0"
            return Result("error", {"exit_code": 128 + self.job.cancelled, "reason": reason})
        return Result("error" if ending.exit_code else "ok", {"exit_code": ending.exit_code})

    def sign(self, file: BinaryIO, outcome: Outcome) -> None:
        from ..audit.receipt import write_receipt

        write_receipt(
            self.core.log,
            file,
            session=self.caller.session,
            arguments=self.action.arguments,
            action=self.action.hash,
            policy_hash=self.core.policy_hash,
            probes=self.probes,
            outcome=outcome._asdict(),
        )
