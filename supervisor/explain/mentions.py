"""Paths and local ports that a failed command's words name. These are leads, and prove nothing."""

import os
import re
from collections.abc import Iterator, Sequence

from ...sandbox.paths import parent
from .paths import Paths
from .verdict import Verdict

MOST_WORDS = 2000
LONGEST_LINE = 1000
COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
QUOTES = "'\"`\u2018\u2019"
# A name may have spaces if quotes or colons mark its ends.
SPELLINGS = (
    re.compile(rf"[{QUOTES}]([^{QUOTES}]+)(?=[{QUOTES}])"),
    re.compile(r"(?:^| )((?:~|\.\.)?/[^:]*)(?=: |$)"),
    re.compile(rf"([^\s{QUOTES}:=,;()<>\[\]]+)"),
)
READ_ONLY = re.compile(r"read-only file system|EROFS|resource busy|EBUSY", re.IGNORECASE)
WRITING = re.compile(
    r"(?:not|n't| to| for|error) (?:creat|writ|touch|remov|sav|lock|open output)|\bmkdir\b|^tee:",
    re.IGNORECASE,
)
# Python's message is the same for a read and a write, but its traceback shows the call.
WRITING_CALL = re.compile(
    r"""open\(.*, *(?:mode=)?['"][wax][bt+]*['"]|write_text\(|write_bytes\("""
)
LOOPBACK_PORT = re.compile(r"""(localhost|127\.0\.0\.1)\W{0,3}(?:port\W)?([0-9]{1,5})\b""")


def in_output(text: str, command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word that may be a path, with what the line says was done to it. The last come first."""
    lines = [line[:LONGEST_LINE] for line in COLOURS.sub("", text).splitlines()]
    command_writes = any(WRITING_CALL.search(word[:LONGEST_LINE]) for word in command)
    for number, line in reversed(list(enumerate(lines))):
        calls = map(WRITING_CALL.search, lines[max(number - 2, 0) : number])
        python_writes = "[Errno" in line and (command_writes or any(calls))
        writes = READ_ONLY.search(line) or WRITING.search(line) or python_writes
        # The name that starts a line is the program that complains, as in "/bin/sh: 1: ...".
        rest = line.partition(": ")[2] if writes and line.count(": ") > 1 else line
        named: list[str] = []
        for spelling in SPELLINGS:
            for word in spelling.findall(rest):
                # A piece of a longer name that exists is no name itself.
                if not any(word in whole and os.path.lexists(whole) for whole in named):
                    named.append(word)
        for word in named:
            if "/" in word or spelling_is_marked(word, line):
                yield (
                    word.rstrip(".") if word[-2:-1].isalnum() else word,
                    "write" if writes else "read",
                )


def spelling_is_marked(word: str, line: str) -> bool:
    """A bare word counts as a file's name only if it is quoted or has a dot."""
    return "." in word.rstrip(".") or any(word + quote in line for quote in QUOTES)


def in_arguments(argv: Sequence[object]) -> Iterator[str]:
    for word in argv[1:MOST_WORDS]:
        if isinstance(word, str):
            yield re.sub(r"^(?:-[A-Za-z](?=/)|[\w-]+=)", "", word)


def refusal(paths: Paths, folder: str, word: str, act: str) -> Verdict | None:
    """The verdict, if the sandbox keeps this from working and the host would not."""
    if not word or "\0" in word or word.startswith("//"):
        return None
    path = os.path.join(folder, os.path.expanduser(word))
    if not os.path.exists(path) and not (
        act == "write" and os.path.isdir(parent(path.rstrip("/")))
    ):
        return None
    verdict = paths.judge(path, act)
    is_way = act == "read" and verdict.kind == "outside" and os.path.normpath(path) in paths.ways
    return None if verdict.allowed or is_way or verdict.kind == "own" else verdict
