"""The admin API's bearer tokens: one for every route, and one for a monitoring system."""

import os
import re
from typing import NamedTuple

from ...sandbox.errors import CanaryboxError
from ..credentials.sources import read_file, systemd_path
from ..files import ensure_key

SHORTEST = 32


class Token(NamedTuple):
    value: bytes
    file: str


def load_tokens(home: str) -> tuple[Token, Token]:
    admin, metrics = load_token(home, "admin"), load_token(home, "metrics")
    if admin.value == metrics.value:
        raise CanaryboxError(f"the metrics token in {metrics.file} must not be the admin token")
    return admin, metrics


def load_token(home: str, kind: str) -> Token:
    path = systemd_path(f"canarybox-{kind}-token")
    if not (path and os.path.lexists(path)):
        path = ensure_key(f"{home}/{kind}.token")
        if os.stat(path).st_mode & 0o077:
            raise CanaryboxError(
                f"the {kind} token in {path} is open to other users. Remove the file to get a "
                "new one, or run chmod 600 on it"
            )
    token = read_file(path, f"the {kind} token").strip()
    if not re.fullmatch(rb"[!-~]{%d,1024}" % SHORTEST, token):
        raise CanaryboxError(
            f"the {kind} token in {path} must be one word of {SHORTEST} to 1024 ASCII characters"
        )
    return Token(token, path)
