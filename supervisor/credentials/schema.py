"""The `credentials` section of a policy."""

from typing import Annotated, TypedDict

from msgspec import Meta

from ..schema import Path, Text, matching


class Credential(TypedDict, total=False):
    # At most one of these three. With none, the value is the vault's entry of the same name.
    env: Annotated[str, matching(r"^[^=\s\x00]+$", "a variable's name")]
    file: Path
    systemd: Annotated[str, matching(r"^[^/\x00]+$", "a name with no slash")]

    hosts: list[Text]
    scopes: Annotated[list[Text], Meta(min_length=1)]
    header: Text
    scheme: str
