"""Secrets that tools use by name. Importing this package loads no cipher and no validator."""

from typing import TYPE_CHECKING

from .errors import CredentialError
from .sources import source_files, source_variables

__all__ = ["CredentialError", "Credentials", "source_files", "source_variables"]

if TYPE_CHECKING:
    from .release import Credentials
else:

    def __getattr__(name: str) -> object:
        from ..lazy import load

        return load(__name__, {"Credentials": ".release"}, name)
