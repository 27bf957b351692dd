import json

import pytest
from harness import DECOY

from canarybox.supervisor.action import propose
from canarybox.supervisor.hook.shell import commands_in

POLICY = """
rules:
  - {command: git status, decision: allow}
  - {command: git push, decision: deny, reason: no pushing}
  - {tool: agent.Read, arguments: {file_path: "*.pem"}, decision: deny, reason: no keys}
  - {tool: agent.Edit, arguments: {file_path: secrets}, decision: deny}
  - {command: rm, arguments: {cwd: secrets}, decision: deny}
  - {tool: agent.run_shell_command, decision: deny, reason: no shell}
rate_limits: [{tool: agent.WebFetch, calls: 2, seconds: 600}]
"""


def message(tool="Bash", event="PreToolUse", given=None, **more):
    given = {"command": "make"} if given is None else given
    fields = {"hook_event_name": event, "tool_name": tool, "tool_input": given, "session_id": "s"}
    return json.dumps(fields | more)


@pytest.fixture(params=["inside", "outside"])
def hook(request, own_box):
    """Sends each message to a hook of its own. Gives the statuses, and all that was said."""
    box = own_box
    flags = f"--policy {box.put(box.base / 'policy.yaml', POLICY)}"

    def send(*messages):
        files = " ".join(str(box.put(f"{n}.json", text)) for n, text in enumerate(messages))
        loop = "for file in %s; do %s < $file && echo 0 || echo $?; done"
        if request.param == "inside":
            result = box.sh(loop % (files, "/.canarybox/canarybox hook"), *flags.split())
        else:
            result = box.call("sh", "-c", loop % (files, f"canarybox hook {flags}"))
        return [int(line) for line in result.stdout.splitlines()], result.stderr

    return send


def reported(box):
    return [it for it in box.entries() if it.get("source") == "reported" and "tool" in it]


def test_a_call_passes_in_silence_and_is_replayed_as_reported(hook, own_box):
    after = message(event="PostToolUse", tool_response={"stdout": DECOY})
    assert hook(message(), after) == ([0, 0], "")
    start, end = reported(own_box)
    assert (start["event"], end["event"], end["status"]) == ("tool_start", "tool_end", "ok")
    assert start["action"] == end["action"] == propose("agent.Bash", {"command": "make"}).hash
    story = own_box.cli("audit", "replay", "last").stdout
    assert story.count("agent.Bash $ make") == 2 and "reported: agent.Bash" in story
    assert DECOY not in json.dumps(own_box.entries())
    assert own_box.cli("audit", "verify").returncode == 0


def test_rules_deny_with_their_reason_and_an_allowed_command_opens_no_shell(hook, own_box):
    statuses, said = hook(
        message(given={"command": "make && git -C src push"}),
        message("Read", given={"file_path": "/a/key.pem"}),
        message("run_shell_command", "BeforeTool", {"command": "git status"}),
        message(given={"command": "echo 'git push'"}),
    )
    assert statuses == [2, 2, 2, 0]
    assert said == "".join(f"canarybox: denied: no {it}\n" for it in ("pushing", "keys", "shell"))
    assert [it.get("status") for it in reported(own_box)] == [*["denied"] * 3, None]


def test_any_tools_command_is_screened_unless_it_is_a_patch(hook):
    tools = ("Monitor", "mcp__shell__run", "apply_patch")
    statuses, _ = hook(*(message(tool, given={"command": "@@\n git push"}) for tool in tools))
    assert statuses == [2, 2, 0]


def test_a_calls_paths_follow_the_agent_about_and_a_rules_do_not(hook, own_box):
    top = str(own_box.work)
    statuses, _ = hook(
        message("Edit", given={"file_path": "secrets/key"}, cwd=top),
        message("Edit", given={"file_path": "../secrets/key"}, cwd=f"{top}/src"),
        message("Edit", given={"file_path": f"{top}/secrets/key"}, cwd=f"{top}/src"),
        message("Edit", given={"file_path": "key"}, cwd=f"{top}/secrets"),
        message(given={"command": "rm key"}, cwd=f"{top}/secrets"),
        message(given={"command": "rm key", "dir_path": "secrets"}, cwd=top),
        message("Edit", given={"file_path": "secrets/key"}, cwd=f"{top}/src"),
        message(given={"command": "rm key"}, cwd=top),
    )
    assert statuses == [*[2] * 6, 0, 0]


def test_a_rate_limit_counts_across_hooks(hook):
    statuses, said = hook(*[message("WebFetch")] * 3)
    assert statuses == [0, 0, 2] and "limit of 2 calls" in said


def test_each_agents_word_for_a_failure_is_logged_without_the_output(hook, own_box):
    output = f"Output: {DECOY}\nExit Code: 3\nProcess Group PGID: 9"
    hook(
        message(event="PostToolUseFailure", error=f"Exit code 1\n{DECOY}"),
        message("read_file", "AfterTool", tool_response={"error": {"message": "Not found"}}),
        message("run_shell_command", "AfterTool", tool_response={"llmContent": output}),
    )
    ends = [(it["status"], it.get("reason"), it.get("exit_code")) for it in reported(own_box)]
    assert ends == [
        ("error", "Exit code 1", None),
        ("error", "Not found", None),
        ("error", None, 3),
    ]


def test_a_message_that_cannot_be_read_is_denied(hook, own_box):
    twice = message()[:-1] + ', "tool_name": "Read"}'
    bad = ["", "[]", b"\xff", twice, message(event="Stop"), message(tool=""), " " * (16 << 20)]
    statuses, said = hook(*bad, message(given={"command": "\ud800"}))
    assert statuses == [2] * 8
    assert len(said.splitlines()) == 8 and not reported(own_box)


def test_the_hooks_own_failures_deny(own_box):
    box, hook = own_box, "canarybox hook < message && echo 0 || echo $?"
    box.put("message", message())
    outside = [
        hook.replace("hook", "hook --polcy x"),
        hook.replace("hook", "hook --policy missing.yaml"),
        f"CANARYBOX_HOME=$PWD/message {hook}",
        f"CANARYBOX_SOCKET=$PWD/none CANARYBOX_TOKEN=a {hook}",
    ]
    inside = [f"CANARYBOX_TOKEN=wrong {hook}", f"env -i PATH=$PATH {hook}", *outside[:2]]
    for result in (box.call("sh", "-c", "; ".join(outside)), box.sh("; ".join(inside))):
        assert result.stdout == "2\n" * 4
        assert len(result.stderr.splitlines()) == 4, result.stderr


def test_inside_the_hook_imports_nothing_heavy(box):
    script = f"{box.python} -X importtime {box.program} hook 2>&1"
    imported = {
        line.rpartition("|")[2].strip() for line in box.ok(script, input=message()).split("\n")
    }
    assert "canarybox.supervisor.hook.inside" in imported
    assert imported.isdisjoint({"argparse", "json", "socket", "typing", "yaml", "cryptography"})


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("A=1 git  'push' 2>&1 >log | tee \"a b\"", [["git", "push"], ["tee", "a b"]]),
        ("if a; then b\nfi # ; c", [["a"], ["b"], ["fi"]]),
        ("echo ';' git push \\\n now", [["echo", ";", "git", "push", "now"]]),
        ("cat <<'END' >a\ngit push\nEND\nls", [["cat"], ["ls"]]),
        ("(cd a && `b`)", [["cd", "a"], ["b"]]),
        ("a; echo 'unfinished", [["a"], ["echo", "unfinished"]]),
        (
            'a -m "$(cat <<\'END\'\nFix "don\'t" :)\nEND\n)" -q && git push',
            [["cat"], ["a", "-m", "$()", "-q"], ["git", "push"]],
        ),
        ('A="$(b (c)) and $(d)" e', [["b"], ["c"], ["d"], ["e"]]),
        (r"a $'it\'s'; b", [["a", r"it\'s"], ["b"]]),
        ("a x\xa0y\r\nb", [["a", "x\xa0y"], ["b"]]),
        ("A+=1 a; time -p b; command c", [["a"], ["b"], ["c"]]),
        ("env A=1 a", [["env", "A=1", "a"], ["a"]]),
        (r"""a\'b"c\"\$\d"'e\'$'f'""", [["a'bc\"$\\de\\f"]]),
    ],
)
def test_only_what_the_shell_would_run_counts_as_a_command(script, expected):
    assert list(commands_in("agent.Bash", {"command": script})) == expected
