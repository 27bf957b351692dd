"""Inputs that once got past a parser, or broke it."""

import json
from hashlib import sha256
from pathlib import PurePath

import pytest
from audit.logs import lines, segments, small_log, snapshot
from harness import DECOY

from canarybox.supervisor import Supervisor
from canarybox.supervisor.audit import AuditError, AuditLog
from canarybox.supervisor.policy.file import parse_document
from canarybox.supervisor.policy.reading import PolicyError

HOOK = "execution: {hooks: [{id: h, on: tool_end, action: {type: log, fields: {f: %s}}}]}"


@pytest.mark.parametrize(
    "rest", [b'"event":null', b'"other":1', b'"event":"a","n":NaN', rb'"event":"\ud800"']
)
def test_a_writer_never_seals_a_line_that_the_verifier_refuses(tmp_path, rest):
    small_log(tmp_path)
    link = (sha256(lines(tmp_path)[-1]).hexdigest().encode(), len(lines(tmp_path)) + 1, rest)
    with segments(tmp_path)[-1].open("ab") as segment:
        segment.write(b'{"prev":"%b","seq":%d,"time":"2030-01-02T03:04:05.678901Z",%b}\n' % link)
    before = snapshot(tmp_path)
    with pytest.raises(AuditError, match="damaged"):
        AuditLog(tmp_path)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('hide: ["\\UFFFFFFFF"]', "p.yaml: not valid YAML"),
        ('hide: ["\\ud800"]', "p.yaml:1: hide: not JSON"),
        ("no_spawn: !!bool maybe", "p.yaml:1: .* no bool"),
        ("pids: !!int ''", "p.yaml:1: .* no int"),
        ("rules: [{decision: deny, command: git\u00a0push}]", r"p.yaml:1: .* U\+00A0"),
        (HOOK % ".nan", "p.yaml:1: execution: not JSON"),
        (HOOK % "!!set {a}", "p.yaml:1: execution: not JSON"),
        (HOOK % ("[" * 17 + "]" * 17), "p.yaml:1: .* nested more than 16 deep"),
    ],
)
def test_a_policy_that_could_not_be_held_logged_or_matched_is_named(text, message):
    with pytest.raises(PolicyError, match=message):
        parse_document("p.yaml", text.encode())


def within_lists(value, depth):
    return within_lists([value], depth - 1) if depth else value


@pytest.mark.parametrize(
    ("template", "tokens", "expected"),
    [
        ("by {{tool.tokens}}", PurePath("a"), "by a"),
        ("by {{tool.tokens}}", b"\xff", 'by {"$canarybox:bytes": "ff"}'),
        ("{{tool.tokens.password}}", {"password": DECOY}, "[REDACTED]"),
        ("{{tool.tokens.%s}}" % ("9" * 5000), [], None),
        (within_lists("{{tool.tokens}}", 16), within_lists(1, 80), within_lists(1, 96)),
    ],
    ids=["path", "bytes", "secret", "index", "deepest"],
)
def test_a_hook_logs_any_tokens_that_a_call_may_have(own_box, template, tokens, expected):
    policy = own_box.put(own_box.outside / "p.yaml", HOOK % json.dumps(template))
    with Supervisor(policy, workspace=own_box.work, home=own_box.state) as supervisor:
        assert supervisor.session().call("filesystem.list", tokens=tokens).status == "ok"
    (entry,) = own_box.entries("hook")
    assert entry["fields"] == {"f": expected}
