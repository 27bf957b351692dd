import hashlib
import json
import sys

import pytest
import rfc8785
from harness import assert_refused
from installation import copy_source, install

GUARANTEES = ["read", "write", "spawn", "network", "syscalls", "processes", "privileges"]


def main_job(box):
    box.put("test_sum.py", "def test_sum():\n    assert 1 + 1 == 2\n")
    box.repository()
    box.put("file", "two\n")
    box.put(".env")
    result = box.cli("run", "--", "sh", "-c", "python -m pytest -q && git commit -am fix")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 passed" in result.stdout
    assert result.stderr == f"canarybox: proven: {', '.join(GUARANTEES)}; hidden: .env\n"
    assert (
        box.host("git log -1 --format='%s by %an <%ae>'") == "fix by Test User <user@example.org>\n"
    )
    assert box.cli("audit", "verify").returncode == 0
    assert "git commit -am fix" in box.cli("audit", "show").stdout
    assert "ModuleNotFoundError" in box.call(box.python, "-c", "import supervisor").stderr


def test_a_wheel_runs_the_tests_commits_and_verifies(box):
    main_job(box)


def test_an_install_from_a_git_url_does_the_same(own_box):
    source = copy_source(own_box.outside / "source")
    own_box.repository(source)
    venv = install(own_box.outside / "venv", "--no-compile", f"git+file://{source}", "pytest")
    own_box.program, own_box.python = venv / "bin/canarybox", venv / "bin/python"
    own_box.env["PATH"] = f"{venv}/bin:/usr/bin:/bin"
    main_job(own_box)


def test_the_log_tells_the_run_in_order_and_anyone_can_recompute_the_action(box):
    assert box.cli("run", "--", "sh", "-c", "exit 3", "é").returncode == 3
    entries = [entry for entry in box.entries() if "session" in entry]
    events = [entry["event"] for entry in entries]
    assert events == ["session_start", "probes", "tool_start", "tool_end", "session_end"]
    assert len({entry["session"] for entry in entries}) == 1
    _, probes, start, end, _ = entries
    assert probes["guarantees"] == dict.fromkeys(GUARANTEES, "proven")
    assert start["arguments"] == {"argv": ["sh", "-c", "exit 3", "é"], "cwd": str(box.work)}
    canonical = rfc8785.dumps({"tool": "process.exec", "arguments": start["arguments"]})
    assert start["action"] == end["action"] == hashlib.sha256(canonical).hexdigest()
    assert (end["status"], end["exit_code"]) == ("error", 3)
    assert end["duration_ms"] > 0
    assert box.state.stat().st_mode & 0o777 == 0o700
    assert not list((box.state / "canaries").iterdir())


def test_the_action_is_on_disk_while_the_command_runs(box):
    box.running("echo ready; sleep 60")
    assert box.entries("tool_start")[0]["arguments"]["argv"][-1] == "echo ready; sleep 60"


def test_an_action_that_changes_after_its_proposal_is_denied_inside(box):
    tampering = """
from canarybox.sandbox.channel import Channel
from canarybox.supervisor.cli import main
send = Channel.send
def alter(self, kind, *rest, **options):
    if kind == "become":
        rest = (rest[0].replace(b"honest", b"forged"), *rest[1:])
    send(self, kind, *rest, **options)
Channel.send = alter
main()
"""
    result = box.call(box.python, "-Ic", tampering, "run", "--quiet", "--", "touch", "honest")
    assert_refused(result, "changed after it was proposed")
    assert not list(box.work.iterdir())
    assert box.entries("tool_end")[0]["status"] == "denied"


def test_runs_at_the_same_time_share_one_chain(box):
    processes = [box.start(*box.wrapped(f"echo {n}")) for n in range(8)]
    assert [process.communicate() for process in processes] == [(f"{n}\n", "") for n in range(8)]
    assert len(box.entries("session_end")) == 8
    assert box.cli("audit", "verify").returncode == 0


def test_nothing_runs_on_a_damaged_log(box):
    box.ok("true")
    (segment,) = box.state.glob("audit/*.jsonl")
    segment.write_bytes(b"".join(segment.read_bytes().splitlines(keepends=True)[:2]))
    assert_refused(box.sh("touch ran"), "audit archive")
    assert not (box.work / "ran").exists()


def test_arguments_that_are_not_utf8_arrive_and_are_logged_whole(box):
    assert box.cli("run", "--", "printf", "%s", b"a\xff").stdout == "a\udcff"
    assert box.entries("tool_start")[0]["arguments"]["argv"][2] == {"$canarybox:bytes": "61ff"}


def test_environment_values_never_reach_the_log(box):
    box.ok("test $KEY = hunter2-hunter2", "--env", "KEY=hunter2-hunter2", "--env", "PIN=91735x")
    text = json.dumps(box.entries())
    assert "hunter2" not in text
    assert "91735x" not in text
    assert box.entries("session_start")[0]["env"] == ["KEY", "PIN"]


@pytest.mark.parametrize(
    ("command", "status", "phrase"),
    [
        ("no-such-program", 127, "command not found"),
        ("\udcff\udcfe", 127, "command not found"),
        ("./data", 126, "Permission denied"),
        ("./orphan", 127, "interpreter"),
        ("../outside/tool", 127, "To allow it: --read /"),
        ("./bare", 7, ""),
    ],
)
def test_a_command_that_cannot_start_exits_as_in_a_shell(box, command, status, phrase):
    box.put("data")
    box.put("orphan", "#!/no/such/shell\n", 0o755)
    box.put("bare", "exit 7\n", 0o755)
    box.put(box.outside / "tool", "#!/bin/sh\n", 0o755)
    result = box.cli("run", "--quiet", "--", command)
    assert result.returncode == status
    assert phrase in result.stderr


def test_standard_streams_are_the_commands_alone(box):
    result = box.sh("cat; echo err >&2", input="in\n")
    assert (result.stdout, result.stderr) == ("in\n", "err\n")
    box.host(f"{box.program} run -- sh -c 'echo out > /dev/stdout' > ../outside/log")
    assert (box.outside / "log").read_text() == "out\n"


def test_a_closed_standard_stream_never_becomes_one_of_our_files(box):
    box.host(f"{box.program} run -- sh -c 'echo junk; echo junk >&2; touch ran' <&- >&- 2>&-")
    assert (box.work / "ran").exists()
    assert box.cli("audit", "verify").returncode == 0


def test_a_receipt_anchors_the_log_and_replaces_what_the_command_left_there(box):
    victim = box.put(box.outside / "victim", "untouched")
    box.ok("true")
    box.host("cp -a ../state ../before")
    assert (
        box.sh(f"ln -s {victim} receipt.json; exit 4", "--receipt", "receipt.json").returncode == 4
    )
    assert victim.read_text() == "untouched"
    assert [path.name for path in box.work.iterdir()] == ["receipt.json"]
    assert box.cli("audit", "verify", "--anchor", "receipt.json").returncode == 0
    box.host("rm -r ../state; mv ../before ../state")
    assert box.cli("audit", "verify").returncode == 0
    assert box.cli("audit", "verify", "--anchor", "receipt.json").returncode == 1


def test_a_receipt_with_nowhere_to_go_stops_the_run(box):
    assert_refused(box.sh("echo ran", "--receipt", "missing/r.json"), "missing/r.json")


def test_a_launch_from_flags_imports_nothing_heavy(own_box):
    result = own_box.cli("run", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    if "pyseccomp" in result.stderr:  # the first launch compiles the filter
        result = own_box.cli("run", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "canarybox.supervisor.wrap.course" in imported
    libraries = {"yaml", "msgspec", "pyseccomp", "psutil", "rich"}
    assert not imported & {*libraries, "asyncio", "subprocess", "dataclasses"}
    # From 3.15, `contextlib` imports it.
    assert "inspect" not in imported or sys.version_info >= (3, 15)
