"""Where a session's calls get their sandbox: a fresh one each, or one for all."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..pipeline.call import Call, Denied
from ..registry import Listing
from ..sandboxes.lease import Lease
from ..sandboxes.pool import Pool
from ..threads import readable

if TYPE_CHECKING:
    from ..gateway.network import Network

LOOK_AGAIN_SECONDS = 0.05


class Bench:
    def __init__(
        self, pool: Pool, network: "Network | None", listing: Listing, reuse: bool = False
    ) -> None:
        self.pool, self.network, self.listing = pool, network, listing
        # A sandbox that is kept has a process that starts each command, which no_spawn forbids.
        self.lasting = reuse and pool.survey.request.spawn
        self.kept: Lease | None = None
        self.turn = threading.Lock()

    @contextmanager
    def sandbox(self, call: Call) -> Iterator[Lease]:
        if not self.lasting:
            lease = self.take(call)
            try:
                call.facts |= lease.facts()
                yield lease
            finally:
                self.release(lease)
            return
        while not self.turn.acquire(timeout=LOOK_AGAIN_SECONDS):
            call.check_wanted()
        try:
            if self.kept and readable([self.kept.sandbox.control.fileno()], 0):
                self.drop()
            self.kept = self.kept or self.take(call)
            call.facts |= self.kept.facts()
            yield self.kept
        except Denied:
            raise  # nothing has run
        except BaseException:
            self.drop()
            raise
        finally:
            try:
                if self.kept and (self.kept.ending or self.kept.gate.failure):
                    self.drop()
            finally:
                self.turn.release()

    def take(self, call: Call) -> Lease:
        lease, probes, complaint = self.pool.take()
        call.preface.append({"event": "probes", "session": call.caller.session, **probes})
        if not lease:
            raise Denied(f"refused: {complaint}")
        try:
            lease.open(call.caller, self.network)
        except BaseException:
            self.release(lease)
            raise
        self.listing.add(lease.sandbox.init)
        return lease

    def release(self, lease: Lease) -> None:
        self.listing.remove(lease.sandbox.init)
        self.pool.give_back(lease)

    def drop(self) -> None:
        lease, self.kept = self.kept, None
        if lease:
            self.release(lease)

    def close(self) -> None:
        with self.turn:
            self.drop()
