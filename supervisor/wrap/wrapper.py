"""One wrapped command: what it is to be, and the start of its sandbox.

This module is light on purpose. The sooner the sandbox is asked for, the more of its building
overlaps with loading the pipeline and the log, which `course` does.
"""

import gc
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from ...probes.proof import Proof
from ...sandbox.errors import LayerError
from ...sandbox.newcomers import Newcomers
from ...sandbox.resolve import resolve
from ...sandbox.spec import OWN, Request, Spec
from ..policy import Loaded
from ..sandboxes.imports import drop_writable
from ..sandboxes.remote import Launching
from ..sandboxes.request import current_folder, located, request_for
from ..state import open_home

if TYPE_CHECKING:
    from ..core import Core
    from ..pipeline.call import Caller
    from ..sandboxes.lease import Lease
    from .job import Job

SOCKET = f"{OWN}/agent.sock"
Receipt = Callable[[], AbstractContextManager[BinaryIO]]


class Outcome(NamedTuple):
    status: str  # ok, error, denied or timeout
    exit_code: int
    reason: str = ""


class Wrapper:
    # These are there by the time that an attachment is entered.
    request: Request
    caller: "Caller"
    core: "Core"
    job: "Job"
    proof: Proof

    def __init__(
        self,
        loaded: Loaded,
        argv: list[str],
        say: Callable[[str], None],
        agent: str | None = None,
        user_id: str | None = None,
    ) -> None:
        self.loaded, self.argv, self.say = loaded, argv, say
        self.agent, self.user_id = agent, user_id
        self.workspace = current_folder()
        self.home = open_home()
        self.spec: Spec | None = None
        self.newcomers = Newcomers()
        # What a command such as `mcp` or `learn` adds, before `run`. Each attachment is entered
        # once the sandbox is proven, and left once its last process has gone.
        self.shapers: list[Callable[[Spec], Spec]] = []
        self.attachments: list[Callable[[Lease], AbstractContextManager[object]]] = []
        # An attachment may put descriptors here, by the number of the stream that each replaces.
        # They are closed once the command has them.
        self.streams: dict[int, int] = {}
        self.uses_terminal = True
        # Told of each connection that the gateway refuses.
        self.network_observers: list[Callable[[Mapping[str, Any]], None]] = []

    def run(self, receipt: Receipt | None = None) -> Outcome:
        terminal = terminal_streams() if self.uses_terminal else []
        with ExitStack() as stack:
            launching: Launching | LayerError
            try:
                self.spec = self.specify()
                drop_writable(self.spec)
                launching = stack.enter_context(Launching(self.spec, self.home, terminal))
            except LayerError as error:
                launching = error
            gc.disable()  # as for the first imports, in `cli`
            from .course import Course

            gc.freeze()
            gc.enable()
            return Course(self, terminal).run(launching, receipt)

    def specify(self) -> Spec:
        with located(self.loaded):
            self.request = request_for(self.loaded, self.workspace, self.home)
            request = self.request._replace(sockets=[SOCKET, *self.request.sockets])
            spec = resolve(request, self.newcomers.folders.add)
        for shape in self.shapers:
            spec = shape(spec)
        return spec


def terminal_streams() -> list[int]:
    """The standard streams that are the user's terminal, outputs first."""
    streams = [stream for stream in (1, 2, 0) if os.isatty(stream)]
    return [s for s in streams if os.fstat(s).st_rdev == os.fstat(streams[0]).st_rdev]
