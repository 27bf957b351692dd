"""The policy: one value, whether it comes from flags, from a file or from both.

It is a plain mapping, so that a launch from flags alone imports neither YAML nor the validator.
Together those cost more than the rest of a launch.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, NamedTuple, cast

if TYPE_CHECKING:
    from .schema import Policy
else:
    Policy = dict  # in quotes, the field below would cost a millisecond to compile

SIZES: Final = ("memory", "tmp_size")  # in bytes, once a policy is loaded


class Loaded(NamedTuple):
    policy: Policy
    files: Sequence[str] = ()  # where it was read from
    origins: Mapping[str, str] = {}  # the file and line of each text in it


def load(file: str | None, flags: Policy, home: str = "") -> Loaded:
    """Flags go on top of the file, and both on top of the profiles that either names.

    With `home`, what is parsed is remembered in that state folder.
    """
    if file is None:
        return with_profiles(Loaded(flags), home)
    from .reading import read_document

    loaded = read_document(file, home)
    return with_profiles(loaded._replace(policy=merge(loaded.policy, flags)), home)


def with_profiles(loaded: Loaded, home: str = "") -> Loaded:
    if "extends" not in loaded.policy:
        return loaded
    from .extends import extended

    return loaded._replace(policy=extended(loaded.policy, home))


def limits_of(policy: Mapping[str, Any]) -> dict[str, float]:
    return {key: policy[key] for key in (*SIZES, "pids", "cpu") if key in policy}


def merge(lower: Policy, upper: Policy) -> Policy:
    """Lists are joined and mappings are updated. Any other value is replaced."""
    merged: dict[str, Any] = dict(lower)
    for key, value in upper.items():
        if isinstance(value, list):
            # Of a repeat, the later one stays, since the last value of a variable counts.
            merged[key] = [*(item for item in merged.get(key, ()) if item not in value), *value]
        else:
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    return cast(Policy, merged)
