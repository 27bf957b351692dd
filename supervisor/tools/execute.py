"""`process.exec`: feeds a command in a sandbox, and gathers what it says."""

import os
import select
import signal
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

from ...sandbox.handle import GRACE_SECONDS, Ending
from ..pipeline.call import Call, Result
from ..sandboxes.lease import Lease
from ..sandboxes.outcome import failure_of, start_failure
from .output import Output

CHUNK = 1 << 16
LONGEST_POLL_MS = 2**31 - 1


class Execution:
    def __init__(self, lease: Lease, call: Call, output: Output, lasting: bool) -> None:
        self.lease, self.call, self.output, self.lasting = lease, call, output, lasting
        self.room = output.room
        self.ours = ExitStack()  # our ends of its streams
        self.poller = select.poll()
        self.gathered: dict[int, bytearray] = {}
        self.group: int | None = None  # inside, where the sandbox outlasts the command
        self.result: Result | None = None  # where something other than its exit decides
        self.ending: Ending | None = None

    def run(self, seconds: float) -> Result:
        stdout, stderr = self.gathered
        self.lease.let_run()
        if not self.pump(seconds):
            self.result = Result("timeout", {"reason": f"timed out after {seconds:g} s"})
            self.lease.sandbox.signal(signal.SIGTERM, -self.group if self.group else "all")
            if not self.pump(GRACE_SECONDS):
                self.ending = self.lease.end()
            elif self.group:
                self.lease.sandbox.signal(signal.SIGKILL, -self.group)
        self.lease.gate.expected = None
        self.lease.gate.running.catch_up()
        # A process that it left behind may write for ever, so this takes only what is there.
        for stream in (stdout, stderr):
            is_open = self.gather(stream, 1 << 20) and self.gather(stream, 1)
            if is_open and not self.lease.ending:
                threading.Thread(target=discard, args=[os.dup(stream)], daemon=True).start()
        assert self.ending
        failure = failure_of(self.ending, self.call)
        code = self.ending.exit_code
        result = self.result or failure or Result("error" if code else "ok", {})
        if failure and (self.ending.breaches or self.ending.killed):
            result = failure
        self.call.facts |= self.lease.usage(result.status == "timeout")
        streams = {"stdout": self.gathered[stdout], "stderr": self.gathered[stderr]}
        output: dict[str, Any] = {"exit_code": code}
        output |= {name: self.output.text(bytes(data)) for name, data in streams.items()}
        output["truncated"] = any(len(data) > self.output.limit for data in streams.values())
        output |= {"notices": self.lease.notices} if self.lease.notices else {}
        return result._replace(output=output | result.output)

    def load(self) -> None:
        """Has the program loaded. The gate keeps it from its first instruction until `run`."""
        arguments = self.call.arguments()
        self.program = arguments["argv"][0]
        self.input = memoryview(arguments.get("stdin", "").encode("utf-8", "surrogateescape"))
        with ExitStack() as theirs:
            ends = []
            for is_input in (True, False, False):
                reader, writer = os.pipe()
                their, our = (reader, writer) if is_input else (writer, reader)
                theirs.callback(os.close, their)
                file = self.ours.enter_context(open(our, "wb" if is_input else "rb", buffering=0))
                os.set_blocking(our, False)
                self.poller.register(our, select.POLLOUT if is_input else select.POLLIN)
                ends.append((their, file))
            self.stdin, stdout, stderr = ends[0][1], ends[1][1].fileno(), ends[2][1].fileno()
            self.gathered = {stdout: bytearray(), stderr: bytearray()}
            self.feed()
            order = "spawn" if self.lasting else "become"
            streams = {number: end for number, (end, _) in enumerate(ends)}
            self.lease.order(order, self.call, self.lease.environment, streams=streams)
        sandbox = self.lease.sandbox
        for each in (sandbox.control.fileno(), sandbox.tenancy.fileno(), *self.call.cancellers):
            self.poller.register(each, select.POLLIN)

    def unload(self) -> None:
        """Kills a program that was loaded and may not run, and spares a sandbox that lasts."""
        gate = self.lease.gate
        if not (self.lasting and gate.expected):
            return
        for canceller in self.call.cancellers:
            self.poller.unregister(canceller)
        gate.settle(is_logged=False)
        if not self.pump(GRACE_SECONDS):
            self.lease.end()
        gate.expected = None

    def pump(self, seconds: float) -> bool:
        """Whether the command ended in that time."""
        deadline, sandbox = time.monotonic() + seconds, self.lease.sandbox
        while not self.ending and (left := deadline - time.monotonic()) > 0:
            ready = dict(self.poller.poll(min(left * 1000, LONGEST_POLL_MS)))
            for stream in ready.keys() & self.gathered:
                if not self.gather(stream, CHUNK):
                    self.poller.unregister(stream)
            if not self.stdin.closed and self.stdin.fileno() in ready:
                self.feed()
            if sandbox.tenancy.fileno() in ready:
                self.hear(sandbox.tenancy.receive())
            elif sandbox.control.fileno() in ready:
                if (message := sandbox.control.receive())[0] != "stopped":
                    self.ending = self.lease.end(sandbox.ending_in(message))
            elif ready.keys() & self.call.cancellers:
                self.cancel()
        return self.ending is not None

    def cancel(self) -> None:
        self.result = Result("error", {"reason": "cancelled"})
        if not self.group:
            self.ending = self.lease.end()
            return
        self.lease.sandbox.signal(signal.SIGKILL, -self.group)
        self.lease.sandbox.signal(signal.SIGKILL, self.group)
        for canceller in self.call.cancellers:
            self.poller.unregister(canceller)

    def hear(self, message: tuple[Any, ...]) -> None:
        match message:
            case ("spawned", group):
                self.group = group
            case ("exited", status):
                self.ending = Ending(status)
            case ("closed",) if self.lasting:
                self.result = Result("error", {"reason": "a command killed the session's sandbox"})
                self.ending = self.lease.end()._replace(status=None)
            case ("closed",):
                self.poller.unregister(self.lease.sandbox.tenancy)
            case _:
                self.result = start_failure(message, self.program, self.lease.spec)
                self.ending = Ending(None)

    def feed(self) -> None:
        try:
            self.input = self.input[self.stdin.write(self.input[:CHUNK]) or 0 :]
        except BrokenPipeError:
            self.input = self.input[:0]
        if not self.input:
            self.poller.unregister(self.stdin)
            self.stdin.close()

    def gather(self, stream: int, most: int) -> bool:
        """False at the stream's end. It reads past the limit, or the command would hang."""
        with suppress(BlockingIOError):
            if not (data := os.read(stream, most)):
                return False
            self.gathered[stream] += data[: self.room - len(self.gathered[stream])]
        return True


def discard(stream: int) -> None:
    """For a process that outlasts its call, and would die of writing to a pipe with no reader."""
    os.set_blocking(stream, True)
    while os.read(stream, CHUNK):
        pass
    os.close(stream)
