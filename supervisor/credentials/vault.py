"""The vault: one encrypted file in the state folder, replaced whole at each change.

Format 1 is two lines. The first is `canarybox-vault 1`. The second is the base64 of a random
12-byte nonce and an AES-256-GCM ciphertext, whose associated data is the first line without its
break. The plaintext is a JSON object of {name: {"value", "terms", "updated"}}.
"""

import base64
import json
import os
import time
from typing import TYPE_CHECKING, TypedDict

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..audit import AuditLog
from ..files import ensure_key, locked, staged
from .errors import CredentialError
from .sources import KEY_VARIABLE, VAULT, key_path, read_key
from .terms import check_terms, combine

if TYPE_CHECKING:
    from .schema import Credential

MAGIC = b"canarybox-vault "
FIRST_LINE = MAGIC + b"1"
NONCE_BYTES = 12


class Entry(TypedDict):
    value: str
    terms: "Credential"
    updated: str


class Vault:
    def __init__(self, home: str) -> None:
        self.path, self.key_path = f"{home}/{VAULT}", key_path(home)

    def read(self) -> dict[str, Entry]:
        try:
            with open(self.path, "rb") as stream:
                first, _, body = stream.read().partition(b"\n")
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise CredentialError(f"cannot read the vault {self.path}: {error.strerror}") from error
        version = first.removeprefix(MAGIC)
        if first != FIRST_LINE and first.startswith(MAGIC) and version.isdigit():
            raise CredentialError(
                f"the vault {self.path} has format {version.decode()}, and this canarybox "
                "reads format 1. Upgrade canarybox"
            )
        try:
            sealed = base64.b64decode(body)
            plain = self._cipher().decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], first)
        except (ValueError, InvalidTag):
            raise CredentialError(
                f"the vault {self.path} is damaged, or {self.key_path} is not its key. "
                "Restore them from a copy, or move the vault aside to start an empty one"
            ) from None
        entries: dict[str, Entry] = json.loads(plain)
        return entries

    def set(self, ref: str, value: str, terms: "Credential", log: AuditLog) -> "Credential":
        """Terms that are not given stay as they were, so a new value loses no restriction."""
        with locked(self.path):
            entries = self.read()
            if ref in entries:
                terms = combine(entries[ref]["terms"], terms)
            check_terms(ref, terms)
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            entries[ref] = Entry(value=value, terms=terms, updated=now)
            log.scrub(value)
            self._write(entries, log, "credential_set", ref=ref, **terms)
        return terms

    def remove(self, ref: str, log: AuditLog) -> None:
        with locked(self.path):
            entries = self.read()
            if entries.pop(ref, None) is None:
                raise CredentialError(f"the vault holds no credential named '{ref}'")
            self._write(entries, log, "credential_removed", ref=ref)

    def _write(
        self, entries: dict[str, Entry], log: AuditLog, event: str, **fields: object
    ) -> None:
        try:
            # An existing vault has just been read, so a missing key means that there is none.
            ensure_key(self.key_path)
        except OSError as error:
            cause = f"cannot create the vault's key {self.key_path}: {error.strerror}"
            raise CredentialError(cause) from error
        nonce = os.urandom(NONCE_BYTES)
        sealed = nonce + self._cipher().encrypt(nonce, json.dumps(entries).encode(), FIRST_LINE)
        try:
            # Logged once only the rename is left: no change without an entry, and a full disk
            # leaves no entry for a change that never happened.
            with staged(self.path, b"%s\n%s\n" % (FIRST_LINE, base64.b64encode(sealed))) as draft:
                log.append(event, uid=os.getuid(), **fields)
                os.replace(draft, self.path)
        except OSError as error:
            cause = f"cannot write the vault {self.path}: {error.strerror}"
            raise CredentialError(cause) from error

    def _cipher(self) -> AESGCM:
        try:
            return AESGCM(read_key(self.key_path, "the vault's key"))
        except CredentialError as error:
            raise CredentialError(f"{error}. {KEY_VARIABLE} names a key kept elsewhere") from error
