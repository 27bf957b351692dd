"""The kinds of value that several sections of a policy share."""

from typing import Annotated

from msgspec import Meta

from .threads import MAX_SECONDS

MEANINGS: dict[str, str] = {}  # what a complaint says in place of each pattern


def matching(pattern: str, meaning: str) -> Meta:
    MEANINGS[pattern] = meaning
    return Meta(pattern=pattern)


Text = Annotated[str, Meta(min_length=1)]
Word = Annotated[str, matching(r"\A[^\x00]*\Z", "text with no NUL byte")]
Path = Annotated[str, matching(r"\A[^\x00]+\Z", "a path, which is not empty and has no NUL byte")]
Seconds = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
