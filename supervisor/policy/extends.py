"""Puts the profiles that a policy extends underneath it."""

import os
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING

from ...sandbox.errors import CanaryboxError
from ..credentials import source_variables
from ..profiles import FOLDER, NO_HOSTS, unknown
from . import merge
from .reading import read_document

if TYPE_CHECKING:
    from .schema import Policy


def extended(policy: "Policy", home: str) -> "Policy":
    own = policy.copy()
    empty: Policy = {}
    base = reduce(merge, profiles(own.pop("extends", []), home), empty)
    # A profile offers a variable. It need not be set, and one that holds a credential stays out.
    offered = os.environ.keys() - source_variables(own.get("credentials", {}))
    offered -= {item["key_env"] for item in own.get("inject", ())}
    if "env" in base:
        base["env"] = [item for item in base["env"] if "=" in item or item in offered]
    return merge(base, own)


def profiles(wanted: Sequence[str], home: str, hosts: bool = True) -> Iterator["Policy"]:
    """Each one after those that it extends."""
    for given in wanted:
        if problem := unknown(given):
            raise CanaryboxError(problem)
        name = given.removesuffix(NO_HOSTS)
        profile = read_document(f"{FOLDER}/{name}.yaml", home, name).policy
        with_hosts = hosts and name == given
        yield from profiles(profile.pop("extends", []), home, with_hosts)
        if not with_hosts:
            profile.pop("allow_host", None)
        yield profile
