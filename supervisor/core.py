"""What every way in has in common: one policy, one log, one pipeline, and the sessions on them."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..sandbox.errors import CanaryboxError
from . import __version__
from .audit.log import AuditLog
from .files import ensure_key
from .pipeline.call import Caller
from .pipeline.stages import Pipeline, nothing
from .policy import Loaded
from .policy.digest import policy_hash
from .registry import Listing
from .state import EVALUATOR_TOKEN

if TYPE_CHECKING:
    from ..sandbox.spec import Spec
    from .gateway.network import Network
    from .pipeline.approvals import Approver

WAYS_OUT = ("allow_host", "allow_socket", "publish", "inject")
# Scrubbing a shorter value, such as `1` or `debug`, would blank ordinary text all over the log.
SHORTEST_SECRET = 8


class Core:
    def __init__(
        self,
        loaded: Loaded,
        workspace: str,
        home: str,
        approver: "Approver | None" = None,
        tell: Callable[[str], None] = nothing,
    ) -> None:
        self.loaded, self.workspace, self.home = loaded, workspace, home
        self.policy_hash = policy_hash(loaded.policy)
        self.log = AuditLog(home)
        try:
            ensure_key(f"{home}/{EVALUATOR_TOKEN}")
            self.pipeline = Pipeline(loaded.policy, workspace, self.log, approver, tell)
        except BaseException:
            self.log.close()
            raise
        self.variables = []
        for item in loaded.policy.get("env", ()):
            name, has_value, value = item.partition("=")
            self.variables.append(name)
            if len(value := value if has_value else os.environ.get(name, "")) >= SHORTEST_SECRET:
                self.log.scrub(value)

    def network_for(self, policy: Mapping[str, Any], always: bool = False) -> "Network | None":
        """None where the policy opens no way out, so that such a launch imports none of it."""
        is_needed = always or any(map(policy.get, WAYS_OUT))
        if not (is_needed or "proxy" in policy):
            return None
        from .gateway.network import Network

        keys: Any = policy
        # Made even for a proxy that nothing will use, since that is what checks its address.
        network = Network(keys, self.pipeline.credentials, self.log.append)
        return network if is_needed else None

    def open_session(self, caller: Caller, spec: "Spec | None", **shown: Any) -> Listing:
        """`shown` is for `canarybox ps` alone."""
        policy = self.loaded.policy
        entry = {
            "event": "session_start",
            **caller.who,
            "uid": os.geteuid(),
            "version": __version__,
            "workspace": self.workspace,
            "policy": self.policy_hash,
            "read": policy.get("read", []),
            "write": policy.get("write", []),
            "hidden": [mask.path for mask in spec.hidden] if spec else [],
            "env": self.variables,
        }
        self.pipeline.record([entry], durable=False)
        try:
            return Listing(self.home, **caller.who, workspace=self.workspace, **shown)
        except OSError as error:
            raise CanaryboxError(f"cannot list the session in {self.home}: {error}") from error

    def close_session(self, caller: Caller, listing: Listing, **outcome: Any) -> None:
        listing.close()
        self.log.extend([{"event": "session_end", "session": caller.session, **outcome}], seal=True)

    def close(self) -> None:
        self.log.close()
