"""`canarybox hook`."""

import gc

from ...sandbox.errors import CanaryboxError
from ..hook.inside import find_socket, forward

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from .options import Parser

# In hex, it must fit a message on the socket.
MAX_BYTES = 15 << 20
DESCRIPTION = """Rule on and log the tool call that an agent reports on standard input.

It prints nothing and exits 0 to pass. It exits 2, with the reason on standard
error, to deny, and on any failure of its own. In a sandbox, the policy is that
of `canarybox run`."""


def build_parser() -> "Parser":
    from .options import Parser

    parser = Parser("hook", description=DESCRIPTION)
    parser.add_policy_file()
    return parser


def main(arguments: list[str]) -> int:
    try:
        decide(arguments)
    except (BrokenPipeError, KeyboardInterrupt) as error:
        # Each has a status of its own, which would let the call through.
        raise CanaryboxError(f"the hook was cut short by {type(error).__name__}") from error
    return 0


def decide(arguments: list[str]) -> None:
    socket = find_socket()
    # Most hooks have no arguments, and argparse would be a tenth of their time.
    options = build_parser().parse_args(arguments) if arguments else None
    with open(0, "rb", closefd=False) as stream:
        message = stream.read(MAX_BYTES + 1)
    if len(message) > MAX_BYTES:
        raise CanaryboxError(f"the hook's message is larger than {MAX_BYTES >> 20} MiB")
    if socket and options and options.policy:
        raise CanaryboxError("in a sandbox, give --policy to `canarybox run`, and not to the hook")
    if socket:
        forward(socket, message)
    elif reason := rule_outside(options, message):
        raise CanaryboxError(reason)


def rule_outside(options: "Namespace | None", message: bytes) -> str | None:
    # As in `dispatch`: imports make no garbage, and this process is about to end.
    gc.disable()
    from ..hook.outside import report
    from ..policy import load
    from .output import say

    if not options:
        return report(load(None, {}), message, say)
    from ..state import open_home
    from .options import load_policy

    return report(load_policy(options, open_home()), message, say)
