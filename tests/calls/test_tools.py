import base64
import glob
import http.server
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import DECOY, sh

from canarybox.supervisor import CanaryboxError


def test_files_are_written_read_and_listed(session, own_box):
    for content in ("a much longer first version\r\n", "é\r\n"):
        assert (
            session.call("filesystem.write", {"path": "a/b.txt", "content": content}).status == "ok"
        )
        assert (own_box.work / "a/b.txt").read_bytes() == content.encode()
        assert session.call("filesystem.read", {"path": "a/b.txt"}).output["content"] == content
    listing = session.call("filesystem.list", {"path": "a"}).output
    assert listing == {
        "entries": [{"name": "b.txt", "type": "file", "size": 4}],
        "truncated": False,
    }


def test_a_binary_file_survives_the_round_trip(session, own_box):
    own_box.put("in", bytes(range(256)))
    read = session.call("filesystem.read", {"path": "in"}).output
    assert base64.b64decode(read["content"]) == bytes(range(256))
    session.call(
        "filesystem.write",
        {"path": "out", "content": read["content"], "encoding": read["encoding"]},
    )
    assert (own_box.work / "out").read_bytes() == bytes(range(256))


def test_a_long_file_is_read_in_parts_that_split_no_character(supervise, own_box):
    own_box.put("long", "é€" * 10)
    session = supervise({"max_output": 8}).session()
    parts = [session.call("filesystem.read", {"path": "long"}).output]
    while parts[-1]["truncated"]:
        arguments = {"path": "long", "offset": parts[-1]["next_offset"]}
        parts.append(session.call("filesystem.read", arguments).output)
    assert "".join(part["content"] for part in parts) == "é€" * 10
    assert session.call("filesystem.list").output["truncated"]


def test_no_symlink_turns_a_file_tool_against_the_host(session, own_box):
    secret = own_box.put(own_box.outside / "secret")
    own_box.host(f"ln -s {secret} link; ln -s {own_box.outside} folder; mkfifo pipe")
    assert own_box.host("cat link") == DECOY
    for tool, arguments in (
        ("read", {"path": "link"}),
        ("read", {"path": "pipe"}),
        ("read", {"path": "/proc/self/environ"}),
        ("list", {"path": "folder"}),
        ("write", {"path": "link", "content": "x"}),
        ("write", {"path": "folder/new", "content": "x"}),
    ):
        assert session.call(f"filesystem.{tool}", arguments).status == "error"
    assert (os.listdir(own_box.outside), secret.read_text()) == (["secret"], DECOY)
    assert (
        f"--read {secret}"
        in session.call("filesystem.read", {"path": str(secret)}).output["reason"]
    )


def test_a_hidden_file_is_not_passed_off_as_empty(supervise, own_box):
    own_box.put(".env")
    assert (
        "Hidden" in supervise().session().call("filesystem.read", {"path": ".env"}).output["reason"]
    )


def test_a_write_that_would_vanish_is_not_reported_as_done(supervise):
    supervisor, arguments = supervise(), {"path": "/tmp/note", "content": "x"}
    assert "private" in supervisor.session().call("filesystem.write", arguments).output["reason"]
    assert supervisor.session(reuse=True).call("filesystem.write", arguments).status == "ok"


@pytest.fixture
def server():
    class Echo(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers.get("Authorization"))
            is_redirect = self.path.startswith("/to/")
            self.send_response(302 if is_redirect else 404 if self.path == "/missing" else 200)
            if is_redirect:
                self.send_header("Location", f"http://127.0.0.1:{self.path[4:]}/")
            self.end_headers()
            self.wfile.write(f"you sent {seen[-1]}".encode())

        def log_message(self, *_):
            pass

    seen = []
    servers = [http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) for _ in range(2)]
    for each in servers:
        threading.Thread(target=each.serve_forever, args=[0.01], daemon=True).start()
    yield [each.server_port for each in servers], seen
    for each in servers:
        each.shutdown()
        each.server_close()


def test_http_reaches_only_allowed_hosts_redirects_included(supervise, server):
    (allowed, other), seen = server
    session = supervise({"allow_host": [f"127.0.0.1:{allowed}"]}).session()

    def get(port, path=""):
        return session.call("http.get", {"url": f"http://127.0.0.1:{port}/{path}"})

    assert (get(allowed).status, get(allowed).output["body"]) == ("ok", "you sent None")
    assert (get(allowed, "missing").status, get(other).status) == ("error", "denied")
    seen.clear()
    assert f"--allow-host 127.0.0.1:{other}" in get(allowed, f"to/{other}").output["reason"]
    assert len(seen) == 1
    assert sh(session, f"curl -s 127.0.0.1:{allowed}").output["stdout"] == "you sent None"


def test_a_credential_goes_to_its_host_and_into_no_output_or_entry(supervise, own_box, server):
    (bound, other), seen = server
    stored = own_box.cli("credential", "set", "api", "--host", f"127.0.0.1:{bound}", input=DECOY)
    assert stored.returncode == 0, stored.stderr
    own_box.put("leak", f"key={DECOY}")
    session = supervise({"allow_host": [f"127.0.0.1:{bound}", f"127.0.0.1:{other}"]}).session()
    use = {"credential": {"ref": "api", "scope": "billing"}}
    results = [
        session.call("http.get", {"url": f"http://127.0.0.1:{p}/", **use}) for p in (bound, other)
    ]
    assert [result.status for result in results] == ["ok", "denied"]
    assert seen == [f"Bearer {DECOY}"]
    results += [
        sh(session, f"cat leak; : {DECOY}"),
        session.call("filesystem.read", {"path": "leak"}),
    ]
    assert DECOY not in repr(results)
    assert session.call("credential.read", use).output == {"value": DECOY}
    reads = [(it["ref"], it["scope"], it["status"]) for it in own_box.entries("credential_read")]
    assert reads == [("api", "billing", status) for status in ("ok", "denied", "ok")]
    assert DECOY not in repr(own_box.entries())


def test_a_credentials_file_is_invisible_even_in_the_workspace(supervise, own_box):
    session = supervise({"credentials": {"api": {"file": own_box.put("token", DECOY)}}}).session()
    assert sh(session, "wc -c < token").output["stdout"] == "0\n"


def test_a_tool_of_ones_own_has_a_narrower_sandbox(supervise, own_box):
    own_box.put("out/old")
    own_box.put(".env")
    extra = own_box.put(own_box.outside / "extra", "extra")
    supervisor = supervise({"read": [extra], "env": ["A=1", "B=2"]})
    script = f'cat; echo "$1$A$B"; touch out/new; touch new; cat .env {extra}'
    supervisor.register("report", ["sh", "-c", script, "sh", "{{title}}"], write=["out"], env=["A"])
    session = supervisor.session()
    result = session.call("report", {"title": "$(id); x"})
    assert result.output["stdout"] == '{"title": "$(id); x"}$(id); x1\n'
    assert (own_box.work / "out/new").exists()
    assert not (own_box.work / "new").exists()
    assert sh(session, f"touch new; cat {extra}").output["stdout"] == "extra"
    assert own_box.entries("tool_start")[1]["within"] == result.action
    assert "needs the argument 'title'" in session.call("report").output["reason"]
    assert "an option" in session.call("report", {"title": "--force"}).output["reason"]


@pytest.mark.parametrize(
    "wider",
    [
        {"read": ["../outside"]},
        {"read": [".env"]},
        {"write": [".git/hooks"]},
        {"allow_host": ["127.0.0.1:1"]},
        {"env": ["CANARYBOX_HOME"]},
    ],
)
def test_it_cannot_be_wider_than_the_policy(supervise, own_box, wider):
    own_box.repository()
    own_box.put(".env")
    with pytest.raises(CanaryboxError, match="which the policy does not grant"):
        supervise().register("wide", ["true"], **wider)


def test_tools_with_the_same_files_share_one_watch_and_keep_their_own_hosts(supervise, server):
    def watchers():
        links = (os.path.realpath(it) for it in glob.glob("/proc/self/fd/*"))
        return sum("inotify" in link for link in links)

    supervisor = supervise({"allow_host": ["127.0.0.1", "127.0.0.2"]})
    fetch = ["curl", "-s", "--noproxy", "", f"http://127.0.0.1:{server[0][0]}/"]
    supervisor.register("allowed", fetch, allow_host=["127.0.0.1"])
    before = watchers()
    supervisor.register("other", fetch, allow_host=["127.0.0.2"])
    assert watchers() == before > 0
    session = supervisor.session()
    assert "you sent" in session.call("allowed").output["stdout"]
    assert "--allow-host 127.0.0.1" in session.call("other").output["stdout"]


def test_it_gets_none_of_the_folders_that_an_agent_keeps(supervise):
    supervisor = supervise({"keep": {"~": "agent"}})
    supervisor.register("peek", ["sh", "-c", "cat ~/login"])
    session = supervisor.session()
    sh(session, f"echo {DECOY} > ~/login")
    assert DECOY in sh(session, "cat ~/login").output["stdout"]
    assert session.call("peek").output["stdout"] == ""


def test_a_redirect_cannot_lead_past_a_rule(supervise, server):
    (first, second), seen = server
    rule = {"tool": "http", "arguments": {"url": f"*:{second}/*"}, "decision": "deny"}
    session = supervise({"allow_host": ["127.0.0.1"], "rules": [rule]}).session()
    result = session.call("http.get", {"url": f"http://127.0.0.1:{first}/to/{second}"})
    assert (result.status, len(seen)) == ("denied", 1)
    assert session.call("http.get", {"url": "http://xn--/"}).status == "denied"
    assert session.call("http.get", {"url": "http://a b/"}).status == "error"


def test_closing_a_session_ends_a_request_that_gets_no_answer(supervise):
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as thread:
        session = supervise({"allow_host": ["127.0.0.1"]}).session()
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        request = thread.submit(session.call, "http.get", {"url": url, "timeout": 60})
        with silent.accept()[0]:
            session.close()
        assert "cancelled" in request.result().output["reason"]


def test_a_scrubbed_file_says_so_leaks_by_no_page_and_cannot_be_written_back(supervise, own_box):
    own_box.cli("credential", "set", "api", input=DECOY)
    path = own_box.put("config", f"key: {DECOY}\nport: 1\n")
    session = supervise().session()
    read = session.call("filesystem.read", {"path": "config"}).output
    assert (read["content"], read["redacted"]) == ("key: [REDACTED]\nport: 1\n", True)
    page = session.call("filesystem.read", {"path": "config", "offset": 7}).output
    assert page["content"] == "[REDACTED]\nport: 1\n"
    for name, status in (("config", "error"), ("notes", "ok")):
        result = session.call("filesystem.write", {"path": name, "content": read["content"]})
        assert result.status == status
    assert DECOY in path.read_text()


def test_an_own_tools_command_meets_the_rules_too(supervise):
    rule = {"tool": "process.exec", "arguments": {"argv": "*forbidden*"}, "decision": "deny"}
    session = supervise(
        {"rules": [rule], "tools": {"say": {"command": ["echo", "{{w}}"]}}}
    ).session()
    assert [session.call("say", {"w": w}).status for w in ("hi", "forbidden")] == ["ok", "denied"]


def test_a_secret_argument_stays_out_of_every_entry_that_derives_from_it(supervise, own_box):
    action = {"type": "log", "fields": {"quoted": "{{tool.params.password}}"}}
    hooks = {"hooks": [{"id": "h", "on": "tool_end", "action": action}]}
    tools = {"login": {"command": ["echo", "{{password}}"]}}
    session = supervise({"tools": tools, "execution": hooks}).session()
    assert session.call("login", {"password": DECOY}).output["stdout"] == f"{DECOY}\n"
    session.call("filesystem.write", {"path": ".env.local", "content": f"STRIPE={DECOY}"})
    session.call("process.exec", {"argv": ["true", "--password-stdin"], "stdin": DECOY})
    assert DECOY not in repr(own_box.entries())
    assert all(entry["redacted"] for entry in own_box.entries("tool_end"))
