import json
from contextlib import suppress

import msgspec
import pytest
from fuzz.inputs import as_json, costly, damaged, objects, texts, values
from hypothesis import event, given
from hypothesis import strategies as st

from canarybox.supervisor import rpc
from canarybox.supervisor.action import propose, verified
from canarybox.supervisor.canonical import ActionError

# Passes each line of its input to the socket, and prints the reply.
RELAY = """
import json, os, socket, sys
client = socket.socket(socket.AF_UNIX); client.connect(os.environ["CANARYBOX_SOCKET"])
replies, token = client.makefile("rb"), {"token": os.environ["CANARYBOX_TOKEN"]}
ready = {"jsonrpc": "2.0", "id": 0, "method": "agent.ready", "params": token}
client.sendall(json.dumps(ready).encode() + b"\\n"); replies.readline()
for line in sys.stdin.buffer:
    client.sendall(line); os.write(1, replies.readline() or b"null\\n")
"""
POLICY = """
agents: [{id: a, modules: [filesystem, process, mine, credential]}]
tools: {mine: {command: [echo, "{{word}}", "-{{more.0}}"]}}
rules: [{command: git push, decision: deny}, {arguments: {path: "secret/*"}, decision: deny}]
"""
ARGUMENTS = {
    "filesystem.read": objects({"path": texts}, offset=st.integers()),
    "filesystem.write": objects({"path": texts, "content": texts}, encoding=st.just("base64")),
    "filesystem.list": objects(path=texts),
    "process.exec": objects(
        {"argv": st.lists(texts, max_size=2).map(lambda rest: ["true", *rest])},
        cwd=texts,
        stdin=texts,
        timeout=st.floats(allow_nan=False, allow_infinity=False),
    ),
    "credential.read": objects({"credential": objects({"ref": texts}, scope=texts)}),
    "mine": objects({"word": texts, "more": st.lists(texts)}),
}
HOOKS = objects(
    {
        "hook_event_name": st.sampled_from(["PreToolUse", "PostToolUse", "PostToolUseFailure"]),
        "tool_name": st.just("Bash") | texts,
        "tool_input": objects(command=st.text("git push;|&$()`'\"\\<>\n#=")),
    },
    tool_response=objects(exit_code=st.integers(), error=objects(message=texts)),
    **dict.fromkeys(("error", "tool_use_id", "session_id", "cwd"), texts),
)


@st.composite
def requests(draw):
    if draw(st.integers(0, 3)) == 3:
        method, params = "hook.report", {"hex": st.just(draw(as_json(HOOKS)).hex())}
    else:
        tool = draw(st.sampled_from(sorted(ARGUMENTS)))
        arguments, action = draw(ARGUMENTS[tool]), ""
        with suppress(ActionError):
            action = propose(tool, arguments).hash
        params = {"tool": tool, "arguments": arguments, "action": action}
        method, params = "tool.call", {name: st.just(it) for name, it in params.items()}
    params = draw(objects(params, tokens=values))
    return {"jsonrpc": "2.0", "id": draw(st.integers() | texts), "method": method, "params": params}


@given(damaged(as_json(values)))
def test_a_line_is_refused_or_read_as_another_parser_reads_it(line):
    try:
        ours = rpc.decode(line)
    except rpc.RpcError as error:
        assert error.code == rpc.PARSE_ERROR
        return
    try:
        assert ours == msgspec.json.decode(line)
    except msgspec.DecodeError:
        # We keep half a surrogate pair, which stands for a byte that is not UTF-8.
        assert b"\\ud" in line.lower()


@given(st.dictionaries(texts, values))
def test_the_executor_gets_the_very_arguments_that_were_hashed(arguments):
    with suppress(ActionError):
        _, canonical, hashed = propose("tool", arguments)
        assert propose(*verified(canonical, hashed)).hash == hashed


@pytest.fixture
def agent(own_box):
    own_box.put(policy := own_box.outside / "policy.yaml", POLICY)
    argv = (own_box.program, "run", "--quiet", "--policy", policy, own_box.python, "-c", RELAY)
    process = own_box.start(*argv, stdin=-1, text=False, errors=None)

    def ask(line):
        process.stdin.write(line + b"\n")
        process.stdin.flush()
        return json.loads(process.stdout.readline())

    yield ask
    assert process.communicate(timeout=60) == (b"", b"")
    assert own_box.cli("audit", "verify").returncode == 0


@costly
@given(as_json(requests()) | damaged(as_json(requests())))
def test_each_request_gets_one_answer_and_none_is_an_internal_error(agent, line):
    line = line.replace(b"\n", b" ")
    answer = agent(line)
    event(answer["result"]["status"] if "result" in answer else answer["error"]["code"])
    assert answer.keys() in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})
    assert answer.get("error", {}).get("code") != rpc.INTERNAL_ERROR, answer
    assert answer["id"] is None or answer["id"] == json.loads(line)["id"]
    assert "executor failed" not in str(answer)


def count_values(value):
    items = list(value.values()) if isinstance(value, dict) else value
    return len(items) + sum(map(count_values, items)) if isinstance(items, list) else 0


@given(values, st.integers(1, 9))
def test_values_are_counted_without_parsing_as_they_would_be_after_it(monkeypatch, value, block):
    line, count = json.dumps(value).encode(), count_values(value)
    assert not rpc.holds_more_values(line, count)
    # An empty list or object that is cut in two between blocks counts once too often.
    with monkeypatch.context() as patch:
        patch.setattr(rpc, "BLOCK", block)
        assert not rpc.holds_more_values(line, count + line.count(b"[]") + line.count(b"{}"))
        assert not count or rpc.holds_more_values(line, count - 1)
