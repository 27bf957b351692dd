"""`canarybox ps`: the live sessions, and what runs in each."""

import json
import shlex
import sys
import time
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from ..admin.sessions import snapshot
from ..audit.describe import text_of
from ..state import find_home
from .options import Parser
from .output import printable

SHOWN_ID = 12  # as in `audit show`
PIPE_WIDTH = 200  # enough for every column but the command


def build_parser() -> Parser:
    parser = Parser("ps", description="List the live sessions, with their processes and usage.")
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    return parser


def main(arguments: list[str]) -> int:
    options = build_parser().parse_args(arguments)
    sessions = snapshot(find_home())
    if options.json:
        print(json.dumps(sessions, indent=2))
    elif sessions:
        show(sessions)
    else:
        print("No session is live.")
    return 0


def show(sessions: list[dict[str, Any]]) -> None:
    names = ("session", "user", "age", "pid", "cpu", "memory")
    columns = [Column(name, no_wrap=True, max_width=20) for name in names]
    table = Table(*columns, box=None, pad_edge=False)
    # In a pipe, grep must find each process on one line. The commands then stay out of the table,
    # which would pad every row to the longest of them.
    if is_terminal := sys.stdout.isatty():
        table.add_column("command", overflow="fold")
    commands = ["command"]

    def add(*cells: object, style: str = "") -> None:
        texts = [printable(text_of(cell)) for cell in cells]
        if not is_terminal:
            commands.append(texts.pop())
        # As Text, so that an agent's `[red]` is not taken for markup.
        table.add_row(*map(Text, texts), style=style)

    for session in sessions:
        age = str(timedelta(seconds=max(int(time.time() - session["started"]), 0)))
        who = session["session"][:SHOWN_ID], session.get("user_id", "")
        what = [text_of(session[key]) for key in ("agent", "command") if session.get(key)]
        place = f"{': '.join(what) or 'session'} in {text_of(session.get('workspace'))}"
        add(*who, age, *usage(session), place, style="bold")
        for process in session["processes"]:
            words = process["argv"]
            line = f"({process['role']})" if words is None else shlex.join(map(text_of, words))
            add("", "", "", *usage(process), line)
    console = Console(width=None if is_terminal else PIPE_WIDTH)
    with console.capture() as captured:
        console.print(table)
    lines = captured.get().splitlines()
    if not is_terminal:
        lines = [f"{line}  {command}" for line, command in zip(lines, commands, strict=True)]
    text = "".join(f"{line.rstrip()}\n" for line in lines)
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))


def usage(row: dict[str, Any]) -> tuple[str, str, str]:
    return str(row["pid"]), f"{row['cpu_seconds']:.1f} s", decimal(row["rss_bytes"])
