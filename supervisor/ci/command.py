"""From a step's inputs, which arrive as variables, to one `canarybox run`."""

import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from ...sandbox.errors import CanaryboxError
from ..cli.options import Parser
from ..cli.wrapping_flags import add_wrapping_flags
from ..sandboxes.request import own_script
from .evidence import Evidence
from .runners import Runner

SHELL = ("/bin/bash", "--noprofile", "--norc", "-eo", "pipefail", "-c")


class Command(NamedTuple):
    argv: list[str]
    folder: Path
    environment: dict[str, str]


def prepare(runner: Runner, evidence: Evidence) -> Command:
    script = os.environ.get("CANARYBOX_RUN", "")
    if not script.strip():
        raise CanaryboxError("there is no script: give the run input, or set CANARYBOX_RUN")
    folder = working_folder(runner.workspace)
    flags = ["--receipt", str(evidence.receipt), "--hide", str(evidence.folder)]
    for path in dict.fromkeys(path.resolve() for path in runner.own_paths()):
        # With `uses: ./`, the action's folder is the workspace itself.
        if path.exists() and not folder.is_relative_to(path):
            flags += ["--protect", str(path)]
    argv = [sys.executable, "-I", own_script(), "run", *flags, *user_flags(), "--", *SHELL, script]
    return Command(argv, folder, os.environ | {"CANARYBOX_HOME": str(evidence.state)})


def working_folder(workspace: Path) -> Path:
    given = os.environ.get("CANARYBOX_DIRECTORY") or "."
    folder = Path(os.path.realpath(workspace / given))
    # A link in the checkout must not decide what becomes writable.
    if not folder.is_relative_to(workspace):
        raise CanaryboxError(f"the working directory {given} leads out of {workspace}")
    if not folder.is_dir():
        raise CanaryboxError(f"the working directory {given} is not a folder")
    return folder


def user_flags() -> list[str]:
    try:
        flags = shlex.split(os.environ.get("CANARYBOX_FLAGS", ""))
    except ValueError as error:
        raise CanaryboxError(f"flags: {error}") from error
    # --help would exit 0 with nothing run.
    parser = Parser("run", add_help=False)
    add_wrapping_flags(parser)
    options = parser.parse_args(flags)
    if options.command:
        raise CanaryboxError(f"flags: '{options.command[0]}' would be run in place of the script")
    if options.receipt is not None:
        raise CanaryboxError("flags: leave out --receipt, since the receipt goes to the artifact")
    return flags
