"""The Python API: `Supervisor` and `Session`."""

import atexit
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self, TypeVar

import yaml

from ..sandbox.errors import CanaryboxError
from .audit.files import await_log
from .canonical import ActionError
from .core import Core
from .names import BUILT_IN, selects
from .pipeline.agents import choose
from .pipeline.approvals import Approver
from .pipeline.call import Caller, Grants, InvalidCall, Result, new_session_id
from .pipeline.stages import nothing
from .policy import Loaded, load
from .policy.file import parse_policy
from .sandboxes.imports import freeze_writable
from .sandboxes.request import current_folder, located, request_for
from .state import open_home, user_name
from .threads import Flag
from .tools.toolbox import Toolbox

Value = TypeVar("Value")
Place = str | os.PathLike[str]


class Closing:
    """For `with` and `async with`."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self.close)


class Supervisor(Closing):
    """Owns a policy, the log and the sandboxes. Any number of threads may share one."""

    def __init__(
        self,
        policy: Place | Mapping[str, Any] | Loaded | None = None,
        *,
        workspace: Place | None = None,
        home: Place | None = None,
        approver: Approver | None = None,
        tell: Callable[[str], None] = nothing,
    ) -> None:
        """`policy` is a YAML file or its content as a mapping. `approver` answers `ask` rules.

        Without one, `tell` hears of each call that waits for `canarybox approve`. It also hears if
        the start waits for another writer of the log.
        """
        if isinstance(policy, Loaded):
            loaded = policy
        elif policy is None or isinstance(policy, str | os.PathLike):
            loaded = load(None if policy is None else os.fspath(policy), {})
        else:
            loaded = from_mapping("the policy", policy)
        folder = os.path.realpath(os.path.expanduser(workspace or current_folder()))
        if not os.path.isdir(folder):
            raise CanaryboxError(f"the workspace {folder} is not a folder")
        await_log(home := open_home(home), tell)
        self._core = Core(loaded, folder, home, approver, tell)
        try:
            with located(loaded):
                request = request_for(loaded, folder, self._core.home)
            self._toolbox = Toolbox(self._core, request)
        except BaseException:
            self._core.close()
            raise
        spec = self._toolbox.pool.survey.spec
        freeze_writable(spec)
        for notice in spec.notices:
            import logging

            logging.getLogger("canarybox").warning("%s", notice)
        self._sessions: set[Session] = set()
        self._lock = threading.Lock()
        self._is_closed = False
        self._pid = os.getpid()
        self._toolbox.pool.warm()
        atexit.register(self.close)

    def register(self, name: str, command: Sequence[str], **confinement: Any) -> None:
        """Adds a tool of your own. The keywords are those of an entry under `tools` in a policy."""
        tools = {name: {"command": command, **confinement}}
        loaded = from_mapping(f"the tool {name}", {"tools": tools})
        with self._lock:
            self._check_open()
            self._toolbox.register(name, loaded.policy["tools"][name])

    def session(
        self,
        user_id: str | None = None,
        *,
        agent: str | None = None,
        reuse: bool = False,
        for_model: bool = False,
    ) -> "Session":
        """With `agent`, the session may call only what that entry of `agents` lists.

        `for_model` is for calls that a model chooses. The policy's `agents` then always apply,
        and where it has none, the session gets every tool but no credential.
        """
        agents, grants = self._core.loaded.policy.get("agents", ()), None
        if agent or (for_model and agents):
            agent, grants = choose(agents, agent)
        if for_model and grants:
            grants = grants._replace(brain=None)  # the key is for the program, not for its model
        elif for_model:
            grants = Grants([tool for tool in self._tools() if tool != "credential.read"])
        user = user_name() if user_id is None else str(user_id)
        with self._lock:
            self._check_open()
            session = Session(self, Caller(new_session_id(), user, agent, grants), reuse)
            self._sessions.add(session)
        return session

    def _tools(self) -> list[str]:
        return [*BUILT_IN, *self._toolbox.own]

    def _check_open(self) -> None:
        if self._pid != os.getpid():
            raise CanaryboxError("a Supervisor does not survive a fork. Make one in this process")
        if self._is_closed:
            raise CanaryboxError("the supervisor is closed")

    def close(self) -> None:
        """Ends every session, and whatever still runs in them."""
        with self._lock:
            if self._is_closed or self._pid != os.getpid():
                return
            self._is_closed = True
        atexit.unregister(self.close)
        with ExitStack() as closing:
            closing.callback(self._core.close)
            closing.callback(self._toolbox.close)
            for session in list(self._sessions):
                closing.callback(session.close)


class Session(Closing):
    """One user's or one task's calls, under one id in the log. Get one from a `Supervisor`."""

    def __init__(self, supervisor: Supervisor, caller: Caller, reuse: bool) -> None:
        self._supervisor, self._caller = supervisor, caller
        self._toolbox = supervisor._toolbox
        self._closing = flag_to("open a session")
        try:
            self._listing = supervisor._core.open_session(caller, self._toolbox.pool.survey.spec)
        except BaseException:
            self._closing.close()  # or it would last as long as the caller keeps the error
            raise
        self._bench = self._toolbox.bench(self._listing, reuse)
        self._calls = 0
        self._idle = threading.Condition()
        self._is_closed = False

    @property
    def id(self) -> str:
        return self._caller.session

    def tools(self) -> list[str]:
        """The names of the tools that it was granted. A rule may still deny a call."""
        grants = self._caller.grants
        return [it for it in self._supervisor._tools() if not grants or selects(grants.tools, it)]

    def credentials(self) -> list[str]:
        """The names of the policy's credentials that it was granted."""
        grants = self._caller.grants
        return list(grants.credentials if grants else self._toolbox.policy.get("credentials", ()))

    def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, tokens: Any = None
    ) -> Result:
        """A denial, a failure and a malformed call are all results. A log that fails raises."""
        return self._call(tool, arguments, tokens)

    async def acall(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, tokens: Any = None
    ) -> Result:
        """Like `call`. Cancelling the task ends the command."""
        cancel = flag_to("start a call")
        try:
            return await in_thread(lambda: self._call(tool, arguments, tokens, cancel))
        finally:
            cancel.set()

    def _call(
        self, tool: str, arguments: Mapping[str, Any] | None, tokens: Any, *cancel: Flag
    ) -> Result:
        with self._idle:
            self._supervisor._check_open()
            if self._closing.is_raised:
                raise CanaryboxError("the session is closed")
            self._calls += 1
        try:
            if not isinstance(tool, str) or not isinstance(arguments or {}, Mapping):
                raise InvalidCall("a call takes a tool's name and a mapping of arguments")
            cancellers = [flag.fileno() for flag in (self._closing, *cancel)]
            details = (tool, dict(arguments or {}), self._caller, self._bench)
            return self._toolbox.call(*details, tokens=tokens, cancellers=cancellers)
        except (InvalidCall, ActionError) as error:
            return Result("error", {"reason": str(error)}, getattr(error, "action", ""))
        finally:
            with self._idle:
                self._calls -= 1
                self._idle.notify_all()

    def close(self) -> None:
        """Ends the calls that still run, and seals the log."""
        if self._supervisor._pid != os.getpid():
            return
        with self._idle:
            self._closing.set()
            self._idle.wait_for(lambda: not self._calls)
            if self._is_closed:
                return
            self._is_closed = True
            self._supervisor._sessions.discard(self)
            try:
                self._bench.close()
            finally:
                self._supervisor._core.close_session(self._caller, self._listing)


def flag_to(purpose: str) -> Flag:
    try:
        return Flag()
    except OSError as error:
        raise CanaryboxError(f"cannot {purpose}: {error.strerror}") from error


def from_mapping(name: str, content: Mapping[str, Any]) -> Loaded:
    """By way of YAML, so that a mapping meets the very checks that a file does."""
    import json

    try:
        plain = json.loads(json.dumps(dict(content), default=os.fspath))
    except (TypeError, ValueError) as error:
        raise CanaryboxError(f"{name}: {error}") from error
    return parse_policy(name, yaml.safe_dump(plain, sort_keys=False).encode(), lines=False)


async def in_thread(work: Callable[[], Value]) -> Value:
    """A thread of its own: in the loop's small pool, a few long commands would hold up the rest."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    executor = ThreadPoolExecutor(1, "canarybox-call")
    try:
        return await asyncio.get_running_loop().run_in_executor(executor, work)
    finally:
        executor.shutdown(wait=False)
