"""Where values and the vault's key are kept, and what counts as a value."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from ...sandbox.paths import made_absolute
from ..audit.errors import Break
from ..audit.files import read_part
from .errors import CredentialError

if TYPE_CHECKING:
    from .schema import Credential

VAULT = "vault"
KEY_VARIABLE = "CANARYBOX_VAULT_KEY_FILE"
SYSTEMD_KEY = "canarybox-vault-key"
SYSTEMD_VARIABLE = "CREDENTIALS_DIRECTORY"
# Scrubbing anything shorter would blank ordinary text all over the log.
MIN_CHARACTERS = 4
MAX_BYTES = 64 << 10


class Source(NamedTuple):
    kind: str
    place: str  # a variable's name or an absolute path; empty where systemd gave us no folder

    def read(self, ref: str) -> str:
        subject = f"the credential '{ref}'"
        if self.kind == "env":
            if (data := os.environb.get(os.fsencode(self.place))) is None:
                raise CredentialError(f"{subject} needs the variable {self.place}, which is unset")
            return as_value(data, subject)
        if not self.place:
            raise CredentialError(
                f"{subject} comes from systemd, but {SYSTEMD_VARIABLE} is unset. "
                "Add LoadCredential= or LoadCredentialEncrypted= to the unit"
            )
        return as_value(read_file(self.place, subject), subject)


def find_source(ref: str, credential: "Credential") -> Source | None:
    """None stands for the vault."""
    if len(kinds := [kind for kind in ("env", "file", "systemd") if kind in credential]) > 1:
        raise CredentialError(f"the credential '{ref}' names {' and '.join(kinds)}. Keep one")
    if "env" in credential:
        return Source("env", credential["env"])
    if "file" in credential:
        # A change of folder must not make the file that is hidden differ from the one read.
        if not os.path.isabs(os.path.expanduser(credential["file"])):
            raise CredentialError(f"the file of the credential '{ref}' must start with / or ~/")
        return Source("file", made_absolute(credential["file"]))
    if "systemd" in credential:
        return Source("systemd", systemd_path(credential["systemd"]))
    return None


def source_files(declared: Mapping[str, "Credential"]) -> list[str]:
    """What holds values or keys outside the state folder. A path may not exist yet."""
    paths = [credential.get("file") for credential in declared.values()]
    paths += map(os.environ.get, (KEY_VARIABLE, SYSTEMD_VARIABLE))
    return sorted({made_absolute(path) for path in paths if path})


def source_variables(declared: Mapping[str, "Credential"]) -> list[str]:
    return sorted({credential["env"] for credential in declared.values() if "env" in credential})


def key_path(home: str) -> str:
    if named := os.environ.get(KEY_VARIABLE):
        return made_absolute(named)
    if (passed := systemd_path(SYSTEMD_KEY)) and os.path.exists(passed):
        return passed
    return f"{home}/{VAULT}.key"


def systemd_path(name: str) -> str:
    folder = os.environ.get(SYSTEMD_VARIABLE)
    return os.path.join(made_absolute(folder), name) if folder else ""


def read_file(path: str, subject: str) -> bytes:
    try:
        return read_part(path, 0, MAX_BYTES + 1)
    except OSError as error:
        raise CredentialError(f"cannot read {subject} from {path}: {error.strerror}") from error
    except Break as error:
        raise CredentialError(f"cannot read {subject} from {path}: {error.reason}") from error


def as_value(data: bytes, subject: str) -> str:
    if len(data) > MAX_BYTES:
        raise CredentialError(f"{subject} is larger than {MAX_BYTES >> 10} KiB")
    value = data.decode(errors="replace")
    if "\0" in value or value.encode() != data:
        raise CredentialError(f"{subject} is not UTF-8 text. Encode it first, with base64 -w0")
    if not value.strip():
        raise CredentialError(f"{subject} is empty")
    if len("".join(value.split())) < MIN_CHARACTERS:
        raise CredentialError(f"{subject} is shorter than {MIN_CHARACTERS} characters")
    # `echo` and editors end a line, but a key of many lines is not valid without its last break.
    line = value.rstrip("\r\n")
    return value if "\n" in line else line


def read_key(path: str, subject: str) -> bytes:
    digits = read_file(path, subject).strip().lower()
    if len(digits) != 64 or digits.strip(b"0123456789abcdef"):
        raise CredentialError(f"{subject} in {path} must be 64 hexadecimal digits")
    return bytes.fromhex(digits.decode())
