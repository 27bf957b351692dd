"""Reads a policy file. One that has not changed since the last launch is not parsed again."""

import os
from typing import Any

from ...sandbox.cache import cached
from ...sandbox.errors import CanaryboxError
from ...sandbox.paths import version
from .. import __version__
from . import SHORTEST_SECRET, Loaded

MAX_BYTES = 1 << 20
# These can hold any text, and a copy of a secret must not outlast its policy.
FREE_TEXT = ("proxy", "files", "tools", "evaluator")


class PolicyError(CanaryboxError):
    """A policy that cannot be read, or that does not fit the schema."""


def read_document(file: str, home: str = "", is_shipped: bool = False) -> Loaded:
    """As it is written, without the profiles that it extends. `home` has the cache, if any."""
    path = os.path.abspath(os.path.expanduser(file))
    try:
        with open(path, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"cannot read the policy {file}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise PolicyError(f"{file}: the policy is larger than {MAX_BYTES >> 20} MiB")

    def parse() -> tuple[Any, ...]:
        from .file import parse_document

        return tuple(parse_document(file, data))

    def may_keep(fields: tuple[Any, ...]) -> bool:
        return is_shipped or is_public(fields[0])

    # An upgrade rewrites this file, and may accept other policies.
    inputs = (file, data, __version__, version(__file__))
    fields = cached(home, path, inputs, parse, may_keep) if home else parse()
    # A pipe, as from `--policy <(...)`, has nothing to protect.
    return Loaded(*fields)._replace(files=[path] if os.path.isfile(path) else [])


def is_public(policy: dict[str, Any]) -> bool:
    values = (item.partition("=")[2] for item in policy.get("env", ()))
    return policy.keys().isdisjoint(FREE_TEXT) and all(len(it) < SHORTEST_SECRET for it in values)
