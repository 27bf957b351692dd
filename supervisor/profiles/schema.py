"""The keys of a policy that profiles are made of."""

from typing import Annotated, TypedDict

from ..schema import Path, Text, matching

STORE = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}(@workspace)?$"


class Fittings(TypedDict, total=False):
    extends: list[Text]
    protect: list[Path]
    keep: dict[str, Annotated[str, matching(STORE, "a name such as npm or npm@workspace")]]
    seed: list[Path]
    files: dict[str, str]
