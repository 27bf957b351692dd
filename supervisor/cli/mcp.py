"""`canarybox mcp`."""

import argparse
import os
import sys
from functools import partial

from ...sandbox.errors import CanaryboxError
from ..descriptors import raise_descriptor_limit
from ..mcp.streams import Client
from .options import Parser, load_policy
from .output import say
from .wrapping import carry_through, wrapper_for
from .wrapping_flags import add_wrapping_flags, command_of, invocation

NOTES = """A server's tool NAME is mcp.NAME to the policy and in the log."""


def build_parser() -> Parser:
    parser = Parser(
        "mcp",
        usage="%(prog)s [options] -- SERVER...\n       %(prog)s [options] --tools",
        description="Run a stdio MCP server in a proven sandbox, and rule on and log each call.",
        epilog=NOTES,
    )
    parser.add_argument("--tools", action="store_true", help="serve the built-in tools instead")
    parser.add_argument("--workspace", metavar="FOLDER", help="change to this folder first")
    add_wrapping_flags(parser)
    return parser


def main(arguments: list[str]) -> int:
    parser = build_parser()
    options = parser.parse_args(arguments)
    if options.tools == bool(command_of(options)):
        parser.error("give either a server's command after --, or --tools")
    # The client is often an agent with no sandbox, which obeys the settings in the workspace.
    options.extends = ["agent", *getattr(options, "extends", ())]
    if options.workspace is not None:
        try:
            os.chdir(os.path.expanduser(options.workspace))
        except OSError as error:
            raise CanaryboxError(f"--workspace {options.workspace}: {error.strerror}") from error
    try:
        return (serve_tools if options.tools else proxy)(parser, options)
    except CanaryboxError as error:
        # A client often starts its servers in / or the home folder, and offers no other.
        if options.workspace is None and str(error).startswith("the current folder"):
            hint = "In an MCP client's configuration, add: --workspace FOLDER"
            raise CanaryboxError(f"{error}. {hint}") from error
        raise


def proxy(parser: Parser, options: argparse.Namespace) -> int:
    from ..mcp.relay import Relay

    given = invocation(parser, options)
    wrapper = wrapper_for(given)
    wrapper.uses_terminal = False
    wrapper.attachments.append(partial(Relay, wrapper, Client()))
    return carry_through(wrapper, given).exit_code


def serve_tools(parser: Parser, options: argparse.Namespace) -> int:
    if options.receipt is not None:
        parser.error("--receipt is about one command, and --tools has none")
    client, loaded = Client(), load_policy(options)
    from ..api import Supervisor

    try:
        from ..mcp.server import build, serve
    except ImportError as error:
        fix = f"{sys.executable} -m pip install 'canarybox[mcp]'"
        raise CanaryboxError(
            f"--tools needs version 2 of the MCP SDK ({error}). Run: {fix}"
        ) from error
    raise_descriptor_limit()
    with (
        Supervisor(loaded, tell=say) as supervisor,
        supervisor.session(options.user_id, agent=options.agent, for_model=True) as session,
    ):
        return serve(build(session, loaded.policy), client)
