"""`Credentials`: the one way to a value, and the memory of what must be scrubbed."""

import os
from _thread import RLock
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from ...sandbox.paths import version
from .errors import CredentialError
from .sources import VAULT, find_source, key_path
from .terms import address, check_terms, check_use, combine, header_for

if TYPE_CHECKING:
    from ..audit import AuditLog
    from .schema import Credential
    from .scrub import Scrubber
    from .vault import Entry


class Credentials:
    """Safe to share between threads. Each release reads its source afresh."""

    def __init__(self, home: str, declared: Mapping[str, "Credential"], log: "AuditLog") -> None:
        self._home, self._declared, self._log = home, declared, log
        for ref, credential in declared.items():
            check_terms(ref, credential)
        self._sources = {
            ref: source for ref, item in declared.items() if (source := find_source(ref, item))
        }
        self._vault = [f"{home}/{VAULT}", key_path(home)]
        self._files = [item.place for item in self._sources.values() if item.kind != "env"]
        self._stamps: list[tuple[int, ...]] | None = None
        self._lock = RLock()
        # Values stay here after they are replaced or removed: they may well still work.
        self._values: set[str] = set()
        self._forms: set[str] = set()
        self._scrubber: Scrubber | None = None
        self.refresh()

    def release(
        self,
        ref: str,
        *,
        scope: str | None,
        host: tuple[str, int] | None,
        who: Mapping[str, object],
    ) -> str:
        """The value, once its `credential_read` entry is on disk. A refusal is logged too."""
        entry = {**who, "ref": ref, "scope": scope, "host": host and address(host)}
        status = "error"
        try:
            value, terms = self._find(ref)
            status = "denied"
            check_use(ref, terms, scope, host)
        except CredentialError as error:
            self._log.append("credential_read", **entry | {"status": status, "reason": str(error)})
            raise
        self._log.append("credential_read", **entry | {"status": "ok"})
        return value

    def header(self, ref: str, value: str, default: str = "Authorization") -> tuple[str, str]:
        """The HTTP header that carries the value. `default` serves where no name is configured."""
        terms = self._find(ref)[1]
        return header_for(ref, combine({"header": default}, terms), value)

    def scrub(self, data: bytes, keep: int | None = None, skip: int = 0) -> bytes:
        """The data without any known value.

        With `keep`, only that many bytes of it, and a value that straddles the cut goes too.
        Cutting afterwards is not safe, since masks move the end of the data forward.
        `skip` bytes at the start are only there to show a value that straddles that end.
        """
        self.refresh()
        return self._scrubber.scrub(data, keep, skip) if self._scrubber else data[skip:][:keep]

    @property
    def longest(self) -> int:
        """How many bytes past a cut `scrub` must see."""
        self.refresh()
        return self._scrubber.longest if self._scrubber else 0

    def refresh(self) -> None:
        """Learns values that were set since the last look. Costs a stat for each file."""
        watched = self._files + self._vault if self._has_vault() else self._files
        with self._lock:
            if (stamps := list(map(version, watched))) == self._stamps:
                return
            # What is unavailable is reported to whoever tries to use it.
            with suppress(CredentialError):
                self._stored()
            for ref, source in self._sources.items():
                with suppress(CredentialError):
                    self._learn(source.read(ref))
            self._stamps = stamps

    def _find(self, ref: str) -> tuple[str, "Credential"]:
        declared = self._declared.get(ref, {})
        if source := self._sources.get(ref):
            self._learn(value := source.read(ref))
            return value, declared
        if entry := self._stored().get(ref):
            return entry["value"], combine(entry["terms"], declared)
        raise CredentialError(
            f"there is no credential named {ref!a}. Store it with `canarybox credential set`, "
            "or give its source under `credentials` in the policy"
        )

    def _has_vault(self) -> bool:
        # Several times as quick as a stat that fails, and every exec asks.
        return os.access(self._vault[0], os.F_OK, effective_ids=True)

    def _stored(self) -> Mapping[str, "Entry"]:
        if not self._has_vault():
            return {}
        from .vault import Vault

        entries = Vault(self._home).read()
        self._learn(*(entry["value"] for entry in entries.values()))
        return entries

    def _learn(self, *values: str) -> None:
        from .scrub import Scrubber, spellings

        with self._lock:
            if new := set(values) - self._values:
                forms = {form for value in new for form in spellings(value)}
                for form in forms:
                    self._log.scrub(form)
                self._forms |= forms
                self._scrubber = Scrubber(self._forms)
                self._values |= new
