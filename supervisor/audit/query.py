"""Choosing entries. Bytes narrow the choice while the log is verified; fields then decide."""

import re
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec

from ..names import selects
from .chain import TORN, seq_of, times_of, to_json
from .errors import AuditError, Break, failure
from .segments import parse_entry
from .verify import Reading

_POLL_SECONDS = 0.2
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class Entry(NamedTuple):
    line: bytes  # as stored
    fields: dict[str, Any]
    user: object  # the entry's own `user_id`, or its session's


@dataclass
class Query:
    session: str | None = None  # any start of an id
    user: str | None = None
    tool: str | None = None  # a name, a module's name or a glob
    status: str | None = None
    event: str | None = None
    # In the log's own spelling of time, which sorts as text. `until` is not included.
    since: str = ""
    until: str = "~"
    # Also choose the end of a call that lasted this long, from before `since` to after `until`.
    spanning_ms: int = 0
    matched: int = 0
    _users: dict[str, object] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_users": {}}  # `narrow` runs in workers, and needs none

    def narrow(self, lines: list[bytes]) -> list[bytes]:
        """Every line that may match, and those that say whose a session is."""
        chosen = lines
        for name in ("session", "status", "event"):
            if (value := getattr(self, name)) is not None:
                chosen = _holding(to_json({name: value}).encode()[1:-2], chosen)
        if self.since or self.until != "~":
            chosen = self._narrow_by_time(chosen)
        if len(chosen) < len(lines) and self.user is not None:
            kept = {*chosen, *_holding(b'"user_id":', lines)}
            chosen = [line for line in lines if line in kept] if kept else []
        return [line for line in chosen if not line.endswith(TORN)]

    def _narrow_by_time(self, lines: list[bytes]) -> list[bytes]:
        since, until, times = self.since.encode(), self.until.encode(), times_of(lines)
        if max(times, default=b"") < since:
            return []
        timed = zip(lines, times, strict=True)
        # The end of `"duration_ms":`. A search stops at each first character, and quotes abound.
        long_call = re.compile(rb'_ms":\d{%d}' % len(str(self.spanning_ms))).search
        if self.spanning_ms and long_call(b"".join(lines)):
            return [line for line, when in timed if since <= when < until or long_call(line)]
        if min(times) >= until:
            return []
        return [line for line, when in timed if since <= when < until]

    def choose(self, lines: Iterable[bytes]) -> Iterator[Entry]:
        for line in lines:
            try:
                fields = _decode(line)
                datetime.fromisoformat(fields["time"])
                event = fields["event"]
            except (ValueError, TypeError, KeyError, RecursionError):
                raise AuditError(f"broken: seq {seq_of(line)} is not a well-formed entry") from None
            session, user = fields.get("session"), fields.get("user_id")
            if isinstance(session, str):
                if event == "session_start":
                    self._users[session] = user
                elif user is None:
                    user = self._users.get(session)
            if self._matches(fields, user):
                self.matched += 1
                yield Entry(line, fields, user)

    def pass_over(self, lines: list[bytes]) -> None:
        """In place of `choose`, for lines that only count for saying whose a session is."""
        if self.user is not None:
            for _ in self.choose(_holding(b'"event":"session_start"', lines)):
                pass

    def _matches(self, fields: dict[str, Any], user: object) -> bool:
        session, tool = fields.get("session"), fields.get("tool")
        return (
            (
                self.session is None
                or (isinstance(session, str) and session.startswith(self.session))
            )
            and (self.user is None or (user is not None and str(user) == self.user))
            and (self.tool is None or (isinstance(tool, str) and selects(self.tool, tool)))
            and self.status in (None, fields.get("status"))
            and self.event in (None, fields.get("event"))
            and (self.since <= fields["time"] < self.until or self._spans(fields))
        )

    def _spans(self, fields: dict[str, Any]) -> bool:
        duration = fields.get("duration_ms")
        if not (self.spanning_ms and isinstance(duration, int | float)):
            return False
        since, end = datetime.fromisoformat(self.since), datetime.fromisoformat(fields["time"])
        return 0 < (end - since) / timedelta(milliseconds=1) < duration


def _holding(needle: bytes, lines: list[bytes]) -> list[bytes]:
    return [line for line in lines if needle in line] if needle in b"".join(lines) else []


def read(reading: Reading, query: Query) -> Generator[Entry, None, None]:
    """The verified entries that match. Look at `reading.verdict` afterwards."""
    with closing(reading.lines(query.narrow)) as batches:
        for lines in batches:
            yield from query.choose(lines)


def follow(reading: Reading, query: Query) -> Iterator[Entry]:
    """After `read` of an intact log: each new entry that matches, checked as it arrives."""
    try:
        while True:
            time.sleep(_POLL_SECONDS)
            reading.chain.confirm()
            for lines in reading.chain.read_on(parse_entry):
                yield from query.choose(query.narrow(lines))
    except Break as damage:
        raise AuditError(f"broken: {damage}") from None
    except OSError as error:
        raise failure("follow the log", error) from error
