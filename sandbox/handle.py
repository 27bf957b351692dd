"""The supervisor's handle on a sandbox."""

import _socket
import os
import select
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self

from . import kernel
from . import signals as signal
from .channel import Channel
from .errors import LayerError

GRACE_SECONDS = 2  # between SIGTERM at a deadline and SIGKILL
DISMISSAL = signal.SIGPWR  # which nothing else sends to all of a service's processes


class Ending(NamedTuple):
    status: int | None  # the command's wait status, or None if it was killed with its sandbox
    overdue: bool = False
    breaches: tuple[tuple[str, str], ...] = ()  # each guarded path, and what became of it
    usage: Mapping[str, float] = {}
    killed: str = ""  # why, if it was for going past a limit

    @property
    def exit_code(self) -> int | None:
        return None if self.status is None else exit_code_of(self.status)


def exit_code_of(status: int) -> int:
    """As a shell gives it."""
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def starts_with_keys(terminal_streams: Sequence[int]) -> bool:
    """In a pipeline the keys may be a pager's. There the command starts in the background of its
    own terminal, and gets them only once it stops to ask for them.
    """
    return 0 in terminal_streams and 1 in terminal_streams


class Sandbox:
    """Only descriptors and numbers, so that it can be handed from one process to another."""

    def __init__(
        self, init: int, pidfd: int, control: Channel, tenancy: Channel, scratch: str
    ) -> None:
        self.init, self.pidfd, self.control, self.tenancy = init, pidfd, control, tenancy
        self.scratch = scratch  # only a bare sandbox has one
        self.tenant = 0
        # By name: "terminal" (its master side), "execs", and each listening socket's path.
        self.held: dict[str, int] = {}

    def wait_ready(self) -> None:
        match checked(self.control.receive()):
            case ("ready", names):
                self.held |= zip(names, self.control.descriptors, strict=True)
            case _:
                raise LayerError("init", "it ended while the sandbox was being built")

    def from_tenant(self) -> tuple[Any, ...]:
        return checked(self.tenancy.receive())

    def signal(self, number: int, reach: Literal["command", "group", "all"] | int) -> None:
        """A number as the reach is a PID inside, or the negative of a group's."""
        self.control.send("signal", int(number), reach)

    def new_socket(self, family: int) -> int:
        """A TCP socket in the sandbox's network namespace. Any thread may ask."""
        ours, theirs = Channel.pair()
        self.control.send("socket", int(family), descriptors=[theirs.fileno()])
        theirs.close()
        answer = ours.receive()
        ours.close()
        if not ours.descriptors:
            raise OSError(*answer[1:]) if answer[1:] else ConnectionError("the sandbox has ended")
        return ours.descriptors[0]

    def ending(self) -> Ending:
        """Waits until the command has ended, and every other process with it."""
        while (message := self.control.receive())[0] == "stopped":
            pass
        return self.ending_in(message)

    def ending_in(self, message: tuple[Any, ...]) -> Ending:
        if message[0] == "ended":
            return Ending(*message[1:])
        self.kill()
        return Ending(None)

    def kill(self) -> None:
        """Returns once no process of the sandbox is left."""
        with suppress(ProcessLookupError):
            # With no PID namespace to take them along, init has to end the others itself.
            for number in (DISMISSAL, signal.SIGCONT) if self.scratch else (signal.SIGKILL,):
                kernel.syscall("pidfd_send_signal", self.pidfd, number, None, 0)
        poller = select.poll()
        poller.register(self.pidfd, select.POLLIN)
        poller.poll()
        with suppress(ChildProcessError):
            os.waitid(kernel.P_PIDFD, self.pidfd, os.WEXITED | os.WNOHANG)

    def let_go(self) -> None:
        """Closes this handle. Init ends everything once the last handle has gone."""
        self.control.close()
        self.tenancy.close()
        for descriptor in (self.pidfd, *self.held.values()):
            os.close(descriptor)
        self.pidfd, self.held = -1, {}

    def close(self) -> None:
        if self.pidfd >= 0:
            self.kill()
            self.let_go()

    def send_over(self, channel: Channel, *message: Any) -> None:
        own = [self.pidfd, self.control.fileno(), self.tenancy.fileno(), *self.held.values()]
        channel.send(
            *message, (self.init, self.tenant, list(self.held), self.scratch), descriptors=own
        )
        self.let_go()

    @classmethod
    def received(cls, facts: tuple[int, int, list[str], str], descriptors: list[int]) -> Self:
        pidfd, *ends = descriptors
        control, tenancy = (Channel(_socket.socket(fileno=end)) for end in ends[:2])
        sandbox = cls(facts[0], pidfd, control, tenancy, facts[3])
        sandbox.tenant, sandbox.held = facts[1], dict(zip(facts[2], ends[2:], strict=True))
        return sandbox


def checked(message: tuple[Any, ...]) -> tuple[Any, ...]:
    if message[0] == "failed":
        raise LayerError(*message[1:])
    return message
