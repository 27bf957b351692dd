"""The one spelling of an action as bytes, and the way back."""

import os
from itertools import repeat
from json import JSONDecoder
from json.encoder import encode_basestring
from typing import Any

from ..sandbox.errors import CanaryboxError

# RFC 8785 holds neither bytes that are not UTF-8 nor integers past 2^53. Each is spelled as an
# object with one of these keys. An object of the caller's that looks like one is wrapped in turn,
# so that two different actions never share a spelling.
TAG = "$canarybox:"
BYTES, INTEGER, LITERAL = f"{TAG}bytes", f"{TAG}int", f"{TAG}literal"
MAX_EXACT_INTEGER = 2**53 - 1
CONSTANTS = {None: "null", True: "true", False: "false"}
MAX_DEPTH = 80  # below the log's own limit
# What our tools, and those of the agents, call the file or folder that they act on.
PATH_ARGUMENTS = ("path", "file_path", "filePath", "notebook_path", "dir_path")


class ActionError(CanaryboxError):
    """Arguments that JSON cannot hold, or bytes that no longer match their hash."""


def canonicalise(value: Any, depth: int = 0) -> bytes:
    try:
        return spell(value, depth).encode()
    except (ValueError, RecursionError) as error:
        raise ActionError(f"the arguments cannot be written as JSON: {error}") from error


def spell(value: Any, depth: int = 0) -> str:
    """RFC 8785. The package of that name takes several times as long, on a path of every exec."""
    if isinstance(value, str):
        return encode_basestring(value) if value.isascii() else spell(as_bytes(value))
    if depth > MAX_DEPTH:
        raise ValueError(f"they are nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        try:
            keys = sorted(value, key=None if "".join(value).isascii() else utf16)
        except TypeError:
            raise ValueError("a key is not text") from None
        is_tagged = tag(value)
        depth += 2 if is_tagged else 1
        members = ",".join([f"{encode_basestring(key)}:{spell(value[key], depth)}" for key in keys])
        return f'{{"{LITERAL}":{{{members}}}}}' if is_tagged else f"{{{members}}}"
    if isinstance(value, (list, tuple)):
        return f"[{','.join(map(spell, value, repeat(depth + 1)))}]"
    if isinstance(value, bytes):
        try:
            return encode_basestring(value.decode())
        except UnicodeDecodeError:
            return f'{{"{BYTES}":"{value.hex()}"}}'
    if isinstance(value, os.PathLike):
        return spell(os.fspath(value))
    if isinstance(value, float):
        if value.is_integer() and abs(value) <= MAX_EXACT_INTEGER:
            return str(int(value))  # as most time-outs are, which spares a launch the import
        import rfc8785

        return rfc8785.dumps(value).decode()
    if isinstance(value, int) and abs(value) > MAX_EXACT_INTEGER:
        return f'{{"{INTEGER}":"{value:d}"}}'
    if value is None or isinstance(value, bool):
        return CONSTANTS[value]
    if isinstance(value, int):
        return int.__repr__(value)
    raise ValueError(f"it has no place for a {type(value).__name__}")


def as_bytes(text: str) -> bytes:
    """Python carries bytes that are not UTF-8 as lone surrogates. No other use of them is text."""
    data = text.encode(errors="surrogateescape")
    if data.decode(errors="surrogateescape") != text:
        raise ValueError("lone surrogates spell what is valid UTF-8")
    return data


def utf16(key: str) -> bytes:
    return key.encode("utf-16-be")


def compare(expected: str, found: str) -> None:
    """Of an action's hash when it was proposed, and now."""
    if found != expected:
        raise ActionError(f"the action changed after it was proposed: {expected} became {found}")


def read(canonical: bytes) -> tuple[str, dict[str, Any]]:
    """An action's tool, and its arguments as they were given."""
    action = parse(canonical)
    is_plain = TAG.encode() not in canonical
    return action["tool"], action["arguments"] if is_plain else unspell(action["arguments"])


def number(digits: str) -> int | float:
    """RFC 8785 writes a large float without a point. A large integer is spelled another way."""
    return int(digits) if abs(int(digits)) <= MAX_EXACT_INTEGER else float(digits)


decode = JSONDecoder(parse_int=number).raw_decode


def parse(canonical: bytes) -> Any:
    """Only for what `canonicalise` made."""
    return decode(canonical.decode())[0]


def unspell(value: Any) -> Any:
    if isinstance(value, list):
        return [unspell(item) for item in value]
    if not isinstance(value, dict):
        return value
    if tag(value) == BYTES:
        return bytes.fromhex(value[BYTES]).decode("utf-8", "surrogateescape")
    if tag(value) == INTEGER:
        return int(value[INTEGER])
    members = value[LITERAL] if tag(value) else value
    return {key: unspell(item) for key, item in members.items()}


def tag(value: dict[str, Any]) -> str | None:
    key = next(iter(value)) if len(value) == 1 else None
    return key if key in (BYTES, INTEGER, LITERAL) else None
