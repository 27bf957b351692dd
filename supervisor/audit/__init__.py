"""The tamper-evident log. The writer loads on first use, and none of the readers with it."""

from typing import TYPE_CHECKING

from .errors import AuditError

__all__ = ["AuditError", "AuditLog"]

# Of a `tool_end`. An observed exec has `ended` where the kernel does not say how.
STATUSES = ("ok", "error", "denied", "timeout", "ended")

if TYPE_CHECKING:
    from .log import AuditLog
else:

    def __getattr__(name: str) -> object:
        from ..lazy import load

        return load(__name__, {"AuditLog": ".log"}, name)
