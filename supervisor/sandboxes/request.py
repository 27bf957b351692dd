"""From a policy to the request that the sandbox resolves."""

import os
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ... import probes, sandbox, supervisor
from ...sandbox.errors import CanaryboxError, GrantError
from ...sandbox.spec import OWN, Request
from ...sandbox.system import is_socket
from ..credentials import source_files, source_variables
from ..policy import Loaded, limits_of
from ..proxies import OWN_PORTS
from ..state import default_home

if TYPE_CHECKING:
    from ..gateway.schema import NetworkPolicy


def current_folder() -> str:
    try:
        return os.getcwd()
    except OSError as error:
        raise CanaryboxError(f"cannot use the current folder: {error.strerror}") from error


def own_script() -> str:
    is_running = os.path.basename(sys.argv[0]) == "canarybox"
    beside_python = f"{os.path.dirname(sys.executable)}/canarybox"
    return os.path.abspath(sys.argv[0] if is_running else beside_python)


def own_code() -> list[str]:
    """Whatever runs unconfined at the next launch: our source, its libraries and its Python."""
    packages = [*sandbox.__path__, *probes.__path__, *supervisor.__path__]
    libraries = [os.path.dirname(os.__file__), *site.getsitepackages()]
    libraries += [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    python = [sys.executable, f"{sys.prefix}/pyvenv.cfg", f"{sys.base_prefix}/lib"]
    paths = (os.path.dirname(sys.executable), *python, *libraries, *packages, own_script())
    return [os.path.abspath(path) for path in paths if os.path.exists(path)]


def request_for(loaded: Loaded, workspace: str, home: str, sockets: Sequence[str] = ()) -> Request:
    """For a launch: the stores of its kept folders exist afterwards, and are seeded."""
    request = dry_request(loaded, workspace, home, sockets)
    if request.kept:
        from ..profiles.fit import stock

        stock(request, loaded.policy)
    return request


def dry_request(loaded: Loaded, workspace: str, home: str, sockets: Sequence[str] = ()) -> Request:
    """For commands that only look. It creates nothing."""
    policy = loaded.policy
    declared = policy.get("credentials", {})
    for item in policy.get("env", ()):
        if item in source_variables(declared):
            raise CanaryboxError(f"env: {item} holds a credential, which must stay outside")
    request = Request(
        workspace,
        read=policy.get("read", ()),
        write=policy.get("write", ()),
        hide=policy.get("hide", ()),
        env=policy.get("env", ()),
        spawn=not policy.get("no_spawn", False),
        secret=[home, default_home(), *source_files(declared)],
        trusted=loaded.files,
        code=own_code(),
        sockets=[*sockets, *host_sockets(policy.get("allow_socket", ()), workspace)],
        protect=policy.get("protect", ()),
        # One name for our command, whatever PATH is, for hooks in an agent's settings.
        links={f"{OWN}/canarybox": own_script()},
        limits=limits_of(policy),
        waive=policy.get("waive", ()),
        calls_back=bool(policy.get("agents")),
    )
    request = with_ports(request, policy)
    if policy.keys().isdisjoint(("keep", "seed", "files")):
        return request
    from ..profiles.fit import fitted

    return fitted(request, policy, home)


def with_ports(request: Request, policy: "NetworkPolicy") -> Request:
    if not any(map(policy.get, ("allow_host", "publish", "inject"))):
        return request._replace(calls=(), serves=())
    from ..gateway.rules import Rules

    rules = Rules(policy)
    serves = [item.inside for item in rules.published]
    return request._replace(calls=[*OWN_PORTS, *rules.forwarded_ports, *serves], serves=serves)


def host_sockets(paths: Sequence[str], workspace: str) -> Iterator[str]:
    for given in paths:
        path = os.path.join(workspace, os.path.expanduser(given))
        if not is_socket(path):
            raise GrantError(given, f"cannot allow {given}: it is not a Unix socket")
        yield path


@contextmanager
def located(loaded: Loaded) -> Iterator[None]:
    """Adds the policy's file and line to a complaint about one of its paths."""
    try:
        yield
    except GrantError as error:
        origin = loaded.origins.get(error.given)
        raise CanaryboxError(f"{origin}: {error}" if origin else str(error)) from error
    except UnicodeEncodeError as error:
        raise CanaryboxError(
            f"{error.object!a} needs a UTF-8 locale: set LC_ALL=C.UTF-8"
        ) from error
    except OSError as error:
        raise CanaryboxError(f"cannot plan the sandbox: {error}") from error
