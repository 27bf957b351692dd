"""`canarybox run`."""

from typing import TYPE_CHECKING

from ..policy import load
from ..wrap.evidence import Evidence
from .output import say
from .wrapping import Invocation, carry_through, wrapper_for

if TYPE_CHECKING:
    from .options import Parser

NOTES = """The exit status is the command's, or 128 + its signal. It is 124 on a timeout,
125 when canarybox refuses or fails, and 126 or 127 as in a shell."""


def build_parser() -> "Parser":
    from .options import Parser
    from .wrapping_flags import add_wrapping_flags

    parser = Parser(
        "run",
        usage="%(prog)s [options] -- COMMAND...",
        description="Run a command in a proven sandbox, with the current folder writable.",
        epilog=NOTES,
    )
    add_wrapping_flags(parser)
    return parser


def read(arguments: list[str]) -> Invocation:
    if arguments[:1] == ["--"] and arguments[1:]:
        # There is no flag to parse, and argparse would be 3% of the launch.
        return Invocation(load(None, {}), arguments[1:])
    from .wrapping_flags import invocation

    parser = build_parser()
    return invocation(parser, parser.parse_args(arguments))


def main(arguments: list[str]) -> int:
    given = read(arguments)
    wrapper = wrapper_for(given)
    evidence = Evidence(wrapper)
    outcome = carry_through(wrapper, given)
    # Any other reason is ours, and has been given.
    if outcome.exit_code and (not outcome.reason or outcome.status == "timeout"):
        explain(evidence, given.quiet)
    return outcome.exit_code


def explain(evidence: Evidence, quiet: bool) -> None:
    try:
        from ..explain.footer import Footer

        lines = Footer(evidence, quiet).lines()
    except (OSError, ValueError) as error:
        # The command chose the paths that were looked at, and its status must stand.
        lines = [f"cannot tell what was refused: {error}"]
    for line in lines:
        say(line)
