"""The flags that build a policy, for every command that takes one."""

import argparse
from typing import TYPE_CHECKING, Any, NoReturn, cast

from ...probes.proof import WAIVABLE
from ...sandbox.errors import CanaryboxError
from ..gateway.flags import FLAGS as NETWORK_FLAGS
from ..policy import Loaded, load
from ..threads import MAX_SECONDS

if TYPE_CHECKING:
    from ..policy.schema import Policy

# We have no translations, and looking for them is half of what a parser costs to build.
argparse._ = str  # type: ignore[attr-defined]


def seconds(text: str) -> float:
    value = float(text)
    if not 0 < value <= MAX_SECONDS:
        raise ValueError(text)
    return value


def size(text: str) -> int:
    from ..policy.amounts import in_bytes

    try:
        return in_bytes(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from error


def count(text: str) -> int:
    from ..policy.amounts import MOST_PIDS

    return int(between(1, int(text), MOST_PIDS))


def cores(text: str) -> float:
    from ..policy.amounts import FEWEST_CORES, MOST_CORES

    return between(FEWEST_CORES, float(text), MOST_CORES)


def between(least: float, value: float, most: float) -> float:
    if not least <= value <= most:
        raise argparse.ArgumentTypeError(f"{value} is not between {least} and {most}")
    return value


def repeatable(metavar: str, summary: str) -> dict[str, Any]:
    return {"action": "append", "metavar": metavar, "help": summary}


# By the policy key that each flag sets, unless it names another as `dest`.
FLAGS: dict[str, dict[str, Any]] = {
    "profile": repeatable("NAME", "start from this profile, such as claude or python")
    | {"dest": "extends"},
    "read": repeatable("PATH", "also show this file or folder, read-only"),
    "write": repeatable("PATH", "also show this file or folder, writable"),
    "hide": repeatable("PATH", "blank this file or folder; wildcards work"),
    "protect": repeatable("PATH", "keep this path read-only, or from being created"),
    "env": repeatable("NAME[=VALUE]", "pass on or set this variable"),
    "no_spawn": {"action": "store_true", "help": "allow threads, but no new process"},
    "timeout": {"type": seconds, "metavar": "SECONDS", "help": "then end it all, and exit 124"},
    "memory": {"type": size, "metavar": "SIZE", "help": "end it all past this, such as 512M"},
    "pids": {"type": count, "metavar": "N", "help": "the most processes and threads at once"},
    "cpu": {"type": cores, "metavar": "CORES", "help": "the most CPU, such as 2 or 0.5"},
    "tmp_size": {"type": size, "metavar": "SIZE", "help": "room in /tmp and the private home"},
    "waive": repeatable("GUARANTEE", "run even if this host cannot hold it; a refusal names them")
    | {"choices": WAIVABLE},
    **NETWORK_FLAGS,
}


class WithExamples(argparse.ArgumentParser):
    def format_help(self) -> str:
        from .examples import section

        return f"{super().format_help()}\n{section(self.prog)}"


class Parser(WithExamples):
    def __init__(self, command: str = "", *, prog: str = "", **texts: Any) -> None:
        """`prog` is how argparse names a subcommand."""
        super().__init__(
            prog or f"canarybox {command}",
            allow_abbrev=False,
            # With a fixed width, argparse does not import shutil to measure the terminal.
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, 2, 26, 80),
            **texts,
        )

    def add_argument(self, *names: str, **details: Any) -> argparse.Action:
        # By way of its group, since the parser's own method builds a help formatter each time.
        is_flag = names[0].startswith("-")
        return (self._optionals if is_flag else self._positionals).add_argument(*names, **details)

    def error(self, message: str) -> NoReturn:
        raise CanaryboxError(f"{message}. See: {self.prog} --help")

    def add_policy_file(self) -> None:
        self.add_argument(
            "--policy", action="append", metavar="FILE", help="a YAML policy; flags add to it"
        )

    def add_policy_flags(self) -> None:
        self.add_policy_file()
        for key, details in FLAGS.items():
            self.add_argument(f"--{key.replace('_', '-')}", default=argparse.SUPPRESS, **details)


def load_policy(options: argparse.Namespace, home: str = "") -> Loaded:
    file, *more = options.policy or [None]
    if more:
        raise CanaryboxError("--policy was given twice, and one file would have been ignored")
    keys = {details.get("dest", key) for key, details in FLAGS.items()}
    flags = {key: value for key, value in vars(options).items() if key in keys}
    return load(file, cast("Policy", flags), home)
