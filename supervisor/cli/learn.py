"""`canarybox learn`."""

import os
import stat
import sys

from ..explain.addition import Addition
from ..explain.wants import Wants
from ..wrap.evidence import Evidence
from .options import Parser
from .wrapping import carry_through, wrapper_for
from .wrapping_flags import add_wrapping_flags, invocation

NOTES = """The command is confined as under `run`, so it may stop at its first refusal.
Standard output is the policy's, and the command's goes to standard error.
A hostile command chooses what it wants: review the policy before you use it.
The exit status is the command's, as under `run`."""


def build_parser() -> Parser:
    parser = Parser(
        "learn",
        usage="%(prog)s [options] -- COMMAND...",
        description="Run a command confined, and print the policy addition that it wanted.",
        epilog=NOTES,
    )
    add_wrapping_flags(parser)
    return parser


def main(arguments: list[str]) -> int:
    parser = build_parser()
    given = invocation(parser, parser.parse_args(arguments))
    wrapper = wrapper_for(given)
    evidence, wants = Evidence(wrapper), Wants(wrapper)
    output = os.dup(1)
    # The command must not add lines of its own to what will be taken for our suggestion.
    if stat.S_ISREG(os.fstat(output).st_mode) and os.fstat(output).st_nlink:
        files = [*wrapper.loaded.files, os.readlink(f"/proc/self/fd/{output}")]
        wrapper.loaded = wrapper.loaded._replace(files=files)
    os.dup2(2, 1)
    outcome = carry_through(wrapper, given)
    os.dup2(output, 1)
    if evidence.first or wants.refused:
        addition = Addition(wants, evidence, succeeded=not outcome.exit_code)
        sys.stdout.buffer.write(addition.text().encode())
    return outcome.exit_code
