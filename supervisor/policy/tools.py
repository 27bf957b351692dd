"""The arguments of the built-in tools, and the `tools` section of a policy."""

from typing import Annotated, Literal, NotRequired, Required, TypedDict

from msgspec import Meta

from ..gateway.schema import CredentialUse, HttpArguments
from ..names import HTTP_METHODS
from ..schema import Path, Seconds, Text, Word, matching

Variable = Annotated[str, matching(r"\A[^=\s\x00]+(=[^\x00]*)?\Z", "NAME or NAME=VALUE")]
Argv = Annotated[list[Word], Meta(min_length=1)]


class Exec(TypedDict, total=False):
    argv: Required[Argv]
    cwd: Path
    stdin: str
    timeout: Seconds


class Read(TypedDict):
    path: Path
    offset: NotRequired[Annotated[int, Meta(ge=0, le=2**53)]]


class Write(TypedDict):
    path: Path
    content: str
    encoding: NotRequired[Literal["utf-8", "base64"]]


class List(TypedDict, total=False):
    path: Path


class ReadCredential(TypedDict):
    credential: CredentialUse


ARGUMENTS: dict[str, type] = {
    "process.exec": Exec,
    "filesystem.read": Read,
    "filesystem.write": Write,
    "filesystem.list": List,
    "credential.read": ReadCredential,
    **{f"http.{method}": HttpArguments for method in HTTP_METHODS},
}


class Confinement(TypedDict, total=False):
    """The keys that a whole policy and one tool have in common."""

    read: list[Path]
    write: list[Path]
    hide: list[Path]
    env: list[Variable]
    no_spawn: bool
    timeout: Seconds


class OwnTool(Confinement, total=False):
    command: Required[Argv]
    description: str
    allow_host: list[Text]
