"""The commands that a reported call's `command` plainly holds, whatever the tool is called.

Nothing is expanded, so a command can be missed. That is why what is found here can only add a
refusal or a question, and never lets a call through.
"""

import re
from collections.abc import Iterator
from itertools import dropwhile
from typing import Any

PATCH_TOOL = "agent.apply_patch"  # Codex reports a patch as its `command`
QUOTED = r"""(?:[^"\\$]++|\\.|\$(?!\())*+"""  # up to the closing quote, or to a `$(`
PIECE = rf"""\$'(?:[^'\\]++|\\.)*+'|\$|[^ \t\n;&|()<>'"\\`$]++|\\.|'[^']*+'|"{QUOTED}\""""
WORD = rf"(?:{PIECE})++"
TOKEN = re.compile(
    rf"""(?:[ \t]|\\\n)*+(?:
        \#[^\n]*+
        | <<-?[ \t]*+(?P<delimiter>{WORD})
        | [\d&]?[<>]++[&|]?[ \t]*+(?:{WORD})?
        | (?P<interrupted>(?:{WORD})?"{QUOTED})\$\(
        | (?P<word>{WORD})
        | (?P<end>[;&|()`\n]|\Z)
        | .
    )""",
    re.VERBOSE | re.DOTALL,
)
REST_OF_QUOTE = re.compile(rf'{QUOTED}(?:(?P<again>\$\()|"(?:{WORD})?|\\?\Z)', re.DOTALL)
PRELUDE = re.compile(
    r"\w+\+?=.*|[!{]|if|then|elif|else|while|until|do|time|exec|command|-[pi-]", re.DOTALL
)
WRAPPERS = ("env", "nohup", "sudo")


def commands_in(tool: str, arguments: dict[str, Any]) -> Iterator[list[str]]:
    script = arguments.get("command")
    if tool == PATCH_TOOL or not isinstance(script, str):
        return
    for command in simple_commands(script):
        words = command
        while words := list(dropwhile(PRELUDE.fullmatch, words)):
            yield words
            words = words[1:] if words[0] in WRAPPERS else []


def simple_commands(script: str) -> Iterator[list[str]]:
    words: list[str] = []
    delimiters: list[str] = []
    # For each open bracket, the words of the command whose quote it interrupts, if it does.
    outer: list[list[str]] = []
    position = 0
    while token := TOKEN.match(script, position):
        position, end = token.end(), token["end"]
        if token["word"]:
            words.append(unquoted(token["word"]))
        elif token["delimiter"]:
            delimiters.append(unquoted(token["delimiter"]))
        elif token["interrupted"]:
            outer.append([*words, unquoted(token["interrupted"] + '"') + "$()"])
            words = []
        elif end is not None:
            yield words
            words = []
            if not end:
                yield from outer
                return
            if end == "(":
                outer.append([])
            elif end == ")" and outer and (words := outer.pop()):
                rest = next(REST_OF_QUOTE.finditer(script, position))
                position = rest.end()
                if rest["again"]:
                    outer.append(words)
                    words = []
            # The lines of a here-document are data.
            while delimiters and end == "\n":
                last = re.compile(rf"^\t*{re.escape(delimiters.pop(0))}$|\Z", re.MULTILINE)
                position = next(last.finditer(script, position)).end()


def unquoted(word: str) -> str:
    return "".join(map(text_of, re.findall(PIECE, word.replace("\\\n", ""), re.DOTALL)))


def text_of(piece: str) -> str:
    """`shlex` takes time by the square of a word's length."""
    if piece[0] == '"':
        return re.sub(r'\\([$`"\\])', r"\1", piece[1:-1])
    if piece[0] == "\\":
        return piece[1:]
    return piece.partition("'")[2][:-1] if piece[-1] == "'" else piece.replace("\r", "")
