"""An action: a tool and its arguments, fixed as bytes and hashed at the moment of proposal."""

from typing import Any, NamedTuple

from .canonical import canonicalise, compare, parse, read
from .hashing import sha256


class Action(NamedTuple):
    tool: str
    canonical: bytes
    hash: str

    @property
    def arguments(self) -> dict[str, Any]:
        """As spelled for the hash and the log. A fresh copy, so no reader can alter the action."""
        spelled: dict[str, Any] = parse(self.canonical)["arguments"]
        return spelled


def propose(tool: str, arguments: dict[str, Any]) -> Action:
    canonical = b'{"arguments":%b,"tool":%b}' % (canonicalise(arguments, 1), canonicalise(tool))
    return Action(tool, canonical, sha256(canonical).hex())


def check(canonical: bytes, expected: str) -> None:
    compare(expected, sha256(canonical).hex())


def verified(canonical: bytes, expected: str) -> tuple[str, dict[str, Any]]:
    """The tool and arguments to run, read from the very bytes that have just been hashed again."""
    check(canonical, expected)
    return read(canonical)
