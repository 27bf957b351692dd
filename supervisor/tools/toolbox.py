"""Every tool that a supervisor offers, and the one function by which any of them is called."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ...sandbox.errors import CanaryboxError
from ...sandbox.spec import Request
from ..action import propose
from ..canonical import canonicalise
from ..core import Core
from ..pipeline.call import Call, Caller, Denied, InvalidCall, Result
from ..pipeline.stages import Tool
from ..policy.checks import closest, name_problem
from ..policy.tools import ARGUMENTS
from ..registry import Listing
from ..sandboxes.helpers import Helpers
from ..sandboxes.pool import Pool
from ..sandboxes.request import located
from .arguments import check_grants, validate
from .bench import Bench
from .execute import Execution
from .files import use_file
from .output import DEFAULT_LIMIT, Output
from .own import command_line, filled, narrowed

if TYPE_CHECKING:
    from ..gateway.network import Network
    from ..policy.tools import OwnTool

DEFAULT_SECONDS = 600.0
Prepared = AbstractContextManager[Callable[[], Result]]


class Registered(NamedTuple):
    tool: "OwnTool"
    pool: Pool
    network: "Network | None"


class Toolbox:
    def __init__(self, core: Core, request: Request, publish: bool = True) -> None:
        self.core, self.request = core, request
        policy = self.policy = core.loaded.policy
        self.pipeline = core.pipeline
        self.network = core.network_for(policy if publish else policy | {"publish": []})
        self.output = Output(self.pipeline.credentials, policy.get("max_output", DEFAULT_LIMIT))
        self.helpers = Helpers(core.home)
        self.own: dict[str, Registered] = {}
        # Tools with the same grants share one, since each scans and watches the workspace.
        self.pools: dict[str, Pool] = {}
        with located(core.loaded):
            self.pool = Pool(request, self.helpers, self.pipeline)
        try:
            for name, tool in policy.get("tools", {}).items():
                self.register(name, tool)
        except BaseException:
            self.close()
            raise

    def register(self, name: str, tool: "OwnTool") -> None:
        if problem := name_problem(name) or (name in self.own and f"{name} is registered already"):
            raise CanaryboxError(problem)
        request = narrowed(name, tool, self.policy, self.request, self.pool.survey.spec)
        hosts = tool.get("allow_host")
        network = self.core.network_for(self.policy | NO_WAYS | {"allow_host": hosts or []})
        if (key := repr(request)) not in self.pools:
            with located(self.core.loaded):
                self.pools[key] = Pool(request, self.helpers, self.pipeline)
        self.own[name] = Registered(tool, self.pools[key], network)

    def bench(self, listing: Listing, reuse: bool = False) -> Bench:
        return Bench(self.pool, self.network, listing, reuse)

    def call(
        self,
        tool: str,
        arguments: dict[str, Any],
        caller: Caller,
        bench: Bench,
        *,
        claimed: str | None = None,
        tokens: Any = None,
        cancellers: Sequence[int] = (),
    ) -> Result:
        """`claimed` is the hash that the proposer took. Raises InvalidCall, once that is logged."""
        if tokens is not None:
            canonicalise(tokens)  # what the log could not hold must fail before the tool has run
        call = Call(propose(tool, arguments), caller, tokens=tokens, cancellers=cancellers)

        def check(call: Call) -> Tool:
            if tool not in ARGUMENTS and tool not in self.own:
                nearest = closest(tool[:100], [*ARGUMENTS, *self.own])
                raise InvalidCall(f"there is no tool {tool[:100]!r}. The nearest is '{nearest}'")
            if claimed not in (None, call.hash):
                call.facts["proposed"] = claimed
                raise Denied(f"the action changed after it was proposed: it is now {call.hash}")
            arguments = call.arguments()
            check_grants(caller.grants, tool, arguments)
            if tool in self.own:
                command_line(tool, self.own[tool].tool, arguments)
                return partial(self.own_tool, bench)
            validate(tool, arguments)
            return partial(BY_MODULE[tool.partition(".")[0]], self, bench)

        try:
            return self.pipeline.perform(call, check)
        finally:
            (self.own[tool].pool if tool in self.own else self.pool).top_up()

    def seconds(self, call: Call) -> float:
        """The policy's time-out is the most that a call can ask for."""
        limit: float | None = self.policy.get("timeout")
        asked: float = call.spelled.get("timeout", limit or DEFAULT_SECONDS)
        return min(asked, limit or asked)

    @contextmanager
    def process(self, bench: Bench, call: Call) -> Iterator[Callable[[], Result]]:
        with bench.sandbox(call) as lease:
            execution = Execution(lease, call, self.output, bench.lasting)
            with execution.ours:
                call.head_start = execution.load
                try:
                    yield partial(execution.run, self.seconds(call))
                except Denied:
                    execution.unload()
                    raise

    @contextmanager
    def filesystem(self, bench: Bench, call: Call) -> Iterator[Callable[[], Result]]:
        with bench.sandbox(call) as lease:
            yield partial(use_file, lease, call, self.output, bench.lasting, self.seconds(call))

    def credential(self, _: Bench, call: Call) -> Prepared:
        def read() -> Result:
            use, who = call.arguments()["credential"], call.caller.who | {"action": call.hash}
            release = self.pipeline.credentials.release
            value = release(use["ref"], scope=use.get("scope"), host=None, who=who)
            return Result("ok", {"value": value})

        return nullcontext(read)

    def http(self, _: Bench, call: Call) -> Prepared:
        from .web import request

        network = self.network or self.core.network_for(self.policy, always=True)
        assert network
        return nullcontext(
            partial(request, network, self.pipeline, call, self.output, self.policy.get("timeout"))
        )

    def own_tool(self, bench: Bench, call: Call) -> Prepared:
        tool, pool, network = self.own[call.tool]
        narrow = Bench(pool, network, bench.listing)

        def run() -> Result:
            # The command gets entries of its own, so the log shows just what the tool came to.
            action = propose("process.exec", command_line(call.tool, tool, call.arguments()))
            inner = Call(action, call.caller, cancellers=call.cancellers, within=call.hash)
            if (cleaned := self.core.log.cleaned(call.spelled)) != call.spelled:
                # In a command line, a secret is no longer under the name that gave it away.
                inner.spelled = filled(tool, cleaned)
            return self.pipeline.perform(inner, lambda _: partial(self.process, narrow))

        return nullcontext(run)

    def close(self) -> None:
        for pool in (self.pool, *self.pools.values()):
            pool.close()
        self.helpers.stop()


NO_WAYS: Any = {"allow_socket": [], "publish": [], "inject": []}
BY_MODULE: dict[str, Callable[[Toolbox, Bench, Call], Prepared]] = {
    "process": Toolbox.process,
    "filesystem": Toolbox.filesystem,
    "credential": Toolbox.credential,
    "http": Toolbox.http,
}
