"""Reads a client's line, and refuses it if a server could take it for something else."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeGuard

from .. import rpc
from ..canonical import MAX_EXACT_INTEGER, TAG
from ..rpc import INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR, RpcError

Message = dict[str, Any]
Id = str | int

CALL = "tools/call"
ENVELOPE = ("jsonrpc", "id", "method", "params", "result", "error")
# These say how a call travels. Whatever else is in `params` can change what the tool does.
CARRIAGE = ("name", "arguments", "_meta", "task")
MORE_PARAMS = f"{TAG}params"
# JSON allows U+0085, U+2028 and U+2029 raw in a string, and clients send them so. To a reader that
# ends lines there, the pieces are mere garbage, unless one of them starts like a message.
HIDDEN_LINE = re.compile(rb"(?:\xc2\x85|\xe2\x80[\xa8\xa9]) *[\[{]")
SURROGATE = re.compile("[\ud800-\udfff]")
MOST_SKIMMED = 10_000_000  # values on a line
MOST_ANSWERED = 10_000  # requests of a batch that is refused
LONGEST_FOLDED = 1024  # normalising can take quadratic time


class Rounded(float):
    """A number that has lost digits. A server that reads decimals would keep them."""


def real(text: str) -> float:
    value = rpc.finite(text)
    with suppress(ArithmeticError):
        if Decimal(text) in (Decimal(repr(value)), Decimal(f"{value:.17g}")):
            return value
    return Rounded(value)


DECODER = json.JSONDecoder(
    object_pairs_hook=rpc.unique, parse_float=real, parse_constant=rpc.finite
)


def fold(name: str) -> str:
    """Go matches keys in any case, Swift in any normal form, and C up to the first NUL."""
    if len(name) > LONGEST_FOLDED and not name.isascii():
        cause = f"a name that is not ASCII is longer than {LONGEST_FOLDED} characters"
        raise RpcError(INVALID_REQUEST, cause)
    return unicodedata.normalize("NFKC", name.partition("\0")[0]).upper().casefold()


def is_id(value: object) -> TypeGuard[Id]:
    """One that every server gives back as it came."""
    if isinstance(value, str):
        return not SURROGATE.search(value)
    return type(value) is int and abs(value) <= MAX_EXACT_INTEGER


def parse(line: bytes) -> list[Message]:
    """The messages on the line. A `tools/call` is always alone."""
    body = line.removesuffix(b"\n").removesuffix(b"\r")
    if b"\r" in body or (not body.isascii() and HIDDEN_LINE.search(body)):
        raise RpcError(PARSE_ERROR, "the line holds a separator at which some servers split it")
    if not body.strip(b" \t"):
        return []
    value = rpc.decode(body, DECODER)
    messages = value if isinstance(value, list) else [value]
    for message in messages:
        check_envelope(message)
        if message is not value and message.get("method") == CALL:
            raise RpcError(INVALID_REQUEST, f"a batch holds a {CALL}. Send it on a line of its own")
    return messages


def check_envelope(message: object) -> None:
    if not isinstance(message, dict):
        raise RpcError(INVALID_REQUEST, "a message must be a JSON object")
    check_spelling(message, ENVELOPE)
    if "method" not in message:
        return
    if not isinstance(method := message["method"], str):
        raise RpcError(INVALID_REQUEST, "the method must be a string")
    if method != CALL and fold(method).strip() == CALL:
        raise RpcError(INVALID_REQUEST, f"some servers take the method {method[:40]!a} for {CALL}")
    if "id" in message and not is_id(message["id"]):
        raise RpcError(INVALID_REQUEST, "an id must be a string, or an integer below 2^53")
    if method == CALL and "id" not in message:
        raise RpcError(INVALID_REQUEST, f"a {CALL} needs an id, or its end could not be logged")


def check_spelling(keys: Iterable[str], names: Collection[str]) -> None:
    for key in keys:
        if key not in names:
            folded = fold(key)
            for name in names:
                if folded == fold(name):
                    cause = f"some servers take the key {key[:40]!a} for {name!a}"
                    raise RpcError(INVALID_REQUEST, cause)


def action_of(message: Message) -> tuple[str, dict[str, Any]]:
    """The tool and the arguments to hash, for a `tools/call`."""
    params = message.get("params")
    if not isinstance(params, dict):
        raise RpcError(INVALID_PARAMS, "params must be an object")
    check_spelling(params, CARRIAGE)
    check_value({key: value for key, value in params.items() if key != "_meta"})
    name, arguments = params.get("name"), params.get("arguments")
    if not (isinstance(name, str) and name and name.isprintable() and name == name.strip()):
        raise RpcError(INVALID_PARAMS, "the tool's name must be printable, with no space around it")
    arguments = {} if arguments is None else arguments
    if not isinstance(arguments, dict) or MORE_PARAMS in arguments:
        raise RpcError(INVALID_PARAMS, f"arguments must be an object without {MORE_PARAMS}")
    more = {key: value for key, value in params.items() if key not in CARRIAGE}
    return f"mcp.{name}", arguments | {MORE_PARAMS: more} if more else arguments


def check_value(value: object) -> None:
    if isinstance(value, str):
        if not value.isascii() and SURROGATE.search(value):
            raise RpcError(INVALID_PARAMS, "a string holds half of a surrogate pair")
    elif isinstance(value, Rounded):
        raise RpcError(INVALID_PARAMS, f"a number near {value} has more digits than a double holds")
    elif isinstance(value, list):
        for item in value:
            check_value(item)
    elif isinstance(value, dict):
        seen: dict[str, str] = {}
        for key, item in value.items():
            if (first := seen.setdefault(fold(key), key)) != key:
                cause = f"some servers take the keys {first[:40]!a} and {key[:40]!a} for one"
                raise RpcError(INVALID_PARAMS, cause)
            check_value(key)
            check_value(item)


def check_named(arguments: Any, path: str) -> None:
    """A rule on `path` would miss an argument spelled `Path`, which a Go server accepts."""
    for step in path.strip().split("."):
        if isinstance(arguments, dict):
            check_spelling(arguments, (step,))
            arguments = arguments.get(step)
        elif isinstance(arguments, list) and step.isdecimal() and int(step) < len(arguments):
            arguments = arguments[int(step)]


def skim(line: bytes) -> list[Message]:
    """What a forgiving reader makes of a line. Never the basis for letting anything through."""
    if rpc.holds_more_values(line, MOST_SKIMMED):
        return []
    try:
        value = json.loads(line.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        return []
    return [it for it in (value if isinstance(value, list) else [value]) if isinstance(it, dict)]


def refusal(line: bytes, error: RpcError, is_open: Collection[Id]) -> bytes:
    """The error for each request on the line, so that the client does not wait for ever.

    An id that is in use is left out: the error would pass for the earlier request's answer.
    """
    asked = (message.get("id") for message in skim(line)[:MOST_ANSWERED] if "method" in message)
    ids: list[Id | None] = [it for it in asked if is_id(it) and it not in is_open]
    text = f"canarybox refused this message: {error}"
    replies = [rpc.encode_error(RpcError(error.code, text, it)) for it in ids or [None]]
    if ids and line.lstrip().startswith(b"["):
        return b"[%s]\n" % b",".join(reply.rstrip() for reply in replies)
    return replies[0]
