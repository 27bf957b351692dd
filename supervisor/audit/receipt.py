"""Receipts: an in-toto statement about one run, in a DSSE envelope.

Sealing keys are erased as they are used, so they cannot sign for a checker who holds one fixed
key. A lasting receipt key does. Whoever steals it can forge a receipt, but not one that the log
bears out: the seal that a receipt names holds the digest of what the receipt says.
"""

import json
from binascii import b2a_base64
from hashlib import sha256
from typing import Any, BinaryIO

from .chain import Seal, to_json
from .entry import Cleaner
from .errors import AuditError, Break, failure
from .keys import Key, read_seeds
from .log import AuditLog

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:canarybox:receipt:v1"


def signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def run_digest(run: object) -> str:
    return sha256(to_json(run).encode()).hexdigest()


def statement(run: dict[str, Any], log: str, seal: Seal) -> bytes:
    """A receipt's payload. All of it follows from the run and the log, so a verifier remakes it."""
    subjects = {"action": run.get("action"), "seal": seal.hash}
    head = {"log": log, "seq": seal.seq, "hash": seal.hash, "time": seal.time}
    fields = {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": name, "digest": {"sha256": it}} for name, it in subjects.items()],
        "predicateType": PREDICATE_TYPE,
        "predicate": {"run": run, "head": head},
    }
    return to_json(fields).encode()


def write_receipt(
    log: AuditLog,
    file: BinaryIO,
    *,
    session: str,
    arguments: object,
    action: str,
    policy_hash: str,
    probes: object,
    outcome: object,
) -> None:
    """Seal the log, and write a signed statement of the run and of that seal."""
    facts = {"session": session, "arguments": arguments, "action": action, "policy": policy_hash}
    # A receipt travels further than the log, so it is redacted in the same way.
    entry = {"event": "receipt", **facts, "probes": probes, "outcome": outcome}
    run = json.loads(Cleaner(log.redactor).encode(entry))
    del run["event"]
    seal = log.seal(receipt=run_digest(run))
    payload = statement(run, log.key, seal)
    try:
        key = Key(read_seeds(log.home)[1])
        signature = {"keyid": key.public, "sig": _base64(key.sign(signed_bytes(payload)))}
        envelope = {"payloadType": PAYLOAD_TYPE, "payload": _base64(payload)}
        file.write(to_json(envelope | {"signatures": [signature]}).encode() + b"\n")
        file.flush()
    except Break as damage:
        raise AuditError(f"cannot sign the receipt: {damage}") from None
    except OSError as error:
        raise failure("write the receipt", error) from error


def _base64(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()
