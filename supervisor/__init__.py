"""Decisions and records: the policy, sessions, the audit log and the command line."""

__version__ = "0.1.0"
__all__ = ["CanaryboxError", "Request", "Result", "Session", "Supervisor"]

_HOMES = {
    "CanaryboxError": "..sandbox.errors",
    "Request": ".pipeline.approvals",
    "Result": ".pipeline.call",
    "Session": ".api",
    "Supervisor": ".api",
}
TYPE_CHECKING = False  # importing `typing` for this would cost `canarybox hook` two milliseconds
if TYPE_CHECKING:
    from ..sandbox.errors import CanaryboxError
    from .api import Session, Supervisor
    from .pipeline.approvals import Request
    from .pipeline.call import Result
else:

    def __getattr__(name: str) -> object:
        from .lazy import load

        return load(__name__, _HOMES, name)
