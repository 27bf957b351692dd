"""The hash by which the log and a receipt name a policy."""

from collections.abc import Mapping
from typing import Any

from ..canonical import canonicalise
from ..hashing import sha256


def policy_hash(policy: Mapping[str, Any]) -> str:
    return sha256(canonicalise(without_secrets(policy))).hex()


def without_secrets(policy: Mapping[str, Any]) -> dict[str, Any]:
    """A short value could be guessed from a hash, so variables' values and logins are left out."""
    public = {key: value for key, value in policy.items() if value}
    if "env" in public:
        public["env"] = [item.partition("=")[0] for item in public["env"]]
    if "proxy" in public:
        public["proxy"] = public["proxy"].rpartition("@")[2]
    if "tools" in public:
        public["tools"] = {name: without_secrets(tool) for name, tool in public["tools"].items()}
    return public
