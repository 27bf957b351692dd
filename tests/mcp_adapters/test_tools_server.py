import asyncio
import json
import re
import subprocess

import jsonschema
import pytest
from harness import DECOY, assert_refused, survivors, wait_for
from mcp.shared.exceptions import MCPError

CREDENTIALS = {"credentials": {"key": {"env": "KEY", "hosts": ["127.0.0.1:9"]}}}
READ_KEY = ("credential_read", {"credential": {"ref": "key"}})


@pytest.fixture
def converse(own_box, connect, tools_command):
    async def run(*calls, policy=None, **options):
        async with connect(*tools_command(policy), **options) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            return tools, [await client.call_tool(*call) for call in calls]

    own_box.env["KEY"] = DECOY
    return lambda *calls, **options: asyncio.run(run(*calls, **options))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_gets_a_sandboxed_and_logged_shell_and_files(own_box, converse, mode):
    secret = own_box.put(own_box.home / ".ssh/id_ed25519")
    calls = [
        ("filesystem_write", {"path": "a.txt", "content": "één"}),
        ("process_exec", {"argv": ["cat", "a.txt"]}),
        ("notes_count", {"file": "a.txt"}),
        ("filesystem_read", {"path": str(secret)}),
        ("process_exec", {"command": "ls"}),
    ]
    policy = {"tools": {"notes.count": {"command": ["wc", "-c", "{{file}}"]}}}
    tools, results = converse(*calls, policy=policy, mode=mode)
    assert [result.is_error for result in results] == [False, False, False, True, True]
    outputs = [json.loads(result.content[0].text) for result in results]
    assert (outputs[1]["stdout"], outputs[2]["stdout"]) == ("één", "5 a.txt\n")
    assert "--read" in outputs[3]["reason"] and "no argument 'command'" in outputs[4]["reason"]
    logged = [entry["tool"] for entry in own_box.entries("tool_end") if "within" not in entry]
    assert logged == [name.replace("_", ".") for name, _ in calls]
    assert own_box.entries("session_end")

    for name, tool in tools.items():
        assert re.fullmatch(r"[\w-]{1,64}", name) and "$ref" not in json.dumps(tool.input_schema)
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
    fits = [jsonschema.Draft202012Validator(tools[n].input_schema).is_valid(a) for n, a in calls]
    assert fits == [True, True, True, True, False]


def test_a_model_cannot_leave_settings_for_its_own_client(own_box, converse):
    settings = own_box.put(".claude/settings.json", "{}")
    scripts = ("touch other", "echo planted > .claude/settings.json", "touch .mcp.json; sleep 30")
    _, results = converse(*[("process_exec", {"argv": ["sh", "-c", it]}) for it in scripts])
    assert [result.is_error for result in results] == [False, True, True]
    assert settings.read_text() == "{}" and not (own_box.work / ".mcp.json").exists()


@pytest.mark.parametrize(
    "agents", [{}, {"agents": [{"id": "a", "modules": ["http"], "brain": {"credential": "key"}}]}]
)
def test_a_model_gets_no_credential_that_it_was_not_granted(own_box, converse, agents):
    use = ("http_get", {"url": "http://127.0.0.1:9/", **READ_KEY[1]})
    dotted = ("credential.read", READ_KEY[1])
    tools, results = converse(READ_KEY, dotted, use, policy=CREDENTIALS | agents)
    assert "credential_read" not in tools
    assert "credential" not in tools["http_get"].input_schema["properties"]
    assert [result.structured_content["status"] for result in results] == ["denied"] * 3
    assert not own_box.entries("credential_read")


def test_an_agents_entry_decides_what_is_listed_and_what_runs(converse):
    agent = {"id": "a", "modules": [{"filesystem": ["read"]}, "credential"], "credentials": ["key"]}
    shell = ("process_exec", {"argv": ["true"]})
    tools, (key, denied) = converse(READ_KEY, shell, policy=CREDENTIALS | {"agents": [agent]})
    assert set(tools) == {"filesystem_read", "credential_read"}
    assert key.structured_content["value"] == DECOY
    assert denied.structured_content["status"] == "denied"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_unknown_tool_is_a_protocol_error_and_is_logged(own_box, connect, tools_command, mode):
    async def run():
        async with connect(*tools_command(), mode=mode) as client:
            with pytest.raises(MCPError, match="no tool 'invented'") as caught:
                await client.call_tool("invented", {})
            assert caught.value.code == -32602
            assert not (await client.call_tool("filesystem_list", {})).is_error

    asyncio.run(run())
    assert [entry["status"] for entry in own_box.entries("tool_end")] == ["error", "ok"]


def test_the_server_raises_its_descriptor_limit_but_not_its_commands(connect, tools_command):
    script = "ulimit -n; for n in $(seq 100); do sleep 600 & done; sleep 0.5"

    async def run():
        async with connect("prlimit", "--nofile=80:", *tools_command()) as client:
            return await client.call_tool("process_exec", {"argv": ["sh", "-c", script]})

    output = asyncio.run(run()).structured_content
    assert (output["status"], output["stdout"]) == ("ok", "80\n")


def sleeper(box):
    return {"argv": ["sh", "-c", "touch started; sleep 600; :", f"{box.base}-sleeper"]}


def test_a_cancelled_call_ends_its_command_and_holds_up_no_other(own_box, connect, tools_command):
    async def run():
        async with connect(*tools_command()) as client:
            task = asyncio.create_task(client.call_tool("process_exec", sleeper(own_box)))
            await asyncio.to_thread(wait_for, (own_box.work / "started").exists)
            assert not (await client.call_tool("filesystem_list", {})).is_error
            task.cancel()
            await asyncio.to_thread(wait_for, lambda: not survivors(f"{own_box.base}-sleeper"))

    asyncio.run(run())
    assert "cancelled" in [entry.get("reason") for entry in own_box.entries("tool_end")]


@pytest.mark.parametrize(("ending", "status"), [("input", 0), ("output", 0), ("signal", 143)])
def test_when_the_client_leaves_commands_end_and_the_log_closes(
    own_box, tools_command, ending, status
):
    server = own_box.start(*tools_command(), stdin=subprocess.PIPE)
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": "process_exec", "arguments": sleeper(own_box), "_meta": meta}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    print(json.dumps(request), file=server.stdin, flush=True)
    wait_for((own_box.work / "started").exists)
    {"input": server.stdin.close, "output": server.stdout.close, "signal": server.terminate}[
        ending
    ]()
    assert (server.wait(60), server.stderr.read()) == (status, "")
    assert not survivors(f"{own_box.base}-sleeper")
    assert [entry["event"] for entry in own_box.entries()[-2:]] == ["session_end", "seal"]


def test_two_tools_cannot_share_a_public_name(own_box, tools_command):
    command = tools_command({"tools": {"process_exec": {"command": ["true"]}}})
    assert_refused(own_box.call(*command), "process.exec and process_exec")
