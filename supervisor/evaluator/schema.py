"""The `evaluator` section of a policy."""

from typing import Annotated, Literal, Required, TypedDict

from msgspec import Meta

from ..schema import Text, matching

Count = Annotated[int, Meta(ge=1, lt=2**53)]


class Budget(TypedDict, total=False):
    requests: Count
    tokens: Count
    per: Literal["hour", "day", "run"]


class Settings(TypedDict, total=False):
    model: Required[Text]
    api: Literal["openai", "anthropic"]
    url: Annotated[str, matching(r"^https?://\S+$", "an http or https URL")]
    credential: Text
    scope: Text
    instructions: str
    timeout: Annotated[float, Meta(gt=0, le=3600)]
    max_tokens: Count
    max_action_bytes: Count
    structured: bool
    budget: Budget
