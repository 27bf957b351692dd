"""Which rule decides an action: the first that matches."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from ...sandbox.errors import CanaryboxError
from ..canonical import PATH_ARGUMENTS
from ..names import listed, selects
from .call import InvalidCall
from .templates import look_up

if TYPE_CHECKING:
    from .schema import Rule

PATHS = (*PATH_ARGUMENTS, "cwd")
WORKSPACE_BY_DEFAULT = (("filesystem.list", "path"), ("process.exec", "cwd"))


class Rules:
    def __init__(self, rules: Sequence["Rule"], workspace: str) -> None:
        self.workspace = workspace
        self.rows = [
            (number, rule, [shlex.split(text) for text in listed(rule.get("command", ()))])
            for number, rule in enumerate(rules, 1)
        ]

    def match(
        self, tool: str, arguments: dict[str, Any], commands_only: bool = False, cwd: str = ""
    ) -> "tuple[int, Rule] | None":
        """`cwd` is where relative paths in the arguments start, if not at the workspace."""
        for number, rule, commands in self.rows:
            if (commands_only and not commands) or not selects(rule.get("tool", "*"), tool):
                continue
            strict = rule["decision"] == "allow"
            if commands and not (
                tool == "process.exec" and any(runs(arguments, words, strict) for words in commands)
            ):
                continue
            wanted = rule.get("arguments", {}).items()
            if all(
                self.fits(tool, arguments, name, listed(globs), strict, cwd)
                for name, globs in wanted
            ):
                return number, rule
        return None

    def fits(
        self,
        tool: str,
        arguments: dict[str, Any],
        name: str,
        globs: list[str],
        strict: bool,
        cwd: str,
    ) -> bool:
        def is_matched(text: str) -> bool:
            return any(fnmatchcase(text, glob) for glob in globs)

        value = look_up(arguments, name)
        if value is None and (tool, name) in WORKSPACE_BY_DEFAULT:
            value = "."
        if tool.startswith("http.") and name in ("url", "host"):
            return any(is_matched(spelling[name]) for spelling in plain_urls(arguments["url"]))
        if name in PATHS and isinstance(value, str):
            globs = [form for glob in globs for form in self.path_globs(glob)]
            readings = plain_paths(value, os.path.join(self.workspace, cwd))
            return (all if strict else any)(map(is_matched, readings))
        return value is not None and is_matched(as_text(value))

    def path_globs(self, glob: str) -> tuple[str, str]:
        """Absolute, as paths are compared. One that names a folder also matches all beneath it."""
        base = "/" if glob.startswith("*") else re.sub(r"[*?\[]", r"[\g<0>]", self.workspace)
        whole = os.path.normpath(os.path.join(base, os.path.expanduser(glob)))
        return whole, f"{whole.rstrip('/')}/*"


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(as_text, value))
    return value if isinstance(value, str) else json.dumps(value)


def plain_paths(path: str, folder: str) -> Iterator[str]:
    """Where a path may lead. Some tools expand `~`, and others take it for a folder's name."""
    expanded = os.path.expanduser(path) if path.partition("/")[0] == "~" else path
    for reading in {path, expanded}:
        # `./a/../secrets//key` is `secrets/key`, to a rule as to the kernel.
        yield os.path.normpath(os.path.join(folder, reading)).replace("//", "/")


def plain_urls(text: str) -> Iterator[dict[str, str]]:
    """The request's URL as a server reads it: no user, default port, escapes or dot segments."""
    from urllib.parse import unquote

    from ..gateway.urls import Url

    try:
        url = Url.parse(text)
    except CanaryboxError as error:
        raise InvalidCall(str(error)) from error
    given, _, query = map(unquote, url.target.partition("?"))
    path = os.path.normpath("/" + given.lstrip("/"))
    path += "/" if given.endswith("/") and path != "/" else ""
    target = f"{path}?{query}" if query else path
    hosts = {url.host}
    with suppress(UnicodeError):  # a rule may spell an international name in either way
        hosts.add(url.host.encode().decode("idna"))
    for host in hosts:
        yield {"url": str(url._replace(host=host, target=target)), "host": host}


def runs(arguments: dict[str, Any], words: list[str], strict: bool) -> bool:
    """Whether the command line is this command.

    A rule that allows must match from the first word on. Any other casts wide: `git push` also
    matches `git -C src push`, and `rm -rf` also `rm -f -r`.
    """
    program, *wanted = words
    first, *rest = arguments["argv"]
    names = (first, arguments.get("program", first))
    if not any(fnmatchcase(n if "/" in program else os.path.basename(n), program) for n in names):
        return False
    if strict:
        return len(rest) >= len(wanted) and all(map(fnmatchcase, rest, wanted))
    letters = {letter for word in rest if is_short_flags(word) for letter in word[1:]}
    remaining: Iterable[str] = iter(rest)
    for word in wanted:
        if is_short_flags(word):
            found = letters.issuperset(word[1:])
        elif word.startswith("-"):
            found = any(fnmatchcase(it, word) or it.startswith(f"{word}=") for it in rest)
        else:
            found = any(fnmatchcase(it, word) for it in remaining)
        if not found:
            return False
    return True


def is_short_flags(word: str) -> bool:
    return word[:1] == "-" and word[1:].isalpha()
