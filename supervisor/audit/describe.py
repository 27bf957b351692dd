"""One line about an entry, for a person. Callers still have to make it safe for their medium.

Anyone may log any fields under any event, so nothing here counts on a field's presence or type.
"""

import json
import shlex
from collections.abc import Callable
from datetime import datetime
from typing import Any

from ..canonical import BYTES, INTEGER
from .entry import SHORTENED

Fields = dict[str, Any]
_COMMON = {"prev", "seq", "time", "event", "session", "redacted", "shortened"}


def text_of(value: object) -> str:
    match value:
        case str():
            return value
        case dict() if len(value) == 1:
            match next(iter(value.items())):
                case (tag, str(spelled)) if tag == BYTES and _is_hex(spelled):
                    return bytes.fromhex(spelled).decode(errors="backslashreplace")
                case (tag, str(digits)) if tag == INTEGER:
                    return digits
                case (tag, {"prefix": prefix, "length": length}) if tag == SHORTENED:
                    return f"{text_of(prefix)}… ({length} bytes)"
    return json.dumps(value, ensure_ascii=False)


def _is_hex(text: str) -> bool:
    return len(text) % 2 == 0 and not text.strip("0123456789abcdef")


def _pairs(fields: Fields, *left_out: str) -> str:
    return " ".join(
        f"{name}={text_of(value)}"
        for name, value in fields.items()
        if name not in left_out and value not in (None, [], {})
    )


def _call(fields: Fields) -> str:
    match fields:
        case {"tool": "process.exec", "arguments": {"argv": list(argv)}}:
            others = {name: value for name, value in fields["arguments"].items() if name != "argv"}
            command = shlex.join(map(text_of, argv))
            return f"$ {command}" + (f"  ({_pairs(others)})" if others else "")
        case {"source": "reported", "tool": tool, "arguments": {"command": str(script)}}:
            return f"{text_of(tool)} $ {script}"
    return f"{text_of(fields.get('tool', ''))} {text_of(fields.get('arguments', ''))}".strip()


def _tool_end(fields: Fields) -> str:
    parts = [text_of(fields.get("status", "ended"))]
    if "exit_code" in fields:
        parts.append(f"exit {text_of(fields['exit_code'])}")
    if "duration_ms" in fields:
        parts.append(f"{text_of(fields['duration_ms'])} ms")
    if fields.get("reason"):
        parts.append(text_of(fields["reason"]))
    return f"{', '.join(parts)}: {_call(fields)}"


def waivers_of(fields: Fields) -> list[str]:
    """Those that a `probes` entry shows in use."""
    waived = fields.get("waived")
    return list(map(text_of, waived)) if isinstance(waived, list) else []


def _probes(fields: Fields) -> str:
    guarantees = fields.get("guarantees")
    if not isinstance(guarantees, dict):
        return _pairs(fields)
    by_result: dict[str, list[str]] = {}
    for name, result in guarantees.items():
        by_result.setdefault(text_of(result), []).append(name)
    results = [f"{result}: {', '.join(names)}" for result, names in sorted(by_result.items())]
    if waivers := waivers_of(fields):
        results.append(f"waivers in use: {', '.join(waivers)}")
    failures = fields.get("failures")
    return "; ".join([*results, text_of(failures)] if failures else results)


_DESCRIBERS: dict[str, Callable[[Fields], str]] = {
    "tool_start": _call,
    "tool_end": _tool_end,
    "probes": _probes,
    "session_start": lambda fields: _pairs(fields, "read", "write", "env", "policy", "version"),
    "seal": lambda fields: "with a receipt" if "receipt" in fields else "",
    "log_start": lambda fields: _pairs(fields, "receipt_key"),
    "recovery": lambda fields: _pairs(fields, "torn"),
}


def describe(fields: Fields) -> str:
    own = {name: value for name, value in fields.items() if name not in _COMMON}
    summary = _DESCRIBERS.get(str(fields.get("event")), _pairs)(own)
    # What an agent says of itself must never pass for what the kernel saw.
    if fields.get("source") in ("reported", "observed") and fields.get("tool"):
        summary = f"{fields['source']}: {summary}"
    notes = [note for note in ("redacted", "shortened") if fields.get(note)]
    return f"{summary} [{', '.join(notes)}]" if notes else summary


def local_time(fields: Fields) -> datetime:
    return datetime.fromisoformat(fields["time"]).astimezone()
