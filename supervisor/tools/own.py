"""A user's own tool: a command, in a sandbox that is narrower than the policy's."""

import json
import os
from typing import TYPE_CHECKING, Any

from ...sandbox.access import Levels
from ...sandbox.errors import CanaryboxError
from ...sandbox.spec import Request, Spec
from ..pipeline.call import InvalidCall
from ..pipeline.templates import as_text, fields, fill, look_up
from ..sandboxes.request import with_ports

if TYPE_CHECKING:
    from ..policy.schema import Policy
    from ..policy.tools import OwnTool

NEEDED = {"read": ("read", "write", "protected"), "write": ("write",)}


def narrowed(name: str, tool: "OwnTool", policy: "Policy", request: Request, spec: Spec) -> Request:
    """The workspace read-only, and only what the tool lists, all of which the policy must grant."""

    def refuse(what: str) -> CanaryboxError:
        return CanaryboxError(f"the tool {name} asks for {what}, which the policy does not grant")

    paths = {"read": tool.get("read", []), "write": tool.get("write", [])}
    levels = Levels(spec)
    for verb, listed in paths.items():
        for given in listed:
            real = os.path.realpath(os.path.join(spec.workspace, os.path.expanduser(given)))
            if levels.of(real).level not in NEEDED[verb]:
                raise refuse(f"{verb} on {given}")
    for host in set(tool.get("allow_host", ())) - set(policy.get("allow_host", ())):
        raise refuse(f"the host {host}")
    offered = {item.partition("=")[0]: item for item in policy.get("env", ())}
    for item in tool.get("env", ()):
        if "=" not in item and item not in offered:
            raise refuse(f"the variable {item}")
    return with_ports(request, {"allow_host": tool.get("allow_host", [])})._replace(
        read=[".", *paths["read"]],
        write=paths["write"],
        hide=[*request.hide, *tool.get("hide", ())],
        env=[offered.get(item, item) for item in tool.get("env", ())],
        spawn=request.spawn and not tool.get("no_spawn", False),
        sockets=(),
        kept={},
        files={},
        scan_reads=True,
    )


def command_line(name: str, tool: "OwnTool", arguments: dict[str, Any]) -> dict[str, Any]:
    """The `process.exec` that the call stands for. No shell reads it, and no value is an option."""
    for position, word in enumerate(tool["command"]):
        for field in fields(word):
            if look_up(arguments, field) is None:
                raise InvalidCall(f"{name} needs the argument '{field}'")
        may_be_option = word.startswith("{{") and "--" not in tool["command"][:position]
        for item in words_for(word, arguments):
            if "\0" in item:
                raise InvalidCall(f"{name}: an argument holds a NUL byte")
            if may_be_option and item.startswith("-"):
                raise InvalidCall(f"{name}: {item[:100]!r} would be taken for an option")
    return filled(tool, arguments)


def filled(tool: "OwnTool", arguments: dict[str, Any]) -> dict[str, Any]:
    argv = [item for word in tool["command"] for item in words_for(word, arguments)]
    timeout = {"timeout": tool["timeout"]} if "timeout" in tool else {}
    return {"argv": argv, "stdin": json.dumps(arguments), **timeout}


def words_for(word: str, arguments: dict[str, Any]) -> list[str]:
    value = fill(word, arguments)
    return [as_text(item) for item in (value if isinstance(value, list) else [value])]
