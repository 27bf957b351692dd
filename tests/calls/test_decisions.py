import asyncio
import errno
import fcntl
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from harness import is_held, sh, wait_for

from canarybox.sandbox.channel import Channel
from canarybox.supervisor.action import propose
from canarybox.supervisor.audit import AuditError
from canarybox.supervisor.evaluator import Evaluator, Judgement
from canarybox.supervisor.pipeline import approvals
from canarybox.supervisor.pipeline.limits import Limits
from canarybox.supervisor.pipeline.stages import Pipeline
from canarybox.supervisor.tools import toolbox

WRITE = ("filesystem.write", {"path": "honest", "content": "x"})
ASK = {"rules": [{"tool": "filesystem.write", "decision": "ask", "reason": "writes need a look"}]}
EVERY_STAGE = {
    "rules": [{"decision": "evaluate"}],
    "rate_limits": [{"tool": "*", "calls": 100, "seconds": 1}],
    "evaluator": {"model": "mock", "url": "http://127.0.0.1:9/v1"},
}


def test_the_first_matching_rule_decides_and_its_reason_goes_back(supervise, own_box):
    rules = [
        {"tool": "filesystem", "arguments": {"path": "docs/*"}, "decision": "allow"},
        {"tool": "filesystem.write", "decision": "deny", "reason": "only docs may change"},
    ]
    session = supervise({"rules": rules}).session()
    assert session.call("filesystem.write", {"path": "docs/a", "content": ""}).status == "ok"
    result = session.call("filesystem.write", {"path": "docs/../b", "content": ""})
    assert (result.status, result.output) == ("denied", {"reason": "only docs may change"})
    assert not (own_box.work / "b").exists()
    end = own_box.entries("tool_end")[-1]
    assert (end["status"], end["rule"], end["action"]) == ("denied", 2, result.action)
    assert len(own_box.entries("tool_start")) == 1


def test_a_rate_limit_gives_a_retry_time_that_holds(supervise, monkeypatch):
    session = supervise(
        {"rate_limits": [{"tool": "filesystem", "calls": 2, "seconds": 600}]}
    ).session()
    results = [session.call("filesystem.list") for _ in range(3)]
    assert [result.status for result in results] == ["ok", "ok", "denied"]
    wait = results[2].output["retry_after"]
    assert 500 < wait <= 600
    assert sh(session, "true").status == "ok"
    now = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + wait)
    assert session.call("filesystem.list").status == "ok"


@pytest.mark.parametrize("call", [WRITE, ("process.exec", {"argv": ["touch", "honest"]})])
@pytest.mark.parametrize(
    "stage", [None, "proposal", "rate limit", "evaluator", "approval", "log", "delivery"]
)
def test_an_action_that_is_altered_after_any_stage_is_denied(
    supervise, own_box, monkeypatch, stage, call
):
    calls = []

    def alter_after(owner, name, label):
        real = getattr(owner, name)

        def wrapped(*arguments, **options):
            value = real(*arguments, **options)
            if label == "proposal":
                calls.append(value)
            if label == stage:
                calls[0].canonical = calls[0].canonical.replace(b"honest", b"forged")
            return value

        monkeypatch.setattr(owner, name, wrapped)

    def send(self, kind, *rest, real=Channel.send, **options):
        if stage == "delivery" and kind in ("file", "become"):
            rest = (rest[0].replace(b"honest", b"forged"), *rest[1:])
        real(self, kind, *rest, **options)

    monkeypatch.setattr(Channel, "send", send)
    monkeypatch.setattr(Evaluator, "judge", lambda _, it, **__: Judgement("ask", "", it.hash, {}))
    alter_after(toolbox, "Call", "proposal")
    alter_after(Limits, "take", "rate limit")
    alter_after(Pipeline, "evaluate", "evaluator")
    alter_after(Pipeline, "ask", "approval")
    alter_after(Pipeline, "begin", "log")
    result = supervise(EVERY_STAGE, approver=lambda request: True).session().call(*call)

    assert [path.name for path in own_box.work.iterdir()] == ([] if stage else ["honest"])
    assert (
        result.status == own_box.entries("tool_end")[-1]["status"] == ("denied" if stage else "ok")
    )
    assert not stage or "changed after it was proposed" in result.output["reason"]


def test_a_verdict_or_an_approval_for_another_action_counts_for_nothing(supervise, monkeypatch):
    other = propose("filesystem.list", {}).hash
    monkeypatch.setattr(Evaluator, "judge", lambda *_, **__: Judgement("allow", "", other, {}))
    monkeypatch.setattr(approvals, "ask", lambda *_: approvals.Answer(True, other, "someone"))
    for policy in (EVERY_STAGE, ASK):
        result = supervise(policy).session().call(*WRITE)
        assert result.status == "denied"
        assert f"is for action {other}" in result.output["reason"]


def test_the_callers_later_changes_to_its_arguments_do_not_reach_the_tool(supervise, own_box):
    arguments = dict(WRITE[1])

    def approve(request):
        arguments["path"] = request.arguments["path"] = "forged"
        return True

    assert supervise(ASK, approver=approve).session().call(WRITE[0], arguments).status == "ok"
    assert [path.name for path in own_box.work.iterdir()] == ["honest"]


@pytest.mark.parametrize(
    "approver",
    [lambda _: False, lambda _: "no", lambda _: 1 / 0, lambda _: threading.Event().wait(1)],
)
def test_anything_but_a_prompt_true_from_the_callback_denies(supervise, own_box, approver):
    session = supervise(ASK | {"approval": {"timeout": 0.2}}, approver=approver).session()
    assert session.call(*WRITE).status == "denied"
    assert own_box.entries("approval")[0]["approved"] is False


def test_approve_shows_the_exact_action_and_approves_it_once(supervise, own_box):
    session = supervise(ASK).session("u1")
    call = ("filesystem.write", {"path": "a\x1b[2J\u202e", "content": "x"})

    def waiting():
        return json.loads(own_box.cli("approve", "--json").stdout)

    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(session.call, *call)
        (request,) = wait_for(waiting)
        second = threads.submit(session.call, *call)
        wait_for(lambda: len(waiting()) == 2)
        assert (request["arguments"], request["user_id"]) == (call[1], "u1")
        shown = own_box.cli("approve").stdout
        assert '"path": "a\\u001b[2J\\u202e"' in shown
        assert "writes need a look" in shown
        assert own_box.cli("approve", request["action"]).returncode == 0
        assert first.result().status == "ok"
        assert own_box.cli("approve", request["id"]).returncode == 1
        (left,) = waiting()
        own_box.cli("approve", left["id"], "--deny", "--reason", "once is enough")
        assert second.result().output == {"reason": "once is enough"}
    assert [(it["approved"], it["action"]) for it in own_box.entries("approval")] == [
        (True, request["action"]),
        (False, request["action"]),
    ]
    assert waiting() == []


def test_an_unanswered_request_is_denied(supervise):
    result = supervise(ASK | {"approval": {"timeout": 0.1}}).session().call(*WRITE)
    assert (result.status, result.output["reason"]) == ("denied", "nobody approved it within 0.1 s")


def test_an_unreachable_evaluator_denies_and_is_logged(supervise, own_box):
    import socket

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        evaluator = {"model": "mock", "url": f"http://127.0.0.1:{unused.getsockname()[1]}/v1"}
        result = supervise(EVERY_STAGE | {"evaluator": evaluator}).session().call(*WRITE)
    (entry,) = own_box.entries("evaluation")
    assert (result.status, entry["decision"], entry["action"]) == ("denied", "deny", result.action)


FAILED, FILES = {"type": "tool_failed"}, {"type": "tool_name", "match": "filesystem"}
CONDITIONS = {
    "always": ({"type": "always"}, ["list", "read", "exec"]),
    "glob": ({"type": "tool_name", "match": "*.e?ec"}, ["exec"]),
    "module": (FILES, ["list", "read"]),
    "failed": (FAILED, ["read", "exec"]),
    "all": ({"type": "all_of", "conditions": [FAILED, FILES]}, ["read"]),
    "any": ({"type": "any_of", "conditions": [FAILED, FILES]}, ["list", "read", "exec"]),
    "not": ({"type": "not", "condition": FAILED}, ["list"]),
}


def hook(name, fields, **more):
    return {"id": name, "on": "tool_end", "action": {"type": "log", "fields": fields}, **more}


def test_each_condition_selects_its_calls(supervise, own_box):
    hooks = [
        hook(name, {"t": "{{tool.name}}"}, condition=it) for name, (it, _) in CONDITIONS.items()
    ]
    session = supervise({"execution": {"hooks": hooks}}).session()
    session.call("filesystem.list")
    session.call("filesystem.read", {"path": "missing"})
    sh(session, "exit 1")
    fired = {name: [] for name in CONDITIONS}
    for entry in own_box.entries("hook"):
        fired[entry["hook"]].append(entry["fields"]["t"].partition(".")[2])
    assert fired == {name: tools for name, (_, tools) in CONDITIONS.items()}
    assert len(own_box.entries("tool_end")) == 3


def test_fields_keep_their_types_and_are_never_evaluated(supervise, own_box):
    fields = {
        "list": "{{ tool.params.argv }}",
        "number": "{{tool.tokens.output}}",
        "text": "{{session.user_id}} ran {{tool.params.argv.1}}",
        "absent": "{{tool.params.__class__}}",
        "nested": [{"literal": 5}],
    }
    session = supervise({"execution": {"hooks": [hook("h", fields)]}}).session("u1")
    session.call("process.exec", {"argv": ["true", "{{session.id}}"]}, tokens={"output": 9})
    assert own_box.entries("hook")[0]["fields"] == {
        "list": ["true", "{{session.id}}"],
        "number": 9,
        "text": "u1 ran {{session.id}}",
        "absent": None,
        "nested": [{"literal": 5}],
    }


def test_an_approver_may_be_a_coroutine(supervise):
    async def approve(_):
        return True

    assert supervise(ASK, approver=approve).session().call(*WRITE).status == "ok"


@pytest.mark.parametrize("outcome", ["synced", "lost"])
def test_a_loaded_program_runs_no_instruction_until_its_entry_is_on_disk(
    session, own_box, monkeypatch, outcome
):
    assert sh(session, "true").status == "ok"
    real, seen = os.fdatasync, []

    def slow_sync(descriptor):
        if threading.current_thread() is threading.main_thread() and not seen:
            wait_for(lambda: is_held("touch", own_box.work))
            time.sleep(0.2)
            seen.append((own_box.work / "ran").exists())
            if outcome == "lost":
                raise OSError(errno.EIO, "Input/output error")
        real(descriptor)

    monkeypatch.setattr(os, "fdatasync", slow_sync)
    with pytest.raises(AuditError) if outcome == "lost" else nullcontext():
        session.call("process.exec", {"argv": ["touch", "ran"]})
    assert sh(session, "true").status == "ok"
    assert (seen, (own_box.work / "ran").exists()) == ([False], outcome == "synced")


def test_a_call_that_is_cancelled_while_the_log_is_busy_never_runs(session, own_box):
    async def cancel_once_loaded(lock):
        task = asyncio.create_task(session.acall("process.exec", {"argv": ["touch", "ran"]}))
        await asyncio.to_thread(wait_for, lambda: is_held("touch", own_box.work))
        task.cancel()
        await asyncio.wait([task])
        lock.close()

    assert sh(session, "touch /tmp/kept").status == "ok"
    is_kept = sh(session, "test -e /tmp/kept").status
    with open(own_box.state / "audit.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        asyncio.run(cancel_once_loaded(lock))
    wait_for(lambda: own_box.entries("tool_end")[-1].get("reason") == "cancelled before it started")
    assert sh(session, "test ! -e ran").status == "ok"
    assert sh(session, "test -e /tmp/kept").status == is_kept
