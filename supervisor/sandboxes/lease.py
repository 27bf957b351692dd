"""A proven sandbox in use: its gate and its gateway run, and both speak for one session."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from ...sandbox.handle import Ending, Sandbox
from ...sandbox.newcomers import Finding
from ...sandbox.spec import OWN, Spec
from ..pipeline.call import Call, Caller
from ..pipeline.stages import Pipeline
from .gate import Gate
from .process import status_field

if TYPE_CHECKING:
    from ..gateway.network import Network
    from ..limits.limiter import Limiter

Disarm = Callable[[Spec], Iterable[Finding]]


class Lease:
    def __init__(self, sandbox: Sandbox, spec: Spec, pipeline: Pipeline, disarm: Disarm) -> None:
        """Owns the sandbox from here on. It can be made ahead of time, for whoever comes."""
        self.sandbox, self.spec, self.pipeline = sandbox, spec, pipeline
        self.environment = {name: self.placed(it) for name, it in spec.environment.items()}
        self.disarm, self.is_used = disarm, False
        self.notices: list[str] = []  # what was disarmed once it had ended
        self.undo = ExitStack()
        self.undo.callback(sandbox.let_go)
        self.ending: Ending | None = None
        self.limiter: Limiter | None = None
        try:
            self.namespace = os.stat(f"/proc/{sandbox.tenant}/ns/pid")
            self.gate = Gate(sandbox, pipeline, spec.spawn)
        except BaseException:
            sandbox.close()
            raise
        self.undo.callback(self.gate.close)

    def open(self, caller: Caller, network: "Network | None") -> None:
        self.caller = self.gate.caller = caller
        if self.spec.limits.keys() - {"tmp_size"}:
            from ..limits.limiter import Limiter

            self.limiter = Limiter(self.sandbox, self.spec)
        if network:
            self.environment |= self.connect(network)

    def placed(self, text: str) -> str:
        """A bare sandbox has its own files in a folder of the host's."""
        return text.replace(OWN, self.sandbox.scratch or OWN)

    def holds(self, pid: int) -> bool:
        """Whether that process is in this sandbox."""
        try:
            if self.spec.namespaces:
                return os.path.samestat(os.stat(f"/proc/{pid}/ns/pid"), self.namespace)
            while pid not in (0, self.sandbox.init):
                pid = status_field(pid, b"PPid")
        except OSError:
            return False
        return pid != 0

    def facts(self) -> dict[str, Any]:
        """For the entries of each call that runs here."""
        return {"limits": self.limiter.facts()} if self.limiter else {}

    def usage(self, is_overdue: bool) -> dict[str, Any]:
        """For the last entry of a call that had limits, or that ran out of time."""
        usage = self.ending.usage if self.ending else {}
        return {"usage": usage} if usage and (self.limiter or is_overdue) else {}

    def connect(self, network: "Network", proxy: int | None = None) -> dict[str, str]:
        """`proxy` is its listener, where the command has been told of one already."""
        import socket

        from ..gateway.gateway import Gateway

        def new_socket(family: int) -> socket.socket:
            return socket.socket(fileno=self.sandbox.new_socket(family))

        granted = (path for path in self.spec.listeners if os.path.exists(path))
        listeners = {path: socket.socket(fileno=self.sandbox.held.pop(path)) for path in granted}
        for listener in listeners.values():
            self.undo.callback(listener.close)
        told = None if proxy is None else socket.socket(fileno=proxy)
        shared = not self.spec.namespaces
        gateway = Gateway(network, new_socket, listeners, self.caller.who, told, shared)
        return self.undo.enter_context(gateway).environment

    def order(
        self,
        order: str,
        call: Call,
        *details: Any,
        streams: Mapping[int, int] = {},
    ) -> None:
        """Hands an admitted call to the executor inside. A file's must be logged already."""
        if not self.is_used:
            self.is_used = True
            self.sandbox.control.send("start")
        if order != "file":
            self.gate.expect(call)
        message = (order, call.canonical, call.hash, list(streams), *details)
        self.sandbox.tenancy.send(*message, descriptors=list(streams.values()))

    def let_run(self, seconds: float | None = None) -> None:
        """For an ordered exec, once it is logged. Init ends the sandbox after those seconds."""
        if seconds:
            self.sandbox.control.send("deadline", float(seconds))
        self.gate.settle(is_logged=True)

    def end(self, ending: Ending | None = None) -> Ending:
        """Takes the sandbox's own ending, or brings one about. Breaches go on record."""
        if not self.ending:
            self.gate.settle(is_logged=False)  # a sandbox cannot end while its exec is held
            if not ending:
                self.sandbox.control.send("end")
            self.ending = ending or self.sandbox.ending()
            if self.limiter:
                self.ending = self.limiter.close(self.ending)
            findings = list(self.disarm(self.spec)) if self.is_used else []
            breaches = [*self.ending.breaches, *(finding[:2] for finding in findings)]
            if breaches:
                self.pipeline.record(
                    {"event": "breach", **self.caller.who, "path": path, "reason": reason}
                    for path, reason in breaches
                )
            for path, reason, is_harmless in findings:
                if is_harmless:
                    self.notices.append(reason)
                else:
                    self.ending = self.ending._replace(
                        breaches=(*self.ending.breaches, (path, reason))
                    )
        return self.ending

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self.undo:
            self.end()
