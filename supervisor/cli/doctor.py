"""`canarybox doctor`: a real launch with no command, and what each probe found."""

import json
import os
import tempfile
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...probes.proof import GUARANTEES, PARTS, Proof, Result, fix_for
from ...sandbox.errors import CanaryboxError, LayerError
from ...sandbox.resolve import resolve
from ..admin.rehearsal import rehearse
from ..policy import Loaded
from ..sandboxes.launcher import Blueprint, Launching
from ..sandboxes.request import current_folder, located, request_for
from ..state import open_home
from .options import Parser, load_policy
from .output import printable, say

ABSENT = {None: "unknown", 0: "none"}
COLOURS = {"proven": "green", "waived": "yellow", "failed": "red"}


def build_parser() -> Parser:
    parser = Parser(
        "doctor",
        description="Start a sandbox, probe each guarantee, and name the fix for each failure.\n"
        "With a policy or its flags, probe the sandbox that `run` would make in this folder.",
        epilog="The exit status is 0 if the policy is valid and every guarantee is proven or\n"
        "waived, and 1 if not.",
    )
    parser.add_policy_flags()
    parser.add_argument("--json", action="store_true", help="print every probe, as JSON")
    return parser


def main(arguments: list[str]) -> int:
    options = build_parser().parse_args(arguments)
    report = examine(load_policy(options))
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        show(report)
    return 0 if report["ok"] else 1


def examine(loaded: Loaded) -> dict[str, Any]:
    abi, fix, missing = None, "", ""
    try:
        home = open_home()
        with tempfile.TemporaryDirectory() as empty:
            workspace = (
                current_folder() if loaded.policy.keys() - {"waive"} else os.path.realpath(empty)
            )
            with located(loaded):
                spec = resolve(request_for(loaded, workspace, home))
            abi, missing = spec.abi, spec.missing
            with Launching(Blueprint(spec, home)) as launching:
                proof = launching.prove()
            # A run would also refuse what no probe meets, such as a malformed proxy.
            for notice in rehearse(loaded, workspace, home, spec):
                say(notice)
    except (CanaryboxError, OSError) as error:
        failure = error if isinstance(error, LayerError) else LayerError("set-up", str(error))
        fix = failure.fix or failure.cause
        results = [
            Result(name, failure.layer, "start-up", "failed", failure.cause) for name in GUARANTEES
        ]
        proof = Proof(results)

    guarantees = {}
    for name, status in proof.guarantees.items():
        probes = [result for result in proof.results if result.guarantee == name]
        failed = [result for result in probes if result.status == "failed"]
        layer = next((result.layer for result in failed if not result.part), "")
        advice = missing if failed and not layer else fix or fix_for(layer or "seccomp")
        guarantees[name] = {
            "status": status,
            "layers": list(dict.fromkeys(result.layer for result in probes)),
            "probes": [result._asdict() for result in probes],
            "fix": advice if status == "failed" else None,
        }
    return {
        "ok": proof.ok,
        "kernel": os.uname().release,
        "landlock_abi": abi,
        "missing": missing or None,
        "waive": proof.wanted(),
        "guarantees": guarantees,
    }


def show(report: dict[str, Any]) -> None:
    table = Table("guarantee", "layer", "result", box=None, pad_edge=False)
    problems: dict[str, dict[str, None]] = {}
    for name, guarantee in report["guarantees"].items():
        probes = guarantee["probes"]
        passed = sum(probe["status"] == "proven" for probe in probes)
        verdict = Text(guarantee["status"], COLOURS[guarantee["status"]])
        table.add_row(
            name, ", ".join(guarantee["layers"]), verdict + f" ({passed} of {len(probes)} probes)"
        )
        for probe in probes:
            if probe["status"] == "failed":
                line = f"{probe['layer']}: {probe['probe']}: {probe['detail']}"
                problems.setdefault(guarantee["fix"], {})[line] = None
    abi = ABSENT.get(report["landlock_abi"], report["landlock_abi"])
    print(f"Linux {report['kernel']}, Landlock ABI {abi}\n", flush=True)
    Console().print(table)
    for fix, lines in problems.items():
        print("", *map(printable, lines), sep="\n")
        # A failure of the set-up names its fix itself.
        if not any(line.endswith(fix) for line in lines):
            print(f"  Fix: {printable(fix)}")
    if report["missing"] and not problems:
        print(f"\n{report['missing']}")
    if report["waive"]:
        print("\nTo run here all the same:")
    for part in report["waive"]:
        print(f"  --waive {part:<19}{PARTS[part]}")
