"""The last step of an action, inside the proven sandbox: hash it again, then do it."""

import errno
import hashlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ...sandbox import kernel
from ...sandbox.channel import Channel
from ...sandbox.spec import Spec
from ..canonical import ActionError, compare, read
from ..file_tools import FILE_TOOLS, Terms

# An action that fails at its very last step: libc refuses an empty name, and calls no kernel.
REHEARSAL = b'{"arguments":{"argv":[""]},"tool":"process.exec"}'


class Executor:
    def __init__(self, channel: Channel, spec: Spec) -> None:
        self.channel, self.spec = channel, spec
        self.streams: dict[int, int] = {}

    def serve(self) -> None:
        """Takes orders until the supervisor hangs up, or one of them replaces this process."""
        orders: dict[str, Callable[..., None]] = {
            "become": self.become,
            "spawn": self.spawn,
            "file": self.file,
        }
        self.rehearse()
        while (message := self.channel.receive())[0] in orders:
            order, canonical, expected, numbers, *details = message
            self.streams = dict(zip(numbers, self.channel.descriptors, strict=True))
            try:
                orders[order](*self.verified(canonical, expected), *details)
            except ActionError as error:
                self.channel.send("denied", str(error))
            except OSError as error:
                self.channel.send("error", error.errno, error.strerror, error.filename)
            finally:
                for descriptor in self.channel.descriptors:
                    os.close(descriptor)

    def rehearse(self) -> None:
        """A fork copies each page as it first uses it. That is done now, while no call waits."""
        with suppress(OSError):
            action = self.verified(REHEARSAL, hash_of(REHEARSAL))
            self.become(*action, {"PATH": os.defpath})

    def verified(self, canonical: bytes, expected: str) -> tuple[str, dict[str, Any]]:
        compare(expected, hash_of(canonical))
        os.chdir(self.spec.workspace)
        return read(canonical)

    def become(self, _: str, arguments: dict[str, Any], environment: dict[str, str]) -> None:
        """The channel closes at exec, which tells the supervisor of success."""
        argv, variables = prepare(arguments, environment)
        for stream, descriptor in self.streams.items():
            os.dup2(descriptor, stream)
        kernel.execvpe(argv, [b"=".join(pair) for pair in variables.items()])

    def spawn(self, _: str, arguments: dict[str, Any], environment: dict[str, str]) -> None:
        """In a sandbox that is used again, this process stays, and the command is its child."""
        argv, variables = prepare(arguments, environment)
        streams = [(os.POSIX_SPAWN_DUP2, it, n) for n, it in self.streams.items()]
        options: dict[str, Any] = {"file_actions": streams, "setpgroup": 0}
        try:
            child = os.posix_spawnp(argv[0], argv, variables, **options)
        except OSError as error:
            # A script with no `#!` line, which `become` hands to the shell as well.
            if error.errno != errno.ENOEXEC or b"/" not in argv[0]:
                raise
            child = os.posix_spawn("/bin/sh", [b"/bin/sh", *argv], variables, **options)
        while self.channel.descriptors:
            os.close(self.channel.descriptors.pop())
        self.channel.send("spawned", child)
        self.channel.send("exited", os.waitpid(child, 0)[1])

    def file(self, tool: str, arguments: dict[str, Any], *terms: Any) -> None:
        limit, before, lasting, only_look = terms
        work = FILE_TOOLS["filesystem.read" if only_look else tool]
        self.channel.send("done", work(arguments, Terms(limit, before, lasting, self.spec)))


def hash_of(canonical: bytes) -> str:
    # Not the supervisor's library, which would make every fork larger.
    return hashlib.sha256(canonical).hexdigest()


def prepare(
    arguments: dict[str, Any], environment: Mapping[str, str]
) -> tuple[list[bytes], dict[bytes, bytes]]:
    os.chdir(arguments.get("cwd", "."))
    # libc searches its own PATH, not the one in the environment that it is given.
    os.putenv("PATH", environment["PATH"])
    variables = {**environment, "PWD": os.getcwd()}
    argv = [word.encode("utf-8", "surrogateescape") for word in arguments["argv"]]
    if any(b"\0" in word for word in argv):
        raise OSError(errno.EINVAL, "an argument holds a NUL byte")
    return argv, {
        name.encode("utf-8", "surrogateescape"): value.encode("utf-8", "surrogateescape")
        for name, value in variables.items()
    }
