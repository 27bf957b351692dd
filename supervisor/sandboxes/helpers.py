"""The supervisor's end of the helper processes, for a program that needs many sandboxes."""

import os
import subprocess
import sys
from queue import LifoQueue

from ...probes.proof import Proof
from ...sandbox import kernel
from ...sandbox.channel import Channel
from ...sandbox.errors import LayerError
from ...sandbox.handle import Sandbox
from ...sandbox.spec import Spec
from ..descriptors import restore_descriptor_limit
from .imports import writable_entries
from .remote import answer, ask

MOST_HELPERS = 4
START = (
    "import sys; sys.path += sys.argv[3:];"
    "from canarybox.supervisor.sandboxes.helper import serve; serve(*map(int, sys.argv[1:3]))"
)


class Helper:
    """It starts at first need, and again if it is lost."""

    def __init__(self, home: str) -> None:
        self.home = home
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, spec: Spec) -> None:
        self.channel, theirs = Channel.pair()
        trusted = [entry for entry in sys.path if entry not in writable_entries(spec)]
        numbers = map(str, (theirs.fileno(), os.getpid()))
        quiet = subprocess.DEVNULL
        self.errors = kernel.memfd_create("helper-errors")
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-X", "utf8", "-c", START, *numbers, *trusted],
                pass_fds=[theirs.fileno()],
                env={},
                cwd="/",
                start_new_session=True,
                stdin=quiet,
                stdout=quiet,
                stderr=self.errors,
            )
        except OSError:
            self.channel.close()
            os.close(self.errors)
            raise
        finally:
            theirs.close()
        restore_descriptor_limit(self.process.pid)

    def ask(self, spec: Spec) -> tuple[Proof, Sandbox | None]:
        is_new = not self.process
        if is_new:
            self.start(spec)
        try:
            ask(self.channel, spec, self.home)
            return answer(self.channel, spec)
        except LayerError as error:
            if error.layer != "helper":
                raise
            last_words = os.pread(self.errors, 1 << 16, 0).decode(errors="replace").splitlines()
            self.stop()
            if is_new:
                raise LayerError("helper", ": ".join([error.cause, *last_words[-1:]])) from None
        except BaseException:
            self.stop()  # or its answer would be taken for the next one's
            raise
        return self.ask(spec)

    def stop(self) -> None:
        if self.process:
            self.channel.close()
            self.process.kill()
            self.process.wait()
            os.close(self.errors)
            self.process = None


class Helpers:
    """Each builds one sandbox at a time. A second starts only once two are wanted at a time."""

    def __init__(self, home: str) -> None:
        self.all = [Helper(home) for _ in range(min(len(os.sched_getaffinity(0)), MOST_HELPERS))]
        self.idle: LifoQueue[Helper] = LifoQueue()
        for helper in self.all:
            self.idle.put(helper)

    def ask(self, spec: Spec) -> tuple[Proof, Sandbox | None]:
        helper = self.idle.get()
        try:
            return helper.ask(spec)
        finally:
            self.idle.put(helper)

    def stop(self) -> None:
        for helper in self.all:
            helper.stop()
