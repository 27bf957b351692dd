"""Every `--help` ends with examples, and they run."""

import pytest
from manual.parsing import parsers
from manual.project import Case

from canarybox.supervisor.cli.examples import EXAMPLES

STORED = "canarybox credential set github <token.txt 2>&1"
CASES = {
    "": Case(("proven (", "tests pass", "Session")),
    "run": Case(("1 passed", "1 file changed", "a dataset", "stand-in: codex"), "echo two >>file"),
    "doctor": Case(("proven (", '"ok": true')),
    "audit": Case(("intact", "make test"), "logged"),
    "audit verify": Case(("intact", "intact"), "logged"),
    "audit ship": Case(
        ("shipped: ", "web-1 canarybox"), "logged; receiving_syslog", after="cat ../received"
    ),
    "audit show": Case(("make test", "no entry matches", "no entry matches"), "logged"),
    "audit replay": Case(("Session", "Observed execs left out"), "logged"),
    "audit report": Case(("wrote week.html",), "logged"),
    "audit export": Case(("session_start", "process.exec"), "logged", after="cat commands.csv"),
    "audit key": Case(("BEGIN PUBLIC KEY",), "logged; rm host.pem", after="cat host.pem"),
    "audit receipt": Case(("tests pass", '"exit_code": 0'), "logged"),
    "audit archive": Case(("The old log is in",), "logged"),
    # The stand-in for sudo gives no rights. tests/audit has the attribute itself.
    "audit protect": Case(("CAP_LINUX_IMMUTABLE",), "logged", script='! . "$example"'),
    "approve": Case(
        ("Approved, once", "tests pass", "Denied", "not on a Friday"),
        before="waiting",
        script="""eval "$(head -n 2 $example)"; answered; waiting; eval "$(tail -n +3 $example)"
            answered""",
        swap=("3fa85f64", "${hash::8}"),
    ),
    "credential": Case(("stored 'github'", "api.github.com:443")),
    "credential set": Case(("stored 'github'", "stored 'search'"), "exec <token.txt"),
    "credential list": Case(('"name": "github"',), STORED),
    "credential remove": Case(("removed 'github'",), STORED),
    "mcp": Case(("stand-in: mcp-server-filesystem .",), extras=True),
    "hook": Case(("reported: agent.Bash $ make",), after="canarybox audit show"),
    "why": Case(("read: refused", "connect: refused")),
    "learn": Case(("tests pass", "tests pass", "{}")),
    "policy": Case(("app.yaml is valid", "api.anthropic.com")),
    "policy check": Case(("app.yaml is valid",)),
    "policy show": Case(('"pypi.org:443"',)),
    "policy schema": Case(('"allow_host"',), after="cat canarybox.schema.json"),
    "ps": Case(("make in /home/me/app",), "waiting"),
    "serve": Case(
        ("http://127.0.0.1:8470", "http://127.0.0.1:9000"),
        before="logged",
        swap=("canarybox serve", "serving canarybox serve"),
    ),
    "completion": Case(
        ("-F _shtab_canarybox canarybox", "complete -c canarybox"),
        before="mkdir -p ~/.config/fish/completions",
        after="complete -p canarybox; cat ~/.config/fish/completions/*",
    ),
}


def test_every_command_has_examples_of_itself():
    assert parsers().keys() == EXAMPLES.keys()
    for name, lines in EXAMPLES.items():
        assert any(name in line for line in lines)


@pytest.mark.parametrize("command", EXAMPLES)
def test_the_examples_in_a_commands_help_run(project, command):
    case = CASES[command.partition(" ")[2]]
    box = project(case.extras)
    examples = box.host(f"{command} --help").split("\nexamples:\n")[1].split("\n\n")[0]
    assert [line.strip() for line in examples.splitlines()] == EXAMPLES[command]
    box.check(case, examples)


@pytest.mark.parametrize("command", ["run -- true", "hook --policy app.yaml <message.json"])
def test_a_launch_loads_neither_examples_nor_completion(project, command):
    imports = project().bash(f"PYTHONPROFILEIMPORTTIME=1 canarybox {command}")
    assert "supervisor.core" in imports
    assert "cli.examples" not in imports
    assert "shtab" not in imports
