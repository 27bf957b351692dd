"""From a caller's fields to the JSON that is stored: checked, redacted, shortened, and lossless."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from ...sandbox.scan import is_dotenv
from ..canonical import BYTES, INTEGER, MAX_EXACT_INTEGER, PATH_ARGUMENTS, TAG
from ..hashing import sha256
from . import STATUSES
from .chain import OWN_EVENTS, to_json
from .errors import AuditError
from .redact import MASK, Redactor, mask, names_secret, secret_start

UTF16, SHORTENED = f"{TAG}utf16", f"{TAG}shortened"
LONGEST_TEXT = 16384
KEPT_PREFIX = 4096
LARGEST_ENTRY = 256 << 10
_DEEPEST = 100
_RESERVED = frozenset(("prev", "seq", "time", "redacted", "shortened"))
_IDS = ("session", "action")
_HEX_DIGITS = "0123456789abcdef"
_SEQUENCES, _MAPPINGS = (list, tuple), (dict, Mapping)
_ENVIRONMENTS = ("env", "environment")
_MOST_REMEMBERED = 1024
# Events and top-level names that have passed their checks. Entries repeat nearly all of theirs.
_events: set[str] = set()
_ordinary: set[str] = set()  # names that have no say in how their value is stored
_READS_SECRET = ("--password-stdin", "--with-token", "--stdin-password", "chpasswd")
# What our tools, the agents' and the usual MCP servers' call the text that they put in a file.
_WRITTEN = frozenset((
    "content", "contents", "text", "file_text", "insert_text", "new_source", "edits", "instruction",
    "old_string", "new_string", "oldString", "newString", "old_str", "new_str",
    "ai_proposed_content", "ai_proposed_string",
))  # fmt: skip
_PAYLOADS = _WRITTEN | {"stdin"}


class Cleaner:
    """Makes values fit to store, and notes whether that took anything from them."""

    __slots__ = ("_redactor", "_shortens", "fields", "notes")

    def __init__(self, redactor: Redactor, shortens: bool = True) -> None:
        self._redactor, self._shortens = redactor, shortens
        self.fields: dict[str, object] = {}  # of its last entry
        self.notes: dict[str, bool] = {}

    def encode(self, entry: Mapping[str, object]) -> bytes:
        """The entry as a JSON object whose first field is `event`.

        A second entry builds on the first, so what both hold is given, and cleaned, once.
        """
        try:
            fields = self._entry(entry)
            self.fields = fields = self.fields | fields if self.fields else fields
            text = to_json(fields | self.notes if self.notes else fields).encode()
            if len(text) > LARGEST_ENTRY:
                text = to_json(self._shrink(fields.copy()) | self.notes).encode()
        except ValueError as error:
            raise AuditError(f"cannot log the entry: {error}") from None
        return text

    def _entry(self, entry: Mapping[str, object]) -> dict[str, object]:
        try:
            event = entry["event"]
        except (KeyError, TypeError):
            raise ValueError("an entry is a mapping with an 'event'") from None
        if type(event) is not str or event not in _events:
            _check_event(event)
        harmless = self._redactor.harmless
        fields = {"event": event, **entry}
        for name, value in fields.items():
            if name in _ordinary:
                if type(value) is not str or value not in harmless:
                    fields[name] = self.value(value, 1)
            # Readers rely on these, so a scrubbed value that happens to occur in one leaves it.
            elif not (
                (isinstance(value, str) and len(value) <= 64 and not value.strip(_HEX_DIGITS))
                if name in _IDS
                else name == "event" or (name == "status" and value in STATUSES)
            ):
                fields[name] = self._outer_field(_plain_name(name), value)
        return fields

    def value(self, value: Any, depth: int = 0) -> object:
        if isinstance(value, str):
            return value if value in self._redactor.harmless else self._text(value)
        if isinstance(value, int):
            return value if abs(value) <= MAX_EXACT_INTEGER else {INTEGER: str(value)}
        if value is None or isinstance(value, float):
            return value
        if depth > _DEEPEST:
            raise ValueError(f"a value is nested more than {_DEEPEST} deep")
        if isinstance(value, _SEQUENCES):
            return self._list(value, depth + 1)
        if (type(value) is not dict or BYTES in value) and (text := _as_text(value)) is not None:
            return self._text(text, is_bytes=not isinstance(value, os.PathLike))
        if isinstance(value, _MAPPINGS):
            return self._mapping(value, depth + 1)
        raise ValueError(f"a value of type {type(value).__name__} has no JSON form")

    def _shrink(self, fields: dict[str, object]) -> dict[str, object]:
        """Shorten the largest fields, as JSON text, until the entry fits."""
        texts = {name: to_json(value).encode() for name, value in fields.items()}
        size = len(to_json(fields))
        for name in sorted(texts, key=lambda name: -len(texts[name])):
            if len(texts[name]) <= KEPT_PREFIX:
                break
            prefix = texts[name][:KEPT_PREFIX].decode()
            fields[name] = self._shortened(prefix, texts[name])
            size += len(to_json(fields[name])) - len(texts[name])
            if size <= LARGEST_ENTRY:
                return fields
        raise ValueError(
            f"even shortened, its {len(fields)} fields come to more than {LARGEST_ENTRY} bytes"
        )

    def _outer_field(self, name: str, value: object) -> object:
        if name in _RESERVED:
            raise ValueError(f"the log sets the field '{name}' itself")
        if not name.isprintable():
            raise ValueError(f"the field name {name!a} is not printable")
        if not (name in _IDS or name == "status" or _has_say(name)):
            _remember(_ordinary, name)
        return self._field(name, value, 1)

    def _field(self, name: str, value: object, depth: int) -> object:
        if name in _ENVIRONMENTS and isinstance(value, Mapping):
            return self._mapping(dict.fromkeys(value, self._masked()), depth) if value else {}
        if isinstance(value, Mapping) and name.lower().endswith(("password", "passwords")):
            return self._masked()
        if names_secret(name) and _can_be_secret(value):
            return self._masked()
        return self.value(value, depth)

    def _masked(self) -> str:
        self.notes["redacted"] = True
        return MASK

    def _mapping(self, mapping: Mapping[object, object], depth: int) -> dict[str, object]:
        fields: dict[str, object] = {}
        harmless = self._redactor.harmless
        if not _PAYLOADS.isdisjoint(mapping) and (payloads := _secret_payloads(mapping)):
            mapping = {**mapping, **dict.fromkeys(payloads, self._masked())}
        for key, value in mapping.items():
            name = key if type(key) is str else _plain_name(key)
            stored = name if name in harmless else self._key(name)
            while stored in fields:  # two names that were redacted alike
                stored += f"#{len(fields)}"
            fields[stored] = (
                self._field(name, value, depth) if _has_say(name) else self.value(value, depth)
            )
        return fields

    def _key(self, name: str) -> str:
        stored = self._text(name)
        return stored if isinstance(stored, str) else to_json(stored)

    def _list(self, items: Sequence[object], depth: int) -> list[object]:
        """Any list may be a command line, where one word says that the next is a secret."""
        harmless = self._redactor.harmless
        programs: set[str] = set()
        stored: list[object] = []
        before = ""
        for item in items:
            word = item if isinstance(item, str) else _as_text(item) or ""
            if (
                word
                and (word[0] == "-" or before[:1] == "-" or "=" in word or "set" in programs)
                and (start := secret_start(word, before, programs)) is not None
                and start < len(word)
            ):
                stored.append(self._text(word, start))
            else:
                stored.append(
                    item if item is word and word in harmless else self.value(item, depth)
                )
            before = word
            # A program is named early, or after a few wrappers such as sudo and env.
            if len(programs) < 32:
                programs.add(word.rpartition("/")[2])
        return stored

    def _text(self, text: str, secret_from: int | None = None, is_bytes: bool = False) -> object:
        is_long = len(text) > LONGEST_TEXT and self._shortens
        kept = text[:KEPT_PREFIX] if is_long else text
        # Look past the cut, so that a secret which straddles it is still recognised.
        searched = text[: LONGEST_TEXT + self._redactor.longest] if is_long else text
        spans = self._redactor.find(searched)
        if secret_from is not None:
            spans.append((secret_from, len(text)))
        if spans:
            kept = mask(kept, spans)
            self._masked()
        spelled = kept if kept.isascii() and not is_bytes else _spell(kept, is_bytes)
        return self._shortened(spelled, _stored_bytes(text)[1]) if is_long else spelled

    def _shortened(self, prefix: object, whole: bytes) -> dict[str, object]:
        self.notes["shortened"] = True
        hashed = sha256(whole).hex()
        return {SHORTENED: {"prefix": prefix, "length": len(whole), "sha256": hashed}}


def _remember(known: set[str], text: str) -> None:
    if len(known) >= _MOST_REMEMBERED:
        known.clear()
    known.add(text)


def _check_event(event: object) -> None:
    if not isinstance(event, str) or not (0 < len(event) <= 200 and event.isprintable()):
        raise ValueError("the event must be 1 to 200 printable characters")
    if (text := str.__str__(event)) in OWN_EVENTS:
        raise ValueError(f"only the log itself writes '{text}' entries")
    if type(event) is str:
        _remember(_events, text)


@lru_cache(maxsize=_MOST_REMEMBERED)
def _has_say(name: str) -> bool:
    """Whether a field's name bears on how its value is stored."""
    return name in _ENVIRONMENTS or names_secret(name)


def _secret_payloads(arguments: Mapping[object, object]) -> list[str]:
    """The arguments that another one shows to be secrets as a whole."""
    paths, argv = map(arguments.get, PATH_ARGUMENTS), arguments.get("argv")
    if any(is_dotenv(os.path.basename(_as_path(path))) for path in paths):
        return [name for name in _PAYLOADS if name in arguments]
    reads_secret = isinstance(argv, list) and any(str(it).endswith(_READS_SECRET) for it in argv)
    return ["stdin"] if reads_secret and "stdin" in arguments else []


def _as_path(value: object) -> str:
    return value if isinstance(value, str) else _as_text(value) or ""


def _can_be_secret(value: object) -> bool:
    # A mapping describes a secret rather than being one, and its own names decide.
    if isinstance(value, Mapping):
        return BYTES in value or INTEGER in value
    return bool(value) and value is not True


def _plain_name(name: object) -> str:
    if not isinstance(name, str):
        raise ValueError(f"field names must be text, not {type(name).__name__}")
    return str.__str__(name)


def _as_text(value: object) -> str | None:
    """Bytes in any of their forms, as text that can be searched for secrets."""
    if isinstance(value, dict):
        if len(value) != 1 or not isinstance(spelled := value.get(BYTES), str):
            return None
        try:
            value = bytes.fromhex(spelled)
        except ValueError:
            return None
        if value.hex() != spelled:
            return None
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="surrogateescape")
    return os.fsdecode(value) if isinstance(value, os.PathLike) else None


def _stored_bytes(text: str) -> tuple[str, bytes]:
    """The bytes that stand for the text, and the tag that says how to read them back."""
    try:
        data = text.encode(errors="surrogateescape")
        if data.decode(errors="surrogateescape") == text:
            return BYTES, data
    except UnicodeEncodeError:
        pass
    return UTF16, text.encode("utf-16-be", "surrogatepass")


def _spell(text: str, is_bytes: bool) -> object:
    if not is_bytes:
        try:
            text.encode()
            return text
        except UnicodeEncodeError:
            pass
    tag, data = _stored_bytes(text)
    return {tag: data.hex()}
