import asyncio
import gc
import hashlib
import json
import os
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import rfc8785
from harness import DECOY, is_alive, sh, survivors, wait_for

from canarybox.supervisor import CanaryboxError

CONTRACT = """
from canarybox.supervisor import Supervisor
for reuse in (False, True):
    with Supervisor() as supervisor, supervisor.session(user_id="u1", reuse=reuse) as session:
        result = session.call("process.exec", {"argv": ["sh", "-c", "git status -s; cat .env"]})
        print(result.status, result.output["exit_code"], result.output["stdout"], end="")
        print(session.call("filesystem.read", {"path": "new"}).output["content"])
"""


def test_the_contracts_example_works_for_any_user(box):
    box.repository()
    box.put("new", "text")
    box.put(".env")
    result = box.call(box.python, "-W", "error", "-c", CONTRACT)
    assert (result.stdout, result.stderr) == ("ok 0 ?? new\ntext\n" * 2, "")
    assert box.cli("audit", "verify").returncode == 0


def test_a_call_is_proven_logged_and_hashed(session, own_box):
    arguments = {"argv": ["sh", "-c", "pwd; cat; echo e >&2; exit 3"], "cwd": "/tmp", "stdin": "é"}
    result = session.call("process.exec", arguments, tokens={"input": 7})
    output = {"exit_code": 3, "stdout": "/tmp\né", "stderr": "e\n", "truncated": False}
    assert (result.status, result.output) == ("error", output)
    canonical = rfc8785.dumps({"tool": "process.exec", "arguments": arguments})
    assert result.action == hashlib.sha256(canonical).hexdigest()
    session.close()
    entries = [entry for entry in own_box.entries() if entry.get("session") == session.id]
    events = [(entry["event"], entry.get("source")) for entry in entries]
    assert events == [
        *[("session_start", None), ("probes", None), ("tool_start", None)],
        *[("tool_start", "observed"), ("tool_end", "observed")],
        *[("tool_end", None), ("session_end", None)],
    ]
    end = entries[-2]
    assert (end["action"], end["user_id"], end["tokens"]) == (result.action, "u1", {"input": 7})
    assert own_box.entries()[-1]["event"] == "seal"


def test_each_call_gets_a_sandbox_of_its_own_unless_the_session_keeps_one(supervise, own_box):
    supervisor = supervise()
    for reuse, second in ((False, "error"), (True, "ok")):
        session = supervisor.session(reuse=reuse)
        assert (
            sh(session, "touch /tmp/mark; sleep 600 > /dev/null & echo $! > pid; sleep 0.2").status
            == "ok"
        )
        assert sh(session, "test -e /tmp/mark").status == second
        assert sh(session, "grep -qx sleep /proc/$(cat pid)/comm").status == second
        proofs = [entry for entry in own_box.entries("probes") if entry["session"] == session.id]
        assert len(proofs) == (1 if reuse else 3)


@pytest.mark.parametrize("name", [".env", "new/deep/.env.local", "old/.env"])
def test_a_secret_that_appears_between_calls_is_hidden_from_the_next(supervise, own_box, name):
    own_box.put("old/file")
    session = supervise().session()
    sh(session, "sleep 0.1")  # time for more sandboxes to be made ready
    for content in (DECOY, f"new-{DECOY}"):
        own_box.put("draft", content)
        os.renames(own_box.work / "draft", own_box.work / name)
        result = sh(session, f"cat {name}")
        assert (result.status, result.output["stdout"]) == ("ok", "")


def test_ready_sandboxes_follow_new_matches_repositories_and_replaced_grants(supervise, own_box):
    granted = own_box.put(own_box.outside / "data", "old")
    session = supervise({"hide": ["*.pem"], "read": [granted]}).session()
    sh(session, "sleep 0.1")
    own_box.put("key.pem")
    assert sh(session, "cat key.pem").output["stdout"] == ""
    os.rename(own_box.put(own_box.outside / "draft", "new"), granted)
    assert sh(session, f"cat {granted}").output["stdout"] == "new"
    own_box.repository()
    assert "Read-only" in sh(session, "touch .git/hooks/pre-commit").output["stderr"]


def test_a_wildcard_is_followed_among_packages_and_behind_a_link(supervise, own_box):
    own_box.host("mkdir -p node_modules/old ../outside/keys; ln -s ../outside/keys keys")
    for pattern, name, before in (
        ("*.pem", "node_modules/old/a.pem", "true"),
        ("*.pem", "node_modules/new/b.pem", "true"),
        ("keys/**/*.pem", "keys/c.pem", "cd ../outside; mv keys old; mkdir keys"),
    ):
        session = supervise({"hide": [pattern], "read": [own_box.outside]}).session()
        sh(session, "true")
        own_box.host(before)
        own_box.put(name)
        result = sh(session, f"cat {name}")
        assert (result.status, result.output["stdout"]) == ("ok", "")


@pytest.mark.parametrize("name", [".env", "a.pem"])
def test_a_hidden_links_later_target_is_hidden_too(supervise, own_box, name):
    own_box.host(f"ln -s later {name}")
    session = supervise({"hide": ["*.pem"]}).session()
    sh(session, "sleep 0.1")
    own_box.put("later")
    result = sh(session, f"cat {name}")
    assert (result.status, result.output["stdout"]) == ("ok", "")


def test_a_timeout_ends_the_command_and_keeps_its_output(session):
    for trap in ("", "trap '' TERM;"):
        result = sh(session, f"{trap} echo early; sleep 600.123", timeout=0.5)
        assert (result.status, result.output["stdout"]) == ("timeout", "early\n")
        wait_for(lambda: not survivors("sleep 600.123"))
        assert sh(session, "true").status == "ok"


def test_the_policys_timeout_is_the_most_that_a_call_gets(supervise):
    assert sh(supervise({"timeout": 0.2}).session(), "sleep 60", timeout=60).status == "timeout"


def test_large_input_arrives_and_output_is_bounded_and_says_so(supervise):
    session = supervise({"max_output": 1000}).session()
    assert sh(session, "wc -c", stdin="x" * 5_000_000).output["stdout"] == "5000000\n"
    assert sh(session, "true", stdin="x" * 5_000_000).status == "ok"
    result = sh(session, "head -c 5000000 /dev/zero | tr '\\0' y")
    assert (result.status, result.output["truncated"]) == ("ok", True)
    assert result.output["stdout"] == "y" * 1000


@pytest.mark.parametrize(
    ("tool", "arguments", "phrase"),
    [
        ("process.exec", {"argv": ["no-such-program"]}, "command not found"),
        ("process.exec", {"argv": ["true"], "cwd": "missing"}, "missing: No such file"),
        ("process.exec", {"argv": []}, "argv"),
        ("process.exec", {"argv": "ls -l"}, "expected a list, got text"),
        ("process.exec", {"argv": ["a\0b"]}, "argv[0]"),
        ("process.exec", {"argv": ["true"], "timout": 1}, "The nearest is 'timeout'"),
        ("process.exec", {"argv": ["true"], "timeout": float("nan")}, "JSON"),
        ("process.exe", {}, "The nearest is 'process.exec'"),
        ("filesystem.read", {}, "path"),
        ("filesystem.read", {"path": object()}, "JSON"),
    ],
)
def test_a_bad_call_is_an_error_that_names_the_cause(session, tool, arguments, phrase):
    result = session.call(tool, arguments)
    assert result.status == "error"
    assert phrase in result.output["reason"]
    assert sh(session, "true").status == "ok"


def test_many_threads_share_a_session(session, own_box):
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda n: sh(session, f"echo {n}"), range(32)))
    assert [result.output["stdout"] for result in results] == [f"{n}\n" for n in range(32)]
    assert own_box.cli("audit", "verify").returncode == 0


def test_async_calls_overlap_and_a_cancelled_one_ends_its_command(supervise, own_box):
    def script(text):
        return "process.exec", {"argv": ["sh", "-c", text], "timeout": 30}

    async def main():
        async with supervise() as supervisor, supervisor.session() as session:
            waiting = session.acall(*script("until test -e go; do sleep 0.01; done"))
            results = await asyncio.gather(waiting, session.acall(*script("touch go")))
            assert [result.status for result in results] == ["ok", "ok"]
            task = asyncio.create_task(session.acall(*script("sleep 600.456")))
            await asyncio.to_thread(wait_for, lambda: survivors("sleep 600.456"))
            task.cancel()
            await asyncio.to_thread(wait_for, lambda: not survivors("sleep 600.456"))

    asyncio.run(main())
    assert own_box.entries("tool_end")[-1]["reason"] == "cancelled"


def test_closing_ends_running_calls_and_leaves_nothing(supervise):
    sh((first := supervise()).session(), "true")  # loads whatever stays loaded
    first.close()
    me = psutil.Process()
    before = (me.num_fds(), me.children(), me.num_threads())
    supervisor = supervise()
    session = supervisor.session()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(sh, session, "sleep 600.789")
        wait_for(lambda: survivors("sleep 600.789"))
        supervisor.close()
        assert running.result().output["reason"] == "cancelled"
    with pytest.raises(CanaryboxError, match="closed"):
        sh(session, "true")
    del supervisor, session
    gc.collect()
    wait_for(lambda: (me.num_fds(), me.children(), me.num_threads()) <= before, "all to be freed")


def test_nothing_outlives_a_killed_supervisor(box):
    code = (
        "from canarybox.supervisor import Supervisor\n"
        f"Supervisor().session().call('process.exec', dict(argv=['sleep', '600.{box.uid}1']))"
    )
    process = box.start(box.python, "-c", code)
    wait_for(lambda: survivors(f"sleep 600.{box.uid}1"))
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    wait_for(lambda: not any(map(is_alive, family)))


def test_a_session_survives_the_loss_of_its_helper_or_its_kept_sandbox(session):
    assert sh(session, "true").status == "ok"
    helpers = [it for it in psutil.Process().children() if "helper" in " ".join(it.cmdline())]
    family = [it for helper in helpers for it in (helper, *helper.children(recursive=True))]
    assert helpers
    for helper in helpers:
        os.kill(helper.pid, signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, family)))
    assert sh(session, "true").status == "ok"
    sh(session, "kill -KILL 2; sleep 60", timeout=30)
    assert sh(session, "true").status == "ok"


def test_a_planted_module_is_never_imported_by_the_supervisor(supervise, own_box, monkeypatch):
    own_box.put("mine.py", "")
    monkeypatch.syspath_prepend(own_box.work)
    sh(supervise().session(), "echo 'raise SystemExit' > planted.py")
    assert __import__("mine").__file__ == str(own_box.work / "mine.py")
    del sys.modules["mine"]
    with pytest.raises(ModuleNotFoundError):
        __import__("planted")


def test_under_a_lying_kernel_every_call_is_denied(box):
    code = """
import pyseccomp as s
lie = s.SyscallFilter(s.ALLOW); lie.add_rule(s.ERRNO(0), "landlock_restrict_self"); lie.load()
from canarybox.supervisor import Supervisor
with Supervisor() as supervisor, supervisor.session() as session:
    for _ in range(2):
        print(session.call("filesystem.write", {"path": "ran", "content": ""}).status)
"""
    assert box.call(box.python, "-c", code).stdout == "denied\n" * 2
    assert not (box.work / "ran").exists()
    assert [entry["ok"] for entry in box.entries("probes")] == [False, False]


def test_a_call_that_is_cancelled_while_it_waits_its_turn_never_runs(supervise, own_box):
    async def main():
        async with supervise().session(reuse=True) as session:
            script = "touch /tmp/mark begun; until test -e go; do sleep 0.01; done"
            first = asyncio.create_task(
                session.acall("process.exec", {"argv": ["sh", "-c", script]})
            )
            await asyncio.to_thread(wait_for, (own_box.work / "begun").exists)
            second = asyncio.create_task(
                session.acall("filesystem.write", {"path": "a", "content": ""})
            )
            await asyncio.sleep(0.2)
            second.cancel()
            await asyncio.gather(second, return_exceptions=True)
            first.cancel()
            await asyncio.gather(first, return_exceptions=True)
            assert (await asyncio.to_thread(sh, session, "test -e /tmp/mark")).status == "ok"

    asyncio.run(main())
    assert not (own_box.work / "a").exists()
    (write,) = (it for it in own_box.entries() if it.get("tool") == "filesystem.write")
    assert (write["event"], write["status"]) == ("tool_end", "denied")


def test_a_background_process_may_print_after_its_call_has_returned(supervise, own_box):
    session = supervise().session(reuse=True)
    sh(session, "(until test -e go; do sleep 0.01; done; echo late; touch survived) &")
    own_box.put("go")
    wait_for((own_box.work / "survived").exists)


def test_a_script_with_no_first_line_runs_and_a_path_is_text(session, own_box):
    result = session.call("process.exec", {"argv": [own_box.put("bare", "echo ran", 0o755)]})
    assert (result.status, result.output["stdout"]) == ("ok", "ran\n")


def test_what_the_log_could_not_hold_is_refused_before_it_runs(session, own_box):
    deep = json.loads("[" * 120 + "]" * 120)
    assert session.call("process.exec", {"argv": ["touch", "ran"]}, tokens=deep).status == "error"
    write = {"path": "ran", "content": "", "encoding": "\udcff"}
    assert (
        session.call("filesystem.write", write).action == own_box.entries("tool_end")[0]["action"]
    )
    assert not (own_box.work / "ran").exists()


def test_a_lack_of_descriptors_is_named(supervise):
    supervisor, limits = supervise(), resource.getrlimit(resource.RLIMIT_NOFILE)
    supervisor.session().close()
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(CanaryboxError, match="cannot open a session: Too many open files"):
            supervisor.session(user_id="u1")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_supervisor_that_is_never_closed_still_ends_its_sessions(own_box):
    own_box.call(own_box.python, "-c", "import canarybox.supervisor as s; s.Supervisor().session()")
    assert [entry["event"] for entry in own_box.entries()[-2:]] == ["session_end", "seal"]
