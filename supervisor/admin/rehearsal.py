"""Takes a policy through what a run builds from it, and starts, writes and logs nothing."""

from collections.abc import Callable, Iterator
from typing import Any

from ...sandbox.errors import CanaryboxError
from ...sandbox.resolve import resolve
from ...sandbox.spec import Spec
from ..gateway.rules import Rules
from ..pipeline.stages import Pipeline
from ..policy import Loaded
from ..sandboxes.request import dry_request, located
from ..tools.own import narrowed
from .dry import DryLog

Check = Callable[[Any], object]


def rehearse(loaded: Loaded, workspace: str, home: str, resolved: Spec | None = None) -> list[str]:
    """Raises what a run would. Returns the notices that it would print.

    A caller that has the policy's spec gives it, which spares a second scan of the workspace.
    """

    def settings(policy: Any) -> None:
        dry_request(loaded._replace(policy=policy), workspace, home)
        Rules(policy)
        Pipeline(policy, workspace, DryLog(home).as_log())

    def tools(own: Any) -> list[Any]:
        return [narrowed(name, tool, loaded.policy, request, spec) for name, tool in own.items()]

    with located(loaded):
        attempt(settings, loaded.policy, loaded)
        request = dry_request(loaded, workspace, home)
        spec = resolved or resolve(request)
        own = loaded.policy.get("tools", {})
        attempt(tools, own, loaded)
        specs = [spec, *map(resolve, {repr(it): it for it in tools(own)}.values())]
    return list(dict.fromkeys(notice for spec in specs for notice in spec.notices))


def attempt(check: Check, value: Any, loaded: Loaded) -> None:
    """The parts that complain know no lines, so the line is found from the value at fault."""
    try:
        check(value)
    except CanaryboxError as error:
        origins = map(loaded.origins.get, texts(culprit(check, value, str(error))))
        if origin := next(filter(None, origins), None):
            raise CanaryboxError(f"{origin}: {error}") from error
        raise


def culprit(check: Check, value: Any, complaint: str) -> Any:
    """The smallest part of the value without which the complaint is no longer made."""
    if not isinstance(value, dict | list):
        return value
    parts = value if isinstance(value, dict) else dict(enumerate(value))

    def check_parts(changed: dict[Any, Any]) -> None:
        check(changed if isinstance(value, dict) else list(changed.values()))

    def within(key: Any) -> Check:
        return lambda part: check_parts(parts | {key: part})

    for key, part in parts.items():
        try:
            check_parts({other: kept for other, kept in parts.items() if other != key})
        except KeyError:
            continue  # a required key, whose absence says nothing
        except CanaryboxError as error:
            if str(error) == complaint:
                continue
        return culprit(within(key), part, complaint)
    return value


def texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts(part)
    else:
        yield str(value)
