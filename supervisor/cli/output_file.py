"""A file that we write for the user, in a place that a sandboxed command may have prepared."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ...sandbox.errors import CanaryboxError
from ...sandbox.paths import made_absolute, trace, within


class OutputFile:
    """Its folder is fixed here, so a command that runs before `open` cannot move it."""

    def __init__(self, given: str, what: str, mode: int) -> None:
        self.refusal, self.mode = f"cannot write the {what} {given}", mode
        with self.explained():
            path = made_absolute(given)
            folder, self.name = os.path.split(path)
            self.is_stream = is_stream(path)
            if not self.is_stream:
                self.check_links(folder)
            self.folder = os.open(folder, os.O_PATH | os.O_DIRECTORY)
            if os.path.isdir(path):
                raise CanaryboxError(f"{self.refusal}: it is a folder")
            if not (self.is_stream or os.access(folder, os.W_OK)):
                raise CanaryboxError(f"{self.refusal}: its folder is read-only")

    def check_links(self, folder: str) -> None:
        """The current folder is the usual workspace, where an earlier run may have left a link."""
        real, links = trace(folder)
        with suppress(FileNotFoundError):  # a folder that was deleted holds no link
            here = os.getcwd()
            for link in links:
                if within(link, here) and not within(real, here):
                    advice = f"If you mean that, name {os.path.join(real, self.name)}"
                    raise CanaryboxError(f"{self.refusal}: {link} leads out of {here}. {advice}")

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CanaryboxError(f"{self.refusal}: {error.strerror}") from error

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """By rename, so that a link or a FIFO which a command left under that name is replaced."""

        def opener(name: str, flags: int) -> int:
            return os.open(name, flags, self.mode, dir_fd=self.folder)

        with self.explained():
            if self.is_stream:
                with open(self.name, "ab", opener=opener) as stream:
                    yield stream
                return
            draft = f".canarybox-{os.urandom(8).hex()}"
            try:
                with open(draft, "xb", opener=opener) as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                os.rename(draft, self.name, src_dir_fd=self.folder, dst_dir_fd=self.folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=self.folder)


def is_stream(path: str) -> bool:
    """A device or one of our own descriptors, which must never be replaced."""
    return os.path.dirname(path) in ("/dev", "/dev/pts", "/dev/fd", "/proc/self/fd")
