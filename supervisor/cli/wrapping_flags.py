"""The flags that `run`, `mcp` and `learn` share."""

import argparse

from ..state import open_home
from .options import Parser, load_policy
from .wrapping import Invocation


def add_wrapping_flags(parser: Parser) -> None:
    parser.add_policy_flags()
    parser.add_argument("--agent", metavar="ID", help="which of the policy's agents this is")
    parser.add_argument("--user-id", metavar="ID", help="on whose behalf it runs, for the log")
    parser.add_argument("--receipt", metavar="FILE", help="write a signed statement of the run")
    parser.add_argument("--quiet", action="store_true", help="leave out the line about the proof")
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="COMMAND...",
        help="the program and its arguments",
    )


def command_of(options: argparse.Namespace) -> list[str]:
    words: list[str] = options.command
    return words[1:] if words[:1] == ["--"] else words


def invocation(parser: Parser, options: argparse.Namespace) -> Invocation:
    if not (command := command_of(options)):
        parser.error("no command was given")
    flags = (options.agent, options.user_id, options.receipt, options.quiet)
    return Invocation(load_policy(options, open_home()), command, *flags)
