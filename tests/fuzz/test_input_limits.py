"""Each limit lies above real use, and what is past it is refused within a cap on memory and CPU."""

import json
import re

import pytest
from harness import ROOT, assert_refused

from canarybox.supervisor import canonical, rpc
from canarybox.supervisor.agent import server
from canarybox.supervisor.cli import hook
from canarybox.supervisor.gateway import dialer, peer, urls
from canarybox.supervisor.gateway import server as gateway
from canarybox.supervisor.mcp import framing, proxy, streams
from canarybox.supervisor.policy import checks, file, reading

# Of each process. Without the limits, the inputs below would take gigabytes or minutes.
CAPPED = ("prlimit", f"--data={512 << 20}", "--cpu=20")
AGENT = """
import json, os, socket
client = socket.socket(socket.AF_UNIX); client.connect(os.environ["CANARYBOX_SOCKET"])
replies, token = client.makefile("rb"), {{"token": os.environ["CANARYBOX_TOKEN"]}}
def request(method, **params):
    return json.dumps({{"jsonrpc": "2.0", "id": 0, "method": method, "params": params}}).encode()
def call(tool, **arguments):
    from canarybox.supervisor.action import propose
    action = propose(tool, arguments).hash
    return request("tool.call", tool=tool, arguments=arguments, action=action)
for line in (request("agent.ready", **token), *{}):
    client.sendall(line + b"\\n"); print(replies.readline().decode(), end="")
"""
MARKS = "\u0301" * 500_000 + "\u0316" * 500_000  # in the order that is slowest to normalise
PING = b'{"jsonrpc":"2.0","id":"last","method":"ping"}\n'


def test_the_docs_state_each_limit():
    rows = dict(re.findall(r"^\| (.*?) \| (.*) \|$", (ROOT / "docs/stress.md").read_text(), re.M))
    limits = {
        "A policy": [f"{reading.MAX_BYTES >> 20} MiB", f"{file.MAX_VALUES:,} values"],
        "A hook's template": [f"{checks.DEEPEST_TEMPLATE} levels"],
        "A call's arguments or tokens": [f"{canonical.MAX_DEPTH} levels"],
        "A message on the socket": [
            *(f"{server.MAX_MESSAGE >> 20} MiB", f"{server.MAX_GREETING >> 10} KiB"),
            *(f"{rpc.MAX_DEPTH} levels", f"{rpc.MAX_VALUES:,} values"),
        ],
        "Connections to the socket": [f"{server.MAX_CONNECTIONS} "],
        "An agent's hook message": [f"{hook.MAX_BYTES >> 20} MiB"],
        "An MCP client's line": [
            *(f"{streams.LONGEST_LINE >> 20} MiB", f"{framing.LONGEST_FOLDED:,} characters"),
            f"{framing.MOST_ANSWERED:,} requests",
        ],
        "An MCP server's line": [f"{framing.MOST_SKIMMED:,} values"],
        "MCP calls that wait for a decision": [f"{proxy.MOST_WAITING} "],
        "An HTTP head": [f"{peer.MAX_HEAD >> 10} KiB"],
        "A URL": [f"{urls.LONGEST >> 10} KiB"],
        "Connections to the gateway": [
            f"{gateway.MAX_CONNECTIONS} ",
            *(f"{rate:,.0f} " for rate in dialer.RATES.values()),
        ],
    }
    for subject, figures in limits.items():
        assert [figure for figure in figures if figure not in rows[subject]] == [], subject


def doubling(form, start):
    for level in range(40):
        start = form.format(level=level, inner=start)
    return f"execution: {start}"


POLICIES = {
    "large": ("#" * (1 << 20) + "\n", "larger than 1 MiB"),
    "many": ("hide: [" + "a," * 500_000 + "]", "more than 50000 values"),
    "deep": ("hide: " + "[" * 100_000, "nested too deeply"),
    "aliases": (doubling("[&a{level} {inner}, *a{level}]", "x"), "more than 50000 values"),
    # Only the latest PyYAML drops what a merge repeats, and gets as far as the unknown key.
    "merges": (doubling("{{<<: [&a{level} {inner}, *a{level}]}}", "{a: 1}"), "p.yaml:1: "),
}


@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_past_a_limit_is_refused(own_box, name):
    text, message = POLICIES[name]
    own_box.put("p.yaml", text)
    assert_refused(own_box.call(*CAPPED, *own_box.wrapped("echo", "--policy", "p.yaml")), message)


def test_a_policy_of_a_thousand_rules_and_hosts_is_taken(own_box):
    rules = [{"command": f"tool{n} push", "decision": "deny", "reason": "no"} for n in range(1000)]
    hosts = [f"host{n}.test:443" for n in range(1000)]
    own_box.put("p.yaml", json.dumps({"rules": rules, "allow_host": hosts}))
    result = own_box.call(*CAPPED, *own_box.wrapped("echo ran", "--policy", "p.yaml"))
    assert result.stdout == "ran\n", result.stderr


def test_the_socket_refuses_what_is_past_a_limit_and_then_takes_a_large_call(own_box):
    expected = {
        'b"x" * (32 << 20)': "larger than 32 MiB",
        'b"[%b0]" % (b"[]," * (10 << 20))': "more than 1000000 values",
        'b"[" * 900_000': "nested more than 64 deep",
        'b"9" * (30 << 20)': "not valid JSON",
        'call("http.get", url="http://" + "\\u0301" * 60_000 + "\\u0316" * 60_000)': "longer than",
        'call("filesystem.write", path="big", content=\'{"a": [1, "\\\\\\\\"]},\' * 10**6)': '"ok"',
    }
    own_box.put("p.yaml", "agents: [{id: a, modules: [filesystem, http]}]")
    agent = (own_box.python, "-c", AGENT.format(f"[{', '.join(expected)}]"))
    result = own_box.call(*CAPPED, own_box.program, "run", "--policy", "p.yaml", *agent)
    assert result.returncode == 0, result.stderr
    for phrase, answer in zip(expected.values(), result.stdout.splitlines()[1:], strict=True):
        assert phrase in answer
    assert (own_box.work / "big").stat().st_size > 15 << 20


@pytest.mark.parametrize(
    ("piece", "count", "message"),
    [
        ("x", 16 << 20, "larger than 15 MiB"),
        ("[[]],", 3 << 20, "1000000 values"),
        ("[", 10**5, "deep"),
    ],
)
def test_a_hooks_message_past_a_limit_denies_the_call(own_box, piece, count, message):
    result = own_box.call(*CAPPED, own_box.program, "hook", input=f"[{piece * (count - 1)}0]")
    assert result.returncode == 2 and message in result.stderr


def through_mcp(box, script, data):
    argv = (*CAPPED, box.program, "mcp", "--quiet", "--", "sh", "-c", script)
    process = box.start(*argv, stdin=-1, text=False, errors=None)
    process.stdin.write(data)
    process.stdin.flush()
    return process


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (lambda: b"[%b0]" % (b"[]," * (20 << 20)), b"more than 1000000 values"),
        (lambda: json.dumps({MARKS: 1}).encode(), b"longer than 1024 characters"),
        (lambda: b"x" * (129 << 20), b"longer than 128 MiB"),
    ],
    ids=["values", "name", "bytes"],
)
def test_an_mcp_clients_line_past_a_limit_is_refused_and_the_next_passes(own_box, line, message):
    process = through_mcp(own_box, "cat", line() + b"\n" + PING)
    assert message in process.stdout.readline()
    assert process.stdout.readline() == PING


def test_an_mcp_server_that_sends_too_many_values_is_stopped(own_box):
    script = "read _; printf [; yes '[],' | head -n 20000000 | tr -d '\\n'; echo 0]; cat"
    process = through_mcp(own_box, script, PING)
    assert process.stdout.read() == b""
    assert b"more than 10000000 values" in process.stderr.read()


@pytest.mark.parametrize(
    ("piece", "count", "message"),
    [(b"x", 64 << 20, "longer than any entry"), (b"[" * 10**6 + b"\n", 1, "not a well-formed")],
    ids=["long", "deep"],
)
def test_a_log_line_past_a_limit_stops_readers_and_writers(own_box, piece, count, message):
    own_box.ok("true")
    with next(own_box.state.glob("audit/*.jsonl")).open("ab") as segment:
        segment.write(piece * count)
    verified = own_box.call(*CAPPED, own_box.program, "audit", "verify")
    assert verified.returncode == 1 and message in verified.stdout + verified.stderr
    assert_refused(own_box.call(*CAPPED, *own_box.wrapped("echo ran")), message)


def test_one_connection_too_many_is_refused(own_box):
    code = f"""
import os, socket
clients = [socket.socket(socket.AF_UNIX) for _ in range({server.MAX_CONNECTIONS} + 1)]
ready = '{{"jsonrpc":"2.0","id":0,"method":"agent.ready","params":{{"token":"%s"}}}}\\n'
for client in clients:
    client.connect(os.environ["CANARYBOX_SOCKET"])
    if client is not clients[-1]:
        client.sendall((ready % os.environ["CANARYBOX_TOKEN"]).encode())
    print(client.recv(4096).decode(), end="")
"""
    *taken, last = map(json.loads, own_box.py(code).stdout.splitlines())
    assert sum("result" in answer for answer in taken) == server.MAX_CONNECTIONS
    assert last["error"]["message"] == "more than 128 connections"
