"""The canary: a word that only a reader of the system prompt can put in a reply."""

import hmac
import re

from ..credentials import CredentialError
from ..credentials.scrub import spellings
from ..credentials.sources import read_key
from ..files import ensure_key
from ..state import EVALUATOR_TOKEN
from .errors import Failure

DIGITS = 32
# So many of its digits in a row count as giving a canary away.
PIECE = 8


def derive(home: str, action_hash: str) -> str:
    """An action cannot hold its own canary: putting it in would change the hash."""
    try:
        token = read_key(ensure_key(f"{home}/{EVALUATOR_TOKEN}"), "the evaluator's token")
    except (CredentialError, OSError) as error:
        advice = "its token is unreadable. Delete evaluator.token in the state folder for a new one"
        raise Failure("state", advice, str(error)) from error
    return hmac.new(token, f"canary 1 {action_hash}".encode(), "sha256").hexdigest()[:DIGITS]


def check(given: object, canary: str) -> None:
    if not given:
        raise Failure("missing_canary", "the reply lacks the canary, so it may be forged")
    if not (isinstance(given, str) and given.isascii() and hmac.compare_digest(given, canary)):
        raise Failure("wrong_canary", "the reply has the wrong canary, so it may be forged")


def reveals(text: str, canary: str) -> bool:
    squeezed = re.sub("[^a-z0-9]", "", text.lower())
    pieces = (canary[start : start + PIECE] for start in range(DIGITS - PIECE + 1))
    return any(piece in squeezed for piece in pieces) or any(
        form in text for form in spellings(canary)
    )
