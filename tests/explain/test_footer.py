import os
import shlex
import socket
import subprocess

import pytest
from gateway.servers import Web, serving
from harness import DECOY, wait_for


def footer(result):
    lines = result.stderr.splitlines()
    return [line for line in lines if line.startswith("canarybox: ") and "proven:" not in line]


def flags_in(result):
    return [
        word for line in footer(result) for word in shlex.split(line.partition("To allow it: ")[2])
    ]


@pytest.mark.parametrize(
    "script",
    [
        "cat '{outside}/my data'",
        "cd ../work; cat '../outside/my data' 2>/dev/null",
        "python script.py",
        "echo x > {outside}/new",
        "python -c \"open('{outside}/new', 'w')\"",
    ],
)
def test_the_flag_in_the_footer_makes_the_command_work(box, script):
    data = box.put(box.outside / "my data")
    box.put("script.py", f"open({str(data)!r})")
    script = script.format(outside=box.outside)
    script = script.replace("; cat", "; exec cat")  # any kernel tells of this process's end
    result = box.sh(script)
    writes = "new" in script
    assert flags_in(result) == (["--write", str(box.outside)] if writes else ["--read", str(data)])
    assert footer(result)[0].startswith("canarybox: possible cause: ")
    box.ok(script, *flags_in(result))


def test_error_output_in_a_file_or_a_socket_is_read_too(own_box):
    data = own_box.put(own_box.outside / "data")
    own_box.put("script.py", f"open({str(data)!r})")
    old = own_box.put(own_box.outside / "old")
    log = own_box.put(own_box.outside / "log", f"from an earlier run: {old}\n")
    with log.open("a") as file:
        own_box.sh("test -f /dev/stderr; python script.py", stderr=file)
    assert f"--read {data}" in log.read_text()
    assert f"--read {old}" not in log.read_text()
    ours, theirs = socket.socketpair()
    with ours, theirs:
        own_box.sh("test -S /dev/stderr; python script.py", stderr=theirs)
        assert f"--read {data}" in ours.recv(1 << 16).decode()


@pytest.mark.parametrize(
    "script",
    ["cat ../outside/typo", "ls / /tmp .. /proc/self/fd/ ~ nothing", "cat a; ls -l .env; false"],
)
def test_a_failure_that_the_sandbox_had_no_part_in_gets_no_footer(own_box, script):
    own_box.put("a")
    own_box.put(".env")
    result = own_box.cli("run", "--", "sh", "-c", script)
    assert (result.returncode != 0, footer(result)) == (True, [])


def test_a_run_that_succeeds_gets_no_footer_and_loads_no_explanation(own_box):
    own_box.put(".env")
    result = own_box.sh("cat .env", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (result.returncode, footer(result)) == (0, [])
    assert "wrap.evidence" in result.stderr
    assert "explain.footer" not in result.stderr
    assert "gateway.gateway" not in result.stderr


def test_a_hidden_file_that_was_read_is_named_with_its_rule(box):
    box.put("notes")
    box.put("p.yaml", "hide:\n  - notes\n")
    (line,) = footer(box.sh("python -c 'exit(not open(\"notes\").read())'", "--policy", "p.yaml"))
    assert line == "canarybox: refused: reading notes, which is hidden (hide: notes at p.yaml:2)"


def test_a_secret_is_explained_and_gets_no_flag(own_box):
    key = own_box.put(own_box.home / ".ssh/id_ed25519")
    result = own_box.cli("run", "--", "cat", key)
    assert "is private key material" in footer(result)[0]
    assert "--read" not in result.stderr
    assert DECOY not in result.stdout + result.stderr


def test_with_no_flags_a_refused_host_is_logged_and_explained(box):
    result = box.sh("curl -sS https://name.test/")
    assert flags_in(result) == ["--allow-host", "name.test:443"]
    (entry,) = box.entries("network")
    assert (entry["status"], entry["host"], entry["port"]) == ("denied", "name.test", 443)
    assert box.entries()[-2]["event"] == "session_end"


def test_many_refusals_make_a_short_footer(own_box):
    result = own_box.cli("run", "--", "curl", "-sf", "http://host[1-20].test/")
    assert len(footer(result)) == 5
    assert "17 more hosts" in footer(result)[3]
    assert "canarybox learn" in footer(result)[4]


def test_a_port_of_the_host_is_a_possible_cause_only_if_something_listens_there(own_box):
    with serving(Web) as server:
        script = f"curl -sS http://127.0.0.1:{server.port}/"
        assert flags_in(own_box.sh(script)) == ["--allow-host", f"127.0.0.1:{server.port}"]
        assert server.connections == 0
    assert footer(own_box.sh(script)) == []


def test_servers_inside_answer_every_client_with_no_flags(own_box):
    own_box.repository()
    script = """
git update-server-info; python -m http.server -b 0.0.0.0 8000 >/dev/null 2>&1 &
until curl -s localhost:8000 >/dev/null; do sleep 0.05; done
for url in http://localhost:8000 http://127.0.0.1:8000 http://127.0.0.2:8000; do
    curl -fsS $url/file; git ls-remote $url/.git main | wc -l
    python -c "import urllib.request as r; print(r.urlopen('$url/file').status)"
    node -e "fetch('$url/file').then(r => console.log(r.status))"
done"""
    assert own_box.ok(script).split() == ["one", "1", "200", "200"] * 3
    assert own_box.entries("network") == []


def test_a_denied_exec_is_listed_and_its_words_stay_text(own_box):
    own_box.put("p.yaml", "rules:\n  - {tool: process.exec, command: git push, decision: deny}\n")
    result = own_box.sh("git push \"$(printf '\\033[2J')\"", "--policy", "p.yaml")
    assert footer(result)[-1].endswith("running `git push '\\x1b[2J'`, under rule 1 of the policy")
    assert "\x1b" not in result.stderr


def test_a_nested_sandbox_and_a_shim_get_their_hints(own_box):
    assert "a sandbox of its own" in footer(own_box.sh("unshare --user true"))[0]
    own_box.put("shims/tool", "#!/bin/sh\nexec /bin/true\n", 0o755)
    assert "is a shim" in own_box.cli("run", "--no-spawn", "--", "shims/tool").stderr


def test_output_on_one_pipe_arrives_whole_and_in_order(own_box):
    code = "import os\nfor n in range(100000): os.write(1 + n % 2, b'%d\\n' % n)"
    result = own_box.py(code, stderr=subprocess.STDOUT)
    assert result.stdout.split() == list(map(str, range(100000)))


def test_error_output_that_fits_the_pipe_need_not_be_read_before_the_exit(own_box):
    code = "import os; os.write(2, (b'x' * 2099 + b'\\n') * 30)"
    process = own_box.start(own_box.program, "run", "--quiet", "--", "python", "-c", code)
    assert process.wait(30) == 0
    assert len(process.stderr.read()) == 63000


def test_a_reader_that_leaves_ends_the_writer_and_one_that_stalls_blocks_no_signal(own_box):
    process = own_box.running("echo ready; exec yes >&2")
    process.stderr.close()
    assert process.wait(30) == 141
    process = own_box.running("echo ready; exec yes >&2")
    wait_for(lambda: os.read(process.stderr.fileno(), 1))
    process.terminate()
    assert process.wait(30) == 143
