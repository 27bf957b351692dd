"""Passes over the log. They run in worker processes: a thread would hold the interpreter's lock."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from ..audit.chain import seq_of
from ..audit.query import Entry, Query
from ..audit.verdict import Verdict
from ..audit.verify import Reading

PAGE_BYTES = 4 << 20


class Filters(msgspec.Struct, forbid_unknown_fields=True):
    after: Annotated[int, msgspec.Meta(ge=0)] = 0
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1000
    event: str | None = None
    tool: str | None = None
    user: str | None = None
    status: Literal["ok", "error", "denied", "timeout", "ended"] | None = None


class Page(NamedTuple):
    events: list[dict[str, Any]]
    more: bool
    is_known: bool  # whether the log holds the session at all
    verdict: Verdict


def verify(home: str, keys: Sequence[str]) -> Verdict:
    return Reading(home, keys=keys).verify()


def page(home: str, keys: Sequence[str], session: str | None, filters: Filters) -> Page:
    """Reads on past a full page, since only the log's end shows that none of it was cut."""
    reading = Reading(home, keys=keys)
    unfiltered = Query(session)
    query = Query(session, filters.user, filters.tool, filters.status, filters.event)

    def exactly(entries: Iterator[Entry]) -> Iterator[Entry]:
        # A query takes the start of an id, which could mix two sessions.
        return (entry for entry in entries if session in (None, entry.fields.get("session")))

    events: list[dict[str, Any]] = []
    size, more, is_known = 0, False, session is None
    for lines in reading.lines(unfiltered.narrow):
        is_known = is_known or any(exactly(unfiltered.choose(lines)))
        if more:
            continue
        cut = bisect_right(lines, filters.after, key=seq_of)
        query.pass_over(lines[:cut])
        for line, fields, _ in exactly(query.choose(query.narrow(lines[cut:]))):
            if more := len(events) == filters.limit or size >= PAGE_BYTES:
                break
            events.append(fields)
            size += len(line)
    return Page(events, more, is_known, reading.verdict)
