"""The `canarybox` command. A subcommand's module is imported only when it is called."""

import gc
import os
import sys

from ...sandbox.errors import CanaryboxError
from .. import __version__
from .finder import Finder
from .output import say

REFUSED, INTERRUPTED = 125, 130

# Each name is a module here with `build_parser()` and `main(arguments: list[str]) -> int`. The
# number is the exit status when that raises a CanaryboxError.
COMMANDS = {
    "run": ("run a command in a proven sandbox, and log it", REFUSED),
    "doctor": ("probe each guarantee on this machine, and name the fix for each failure", 1),
    "audit": ("verify, read and ship the log", 1),
    "approve": ("answer the actions that wait for a person", 1),
    "credential": ("store, list and remove credentials in the vault", 1),
    "mcp": ("run an MCP server in a proven sandbox, or serve the built-in tools", REFUSED),
    # To an agent, any status but 2 lets the call through.
    "hook": ("rule on and log a tool call that an agent reports", 2),
    "why": ("name the rule that decides a path or a host", 2),
    "learn": ("run a command confined, and print the policy that it wanted", REFUSED),
    "policy": ("check a policy, or print the effective one or its schema", REFUSED),
    "ps": ("list the live sessions, with their processes", 1),
    "serve": ("serve the admin API on loopback", 1),
    "completion": ("print a completion script for bash, zsh or fish", 2),
}
LAUNCHING = ("run", "mcp", "learn")


def usage() -> str:
    from .examples import section

    rows = "".join(f"  {name:<12}{summary}\n" for name, (summary, _) in COMMANDS.items())
    return (
        f"usage: canarybox COMMAND [options]\n\ncommands:\n{rows}\n"
        f"{section('canarybox')}\n"
        "`canarybox COMMAND --help` gives a command's options and examples."
    )


def dispatch(arguments: list[str]) -> int:
    name = arguments[0] if arguments else ""
    if name in ("-h", "--help", "--version"):
        print(f"canarybox {__version__}" if name == "--version" else usage())
        return 0
    if name not in COMMANDS:
        if name:
            say(f"unknown command '{name}'")
        print(usage(), file=sys.stderr)
        return 2
    # Imports make no garbage, and collecting during them costs a tenth of a cold start.
    gc.disable()
    sys.meta_path.insert(0, Finder())
    if name in LAUNCHING:
        from ..sandboxes import early

        early.start()
    module = __import__(f"{__name__}.{name}", fromlist=["main"])
    gc.freeze()
    gc.enable()
    try:
        status: int = module.main(arguments[1:])
    except BrokenPipeError:
        raise
    except (CanaryboxError, OSError) as error:
        say(str(error))
        return COMMANDS[name][1]
    except Exception as error:
        # Python's own status of 1 would pass for the wrapped command's.
        sys.excepthook(type(error), error, error.__traceback__)
        return COMMANDS[name][1]
    return status


def main() -> None:
    # Were a standard stream closed, the next file that we open would become the command's.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdout = sys.stdout or open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = sys.stderr or open(2, "w", closefd=False)  # noqa: SIM115
    sys.stdin = sys.stdin or open(0, closefd=False)  # noqa: SIM115
    try:
        status = dispatch(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        status = 141
    except KeyboardInterrupt:
        status = INTERRUPTED
    if status == INTERRUPTED and os.getsid(0) != os.getpid():
        import signal

        # A shell leaves its loop only if the command dies of the Ctrl-C, which is still pending.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    # Tearing the interpreter down costs several milliseconds, and nothing is left to save.
    os._exit(status)
