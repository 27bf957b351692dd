"""What a wrapped command can ask of its supervisor. Nothing loads until it first connects."""

from _thread import allocate_lock
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...sandbox.spec import Request
from ..core import Core
from ..pipeline.call import Caller, InvalidCall
from ..registry import Listing

if TYPE_CHECKING:
    from ..hook.reporter import Reporter
    from ..tools.toolbox import Toolbox
    from .server import Method, Server


class Service:
    def __init__(
        self, core: Core, request: Request, caller: Caller, listing: Listing, token: str
    ) -> None:
        self.core, self.request, self.caller = core, request, caller
        self.listing, self.token = listing, token
        self.server: Server | None = None
        self.toolbox: Toolbox | None = None
        self.reporter: Reporter | None = None
        self.lock = allocate_lock()
        self.methods: dict[str, Method] = {"tool.call": self.call, "hook.report": self.report}

    def accept(self, listener: int, holds: Callable[[int], bool]) -> None:
        if not self.server:
            from .server import Server

            self.server = Server(self.token, holds, self.caller, self.core.pipeline, self.methods)
        self.server.accept(listener)

    def tools(self) -> "Toolbox":
        with self.lock:
            if not self.toolbox:
                from ..tools.toolbox import Toolbox

                # The command holds the published ports, and `no_spawn` is meant for it alone.
                self.toolbox = Toolbox(self.core, self.request._replace(spawn=True), publish=False)
            return self.toolbox

    def call(self, params: dict[str, Any], cancellers: list[int]) -> dict[str, Any]:
        match {"arguments": {}, **params}:
            case {"tool": str(tool), "arguments": dict(arguments), "action": str(claimed)}:
                toolbox = self.tools()
                result = toolbox.call(
                    *(tool, arguments, self.caller, toolbox.bench(self.listing)),
                    claimed=claimed,
                    tokens=params.get("tokens"),
                    cancellers=cancellers,
                )
                return {"status": result.status, "output": result.output}
        raise InvalidCall(
            "tool.call takes `tool`, an object of `arguments`, and `action`, their hash"
        )

    def report(self, params: dict[str, Any], cancellers: list[int]) -> dict[str, Any]:
        from ..hook.message import read_message
        from ..hook.reporter import Reporter

        try:
            data = bytes.fromhex(params["hex"])
        except (KeyError, TypeError, ValueError):
            raise InvalidCall("hook.report takes `hex`, the bytes of a hook's message") from None
        with self.lock:
            self.reporter = self.reporter or Reporter(self.core.pipeline, self.caller, gated=True)
        reason = self.reporter.report(read_message(data), cancellers)
        return {"status": "denied", "reason": reason} if reason else {"status": "ok"}

    def close(self) -> None:
        if self.server:
            self.server.close()
        if self.toolbox:
            self.toolbox.close()
