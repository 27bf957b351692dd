"""Joins the user's terminal to the sandbox's private one.

The command never holds the user's terminal, so it cannot type into it, take it over, or read keys
that were meant for the shell.
"""

import fcntl
import os
import select
import signal
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...sandbox.handle import Sandbox, starts_with_keys

IFLAG, OFLAG, CFLAG, LFLAG, CC = 0, 1, 2, 3, 6
CHUNK = 1 << 16
# A shell tells a running job nothing when it brings it to the foreground.
FOREGROUND_POLL_MS = 200


def raw(settings: list[Any], output_too: bool) -> list[Any]:
    mode: list[Any] = [*settings[:CC], list(settings[CC])]
    mode[IFLAG] &= ~(termios.BRKINT | termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON)
    mode[LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
    mode[CC][termios.VMIN], mode[CC][termios.VTIME] = 1, 0
    if output_too:
        mode[OFLAG] &= ~termios.OPOST
    return mode


def stop_until_continued() -> None:
    """Lets in the SIGTSTP that is pending, so this process stops here, until `fg` or `bg`."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])


class Terminal:
    def __init__(
        self, sandbox: Sandbox, master: int, streams: list[int], keep: Callable[[bytes], None]
    ) -> None:
        self.sandbox, self.master, self.keep = sandbox, master, keep
        self.screen = streams[0]
        self.keyboard = 0 if 0 in streams else self.screen
        self.alone = self.wanted = starts_with_keys(streams)
        self.saved: list[Any] | None = None  # the user's settings, while we hold the keyboard
        self.typed = b""
        self.interrupted = False
        self.open = True

        settings = termios.tcgetattr(self.screen)
        if not self.alone:
            settings[OFLAG] &= ~termios.ONLCR
        termios.tcsetattr(master, termios.TCSANOW, settings)
        os.set_blocking(master, False)
        self.resize()
        self.take()

    def give_keys(self) -> None:
        self.wanted = True
        self.sandbox.control.send("foreground")
        self.take()

    def in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self.keyboard) == os.getpgrp()
        except OSError:
            return True  # not our controlling terminal, so there is no job control to obey

    def take(self) -> None:
        if self.saved or not (self.open and self.wanted and self.in_foreground()):
            return
        with suppress(termios.error, OSError):
            settings = termios.tcgetattr(self.keyboard)
            # An end-of-file that was typed ahead exists only as an empty read in line mode.
            while settings[LFLAG] & termios.ICANON and select.select([self.keyboard], [], [], 0)[0]:
                line = os.read(self.keyboard, CHUNK)
                self.typed += line if line.endswith(b"\n") else line + settings[CC][termios.VEOF]
                if not line:
                    break
            termios.tcsetattr(self.keyboard, termios.TCSANOW, raw(settings, self.alone))
            self.saved = settings
        self.resize()

    def release(self) -> None:
        """Shows what is left to show, and gives the user's settings back."""
        while self.show():
            pass
        saved, self.saved = self.saved, None
        # If the terminal was raw already, whoever made it so is the one to restore it.
        if saved and saved != raw(saved, self.alone):
            with suppress(termios.error):
                termios.tcsetattr(self.keyboard, termios.TCSANOW, saved)

    def resize(self) -> None:
        with suppress(OSError):
            size = fcntl.ioctl(self.screen, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self.master, termios.TIOCSWINSZ, size)

    def interests(self) -> tuple[dict[int, int], int | None]:
        """What to poll for, and for how many milliseconds."""
        self.take()
        events = {self.master: select.POLLIN | (select.POLLOUT if self.typed else 0)}
        if self.saved and self.open and not self.typed:
            events[self.keyboard] = select.POLLIN
        return events, FOREGROUND_POLL_MS if self.open and self.wanted and not self.saved else None

    def pump(self, ready: set[int]) -> None:
        if self.keyboard in ready:
            self.read_keys()
        if self.typed:
            with suppress(BlockingIOError):
                self.typed = self.typed[os.write(self.master, self.typed) :]
        if self.master in ready:
            self.show()

    def read_keys(self) -> None:
        try:
            keys = os.read(self.keyboard, CHUNK)
        except BlockingIOError:
            return
        except OSError:
            keys = b""
        if not keys:
            self.hang_up()
        self.typed += keys
        self.interrupted |= bool(self.saved and self.saved[CC][termios.VINTR] in keys)

    def show(self) -> bool:
        try:
            output = os.read(self.master, CHUNK)
        except OSError:
            return False
        self.keep(output)
        rest = output
        while rest and self.open:
            try:
                rest = rest[os.write(self.screen, rest) :]
            except BlockingIOError:
                select.select([], [self.screen], [])
            except OSError:
                self.hang_up()
        return bool(output)

    def hang_up(self) -> None:
        self.open = False
        # As the kernel does, since a stopped process would never act on the first.
        for number in (signal.SIGHUP, signal.SIGCONT):
            self.sandbox.signal(number, "group")

    def stopped(self, number: int) -> None:
        """The command has stopped. So does our job, for the user's shell to see."""
        asking = number in (signal.SIGTTIN, signal.SIGTTOU)
        if not (asking and self.in_foreground()):
            self.release()
            os.killpg(0, signal.SIGTSTP)
            stop_until_continued()
        if asking:
            self.give_keys()
        self.take()
        self.sandbox.signal(signal.SIGCONT, "group")
