import json
from contextlib import suppress

import pytest
from fuzz.inputs import as_json, damaged, objects, texts, values
from hypothesis import event, given
from hypothesis import strategies as st

from canarybox.sandbox import kernel
from canarybox.supervisor.audit import AuditLog
from canarybox.supervisor.mcp import streams
from canarybox.supervisor.mcp.proxy import Proxy
from canarybox.supervisor.pipeline.call import Caller
from canarybox.supervisor.pipeline.stages import Pipeline, nothing
from canarybox.supervisor.threads import Flag

POLICY = {"rules": [{"tool": "mcp.erase", "decision": "deny"}]}
IDS = st.integers(0, 2)
METHODS = ("tools/call", "tools/call", "Tools/Call", "tasks/result", "notifications/cancelled")
TASK = {"taskId": st.just("t"), "status": st.sampled_from(["working", "completed", "failed"])}
REQUESTS = objects(
    {
        "id": IDS,
        "method": st.sampled_from(METHODS),
        "params": objects(
            {"name": st.sampled_from(["echo", "erase"])},
            arguments=st.dictionaries(texts, values, max_size=2),
            requestId=IDS,
            taskId=st.just("t"),
        ),
    }
)
REPLIES = objects(
    {"id": IDS},
    result=objects(task=objects(TASK), isError=st.booleans(), **TASK),
    error=objects(code=st.integers()),
    method=st.just("notifications/tasks/status"),
    params=objects(TASK),
)
PIECES = (b'"method":"tools/call",', b'"Name":"erase",', b'"name":"erase",', b'"METHOD":"ping",')


def lines_of(messages):
    texts = as_json(messages | messages | st.lists(messages, max_size=2))
    return (texts | damaged(texts, PIECES)).map(lambda line: line.replace(b"\n", b"") + b"\n")


class MemoryLog(AuditLog):
    def _submit(self, bodies, durable=True):
        self.entries += map(json.loads, bodies)


class Overheard(Proxy):
    def __init__(self, log):
        log.entries, self.sent, self.replies = [], [], []
        super().__init__(Pipeline(POLICY, "/", log), Caller("5e55", "u1"), -1)
        self.send, self.reply = self.sent.append, self.replies.append


def tools_called(line):
    """As the most forgiving server would read it: any case, any line end, either repeated key."""
    text, tools = line.decode(errors="replace"), set()
    for piece in {text, *text.splitlines()}:
        for order in (list, reversed):

            def folded(pairs, order=order):
                return {key.partition("\0")[0].casefold(): value for key, value in order(pairs)}

            with suppress(ValueError, RecursionError):
                value = json.loads(piece.lstrip("\ufeff"), object_pairs_hook=folded, strict=False)
                for message in value if isinstance(value, list) else [value]:
                    match message:
                        case {"method": str(method), "params": {"name": name}}:
                            tools |= {f"mcp.{name}"} if method.lower() == "tools/call" else set()
    return tools


@pytest.fixture
def log(tmp_path):
    with MemoryLog(tmp_path / "state") as log:
        yield log


@given(
    st.lists(
        st.tuples(st.just(True), lines_of(REQUESTS)) | st.tuples(st.just(False), lines_of(REPLIES)),
        max_size=5,
    )
)
def test_no_call_reaches_the_server_unlogged_and_each_has_one_end(log, conversation):
    proxy = Overheard(log)
    for is_from_client, line in conversation:
        logged, proxy.sent[:], proxy.replies[:] = len(log.entries), [], []
        if not is_from_client:
            proxy.from_server(line)
            assert proxy.replies == [line]
            continue
        proxy.from_client(line, nothing)
        started = {it["tool"] for it in log.entries[logged:] if it["event"] == "tool_start"}
        event("called" if started else "passed on" if proxy.sent else "refused")
        if proxy.sent:
            assert proxy.sent == [line] and tools_called(line) == started
            assert "mcp.erase" not in started
        else:
            (reply,) = proxy.replies
            assert json.loads(reply) and log.entries[logged:] and not started
    proxy.ledger.close("the client left")
    starts = [it["action"] for it in log.entries if it["event"] == "tool_start"]
    ends = [
        it["action"]
        for it in log.entries
        if it.get("status", "denied") != "denied" and it["event"] == "tool_end"
    ]
    assert sorted(starts) == sorted(ends)


@given(st.text("ab\r\n").map(str.encode), st.integers(1, 9), st.integers(1, 9))
def test_lines_do_not_depend_on_how_the_bytes_arrive(monkeypatch, data, chunk, longest):
    monkeypatch.setattr(streams, "CHUNK", chunk)
    monkeypatch.setattr(streams, "LONGEST_LINE", longest)
    with open(kernel.memfd_create("input"), "w+b", buffering=0) as file:
        file.write(data)
        file.seek(0)
        expected = [line if len(line) <= longest else None for line in file]
        file.seek(0)
        assert list(streams.lines(file.fileno(), Flag())) == expected
