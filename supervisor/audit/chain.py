"""The chain's rules, for the writer and every reader. docs/log-format.md gives them in prose.

    {"prev":"<64 hex>","seq":7,"time":"2030-01-02T03:04:05.678901Z","event":"…",…}

The first four fields have a fixed order and spelling, so a link is checked by comparing bytes.
"""

import json
import os
import time
from binascii import hexlify
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from io import BytesIO
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any

from ..hashing import sha256, start_hash
from .errors import Break
from .files import open_to_read, read_part, segment_name
from .keys import Key, is_signed_object

FORMAT = 1
LINK = b'{"prev":"%b","seq":%d,"time":"'
TIME_WIDTH = len("2030-01-02T03:04:05.678901Z")
_SEQ_AT = len(b'{"prev":"","seq":') + 64
TORN = b" #torn"
# The events that only the log itself writes.
OWN_EVENTS = ("log_start", "seal", "recovery", "archive")
_OWN = tuple(b'","event":"%b"' % event.encode() for event in OWN_EVENTS)
# Counted from the end of the link. An event's first letter shows most lines to be none of these.
_INITIAL_AT = TIME_WIDTH + len('","event":"')
_OWN_INITIALS = frozenset(ord(event[0]) for event in OWN_EVENTS)
_BRACE = ord("}")
_BLOCK_BYTES = 1 << 17
_LONGEST_LINE = 1 << 24
LONGEST_SEAL = 1024
_MOVING = ("offset", "line", "length", "seq", "prev", "key", "seal", "torn", "fragment")
_WRITTEN = attrgetter(*_MOVING)

# In ASCII: a stored line is then safe in any terminal, and one line to any line splitter.
to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def digest(line: bytes) -> bytes:
    return hexlify(sha256(line))


def seq_of(line: bytes) -> int:
    """Of a line that passed."""
    return int(line[_SEQ_AT : line.index(b",", _SEQ_AT)])


def times_of(lines: list[bytes]) -> list[bytes]:
    """Of lines that passed, in the log's order. A torn line's is meaningless."""
    if not lines:
        return []
    first, last = lines[0], lines[-1]
    comma = first.find(b",", _SEQ_AT)
    # Between two entries whose seqs are equally long, each time is in the same place.
    is_even = comma == last.find(b",", _SEQ_AT) and first[-1] == last[-1] == _BRACE
    if not is_even and (half := len(lines) // 2):
        return times_of(lines[:half]) + times_of(lines[half:])
    start = comma + len(b',"time":"')
    return list(map(itemgetter(slice(start, start + TIME_WIDTH)), lines))


def timestamp(nanoseconds: int) -> bytes:
    seconds, rest = divmod(nanoseconds, 10**9)
    return b"%b.%06dZ" % (_second(seconds), rest // 1000)


@lru_cache(maxsize=1)
def _second(seconds: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)).encode()


def body(event: str, **fields: object) -> bytes:
    """One of the log's own entries, before it is linked."""
    return to_json({"event": event, **fields}).encode()


class Seal:
    """A seal entry and its place. Raises ValueError if the line is none."""

    def __init__(self, line: bytes, segment: str, offset: int, parsed: Any = None) -> None:
        match parsed or json.loads(line):
            case {"event": "seal", "seq": int(seq), "time": str(when), "next": str(key)} as entry:
                self.seq, self.time, self.next = seq, when, key
                self.receipt: object = entry.get("receipt")
            case _:
                raise ValueError("not a seal")
        self.line, self.hash = line, digest(line).decode()
        self.segment, self.offset, self.length = segment, offset, len(line) + 1

    @classmethod
    def ending(cls, tail: bytes, segment: str, size: int) -> "Seal":
        """From the last `LONGEST_SEAL` bytes of a segment of that size."""
        line = tail[:-1].rpartition(b"\n")[2]
        try:
            return cls(line, segment, size - len(line) - 1)
        except (ValueError, RecursionError):
            raise Break("the segment does not end with a seal", segment) from None


class Chain:
    """A position in the log, and all that the next line is checked against."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.segment, self.offset = segment_name(1), 0
        self.line: int | None = 0  # lines passed in this segment; unknown after a jump
        self.length = 0  # of the last line, with its newline
        self.seq, self.prev, self.key = 1, b"0" * 64, ""
        self.seal: Seal | None = None
        self.torn = b""  # what a recovery entry must quote, while one is due
        self.fragment = b""  # what follows the last newline
        self.on_own: Callable[[dict[str, Any], Seal | None], None] | None = None

    @classmethod
    def after(cls, folder: str, seal: Seal) -> "Chain":
        """A seal holds the chain's whole state, so reading can start behind any of them."""
        chain = cls(folder)
        chain.segment, chain.offset = seal.segment, seal.offset + seal.length
        chain.line, chain.length = None, seal.length
        chain.seq, chain.prev = seal.seq + 1, seal.hash.encode()
        chain.seal, chain.key = seal, seal.next
        return chain

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.segment}"

    @property
    def position(self) -> tuple[Any, ...]:
        """All that writing changes, for a writer that may have to go back."""
        return _WRITTEN(self)

    @position.setter
    def position(self, values: tuple[Any, ...]) -> None:
        for name, value in zip(_MOVING, values, strict=True):
            setattr(self, name, value)

    @property
    def is_sealed(self) -> bool:
        return bool(self.seal and self.seal.hash.encode() == self.prev and not self.fragment)

    def broken(self, reason: str) -> Break:
        """A break at the next line."""
        return Break(reason, self.segment, None if self.line is None else self.line + 1, self.seq)

    def require_sealed(self) -> None:
        if not self.is_sealed:
            raise self.broken("the segment was cut or added to: it does not end with a seal")

    def enter(self, segment: str) -> None:
        """Cross into the next segment."""
        self.require_sealed()
        expected = segment_name(self.seq)
        if segment != expected:
            raise Break(f"expected this segment, but found {segment}", expected, 1, self.seq)
        self.segment, self.offset, self.line, self.length = segment, 0, 0, 0

    # Reading

    def confirm(self) -> None:
        """Check that the last line passed is still in its place."""
        stored = read_part(self.path, self.offset - self.length, self.length)
        if self.length and (stored[-1:] != b"\n" or digest(stored[:-1]) != self.prev):
            raise Break("this entry was cut or changed", self.segment, None, self.seq - 1)

    def read_segment(self, parse: Callable[[bytes], object]) -> Iterator[list[bytes]]:
        """Check the rest of this segment, and yield the lines that pass, a block at a time."""
        self.fragment = b""
        descriptor = open_to_read(self.path)
        try:
            while block := os.pread(descriptor, _BLOCK_BYTES, self.offset + len(self.fragment)):
                lines, rest = _split(self.fragment + block)
                start = self.offset
                try:
                    self._check(lines, parse)
                except Break:
                    yield _leading(lines, self.offset - start)
                    raise
                self.fragment = rest
                if len(rest) > _LONGEST_LINE:
                    raise self.broken("the line is longer than any entry")
                yield lines
        finally:
            os.close(descriptor)

    def read_on(self, parse: Callable[[bytes], object]) -> Iterator[list[bytes]]:
        """The same, up to the end of the log."""
        yield from self.read_segment(parse)
        while (name := segment_name(self.seq)) != self.segment:
            if not os.path.exists(f"{self.folder}/{name}"):
                return
            self.enter(name)
            yield from self.read_segment(parse)

    def _check(self, lines: list[bytes], parse: Callable[[bytes], object]) -> None:
        """The hot loop. It moves the position only where a line needs more than its link."""
        prev, seq, passed = self.prev, self.seq, 0
        is_special = self.torn or not self.key
        for index, line in enumerate(lines):
            end = len(link := LINK % (prev, seq))
            try:
                is_linked = line[:end] == link and line.isascii() and line[-1] == _BRACE
                if is_linked:
                    parse(line)
            except (ValueError, RecursionError):
                is_linked = False
            may_be_own = len(line) > (at := end + _INITIAL_AT) and line[at] in _OWN_INITIALS
            if (
                is_special
                or not is_linked
                or (may_be_own and line.startswith(_OWN, end + TIME_WIDTH))
            ):
                self._pass(lines[passed:index], prev, seq)
                self._check_special(line, is_linked)
                prev, seq, passed, is_special = self.prev, self.seq, index + 1, self.torn
            else:
                (state := start_hash()).update(line)  # a call for each line would add a tenth
                prev, seq = hexlify(state.finalize()), seq + 1
        self._pass(lines[passed:], prev, seq)

    def _check_special(self, line: bytes, is_linked: bool) -> None:
        if line.endswith(TORN):
            self._tear(line)
            return
        try:
            if not is_linked:
                raise self.broken(self._diagnose(line))
            self._check_own(line)
        except (ValueError, RecursionError):
            raise self.broken("the line is not a well-formed entry") from None
        self._pass([line], digest(line), self.seq + 1)

    def _check_own(self, line: bytes) -> None:
        entry, seal = json.loads(line.decode()), None
        event = entry.get("event")
        if (event == "log_start") != (self.seq == 1):
            raise self.broken("log_start must be the first entry, and only that")
        if (event == "recovery") != bool(self.torn):
            raise self.broken("a torn line and its recovery entry must come together")
        if event == "log_start":
            if entry.get("format") != FORMAT or not isinstance(entry.get("key"), str):
                raise self.broken(f"not log format {FORMAT}; a newer canarybox may have written it")
            self.key = entry["key"]
        elif event == "recovery":
            if entry.get("torn") != self.torn.decode():
                raise self.broken("the torn line, or the entry before it, was changed")
            self.torn = b""
        elif event == "seal":
            if not is_signed_object(self.key, line):
                since = self.seal.seq if self.seal else 0
                raise self.broken(f"the seal's signature fails: rewritten after seq {since}")
            self.seal = seal = Seal(line, self.segment, self.offset, entry)
            self.key = seal.next
        if self.on_own:
            self.on_own(entry, seal)

    def _diagnose(self, line: bytes) -> str:
        match json.loads(line.decode("ascii")):
            case {"seq": int(seq)} if seq != self.seq:
                return f"found seq {seq} here: entries were dropped, repeated or moved"
            case {"prev": str(prev)} if prev != self.prev.decode():
                return "prev is not the hash of the line before: one of the two was changed"
        return "the line was changed: it is not spelled as the log writes it"

    def _tear(self, line: bytes) -> None:
        self.torn = digest((self.torn or self.prev) + line)
        self._pass([line], digest(line), self.seq)

    def _pass(self, lines: list[bytes], prev: bytes, seq: int) -> None:
        if lines:
            self.prev, self.seq, self.length = prev, seq, len(lines[-1]) + 1
            self.offset += sum(map(len, lines)) + len(lines)
            if self.line is not None:
                self.line += len(lines)

    # Writing: each method moves on, and returns the bytes to append.

    def add(self, bodies: Iterable[bytes], signer: Key | None = None) -> bytes:
        form = LINK + timestamp(time.time_ns()) + b'",%b'
        prev, seq, lines = self.prev, self.seq, []
        for text in bodies:
            line = form % (prev, seq, text[1:])
            if signer:
                line = signer.sign_object(line)
            lines.append(line)
            prev, seq = hexlify(sha256(line)), seq + 1
        self._pass(lines, prev, seq)
        return b"\n".join([*lines, b""])

    def add_seal(self, key: Key, successor: Key, **fields: str) -> tuple[bytes, Seal]:
        offset = self.offset
        data = self.add([body("seal", next=successor.public, **fields)], key)
        self.seal, self.key = Seal(data[:-1], self.segment, offset), successor.public
        return data, self.seal

    def add_recovery(self) -> bytes:
        """End a half-written line, which stays where it is, and account for it."""
        if len(self.fragment) + len(TORN) > _LONGEST_LINE:
            raise self.broken("the line is longer than any entry")
        ending = TORN + b"\n" if self.fragment else b""
        if self.fragment:
            self._tear(self.fragment + TORN)
        reason = "a write was interrupted; what it left is kept in the torn line above"
        entry = body("recovery", reason=reason, torn=self.torn.decode())
        self.torn = self.fragment = b""
        return ending + self.add([entry])


def _split(data: bytes) -> tuple[list[bytes], bytes]:
    """The whole lines and the rest. `bytes.split` looks at each byte, and takes twice as long."""
    lines = list(map(bytes.removesuffix, BytesIO(data), repeat(b"\n")))
    return lines, b"" if data.endswith(b"\n") else lines.pop()


def _leading(lines: list[bytes], size: int) -> list[bytes]:
    """The lines that make up the first `size` stored bytes."""
    return b"\n".join([*lines, b""])[:size].split(b"\n")[:-1]
