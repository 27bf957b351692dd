"""What a run gives away about its refusals at no cost. This loads at every launch."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ...sandbox import inotify
from ...sandbox.channel import Channel
from ...sandbox.inotify import IN_ONESHOT, IN_OPEN
from .wrapper import Wrapper

if TYPE_CHECKING:
    from ..pipeline.call import Call, Result
    from ..sandboxes.lease import Lease

MOST_KEPT = 1000  # of each kind, since the command decides how many there are
FAILURES_KEPT = 8
MOST_WATCHED = 64


class Evidence:
    def __init__(self, wrapper: Wrapper) -> None:
        self.wrapper = wrapper
        self.connections: dict[tuple[str, int], Mapping[str, Any]] = {}
        self.denied: dict[str, Call] = {}  # by hash
        self.failed: deque[Call] = deque(maxlen=FAILURES_KEPT)
        self.first: Call | None = None
        self.events = -1
        self.opened: list[list[str]] = []  # each stand-in, as the hidden paths that share it
        self.watched: dict[int, list[str]] = {}
        wrapper.network_observers.append(self.refused)
        wrapper.attachments.append(self.attach)

    @contextmanager
    def attach(self, lease: "Lease") -> Iterator[None]:
        lease.gate.observe = self.observe
        self.wrapper.streams |= self.wrapper.job.overhear_errors()
        self.watch_hidden(lease)
        yield
        if self.events >= 0:
            events = inotify.pending(self.events)
            self.opened = [self.watched[watch] for watch, mask, _ in events if mask & IN_OPEN]
            close_later(self.events)

    def refused(self, entry: Mapping[str, Any]) -> None:
        if entry["host"] and len(self.connections) < MOST_KEPT:
            self.connections[entry["host"], entry["port"]] = entry

    def observe(self, call: "Call", result: "Result | None") -> None:
        self.first = self.first or call
        if result and result.status == "denied":
            if len(self.denied) < MOST_KEPT:
                self.denied[call.hash] = call
        # Older kernels tell us no status, except that of the command's own process.
        elif result and (result.status == "error" or self.is_command(call)):
            self.failed.append(call)

    def is_command(self, call: "Call") -> bool:
        return self.first is not None and call.facts["pid"] == self.first.facts.get("pid")

    def watch_hidden(self, lease: "Lease") -> None:
        """A hidden file reads as blank with no error, so nothing else would show the attempt."""
        masks = [mask for mask in lease.spec.hidden if not mask.text][:MOST_WATCHED]
        if masks:
            self.events = inotify.start()
        for mask in masks:
            inside = f"/proc/{lease.sandbox.tenant}/root{mask.path}"
            if (watch := inotify.add_watch(self.events, inside, IN_OPEN | IN_ONESHOT)) > 0:
                self.watched.setdefault(watch, []).append(mask.path)


def close_later(descriptor: int) -> None:
    """Closing an inotify descriptor waits milliseconds for the kernel, even at exit.

    Left in a message that nobody can receive any more, it is closed by the kernel's own collector.
    """
    ours, theirs = Channel.pair()
    ours.send(descriptors=[descriptor, theirs.fileno()])
    os.close(descriptor)
    theirs.close()
    ours.close()
