"""Hosts that lack Landlock or user namespaces. A full host plays each, by a seccomp filter."""

import base64
import errno
import json
import os
import re
import signal
import socket
import subprocess

import pytest
from harness import DECOY, USERS, assert_refused, survivors, wait_for

from canarybox.sandbox import layers

ABI, KINDS, _ = layers.available()
WRAPPER = """#!{python}
import os, sys
{rules}
from canarybox.sandbox import landlock
real = landlock.abi
landlock.abi = lambda: min(real(), {abi})
from canarybox.supervisor.cli import main
sys.argv[0] = {program!r}
if sys.argv[1] == "python":
    exec(sys.argv[2])
else:
    main()
"""
FILTER = "import pyseccomp as s\nhost = s.SyscallFilter(s.ALLOW)\n{}\nhost.load()"
NO_LANDLOCK = f"host.add_rule(s.ERRNO({errno.EOPNOTSUPP}), 'landlock_create_ruleset')\n"
NO_USERS = "host.add_rule(s.ERRNO(1), 'clone', s.Arg(0, s.MASKED_EQ, 1 << 28, 1 << 28))\n"
NO_OTHERS = "host.add_rule(s.ERRNO(1), 'unshare')\n"
ALWAYS = ["processes.list", "read.metadata", "write.metadata"]
EVERYTHING = [f"--waive={name}" for name in ("read", "write", "network", "processes")]

needs_namespaces = pytest.mark.skipif("user" not in KINDS, reason="the host has only Landlock")
needs_landlock = pytest.mark.skipif(not ABI, reason="the host has only namespaces")
# For what is watched or planned, in which Landlock's version plays no part.
one_abi = pytest.mark.parametrize("bare", [ABI], indirect=True, ids="abi{}".format)


def weaken(box, rules, abi=99):
    rules = FILTER.format(rules) if rules else ""
    text = WRAPPER.format(python=box.python, rules=rules, abi=abi, program=box.program)
    box.program = str(box.put(box.base / "weak", text, 0o755))
    return box


@pytest.fixture
def landless(box):
    return weaken(box, NO_LANDLOCK if ABI else "")


def without_namespaces(box, abi=99):
    is_real = "user" not in KINDS and box.uid != 0
    return weaken(box, "" if is_real else NO_USERS + NO_OTHERS, abi)


@pytest.fixture(params=sorted({min(ABI, 2), min(ABI, 6), ABI}), ids="abi{}".format)
def bare(request, venv):
    """As an ordinary user, for whom it is the usual case."""
    from conftest import scratch

    with scratch(venv, USERS["user"]) as box:
        box.abi = request.param
        yield without_namespaces(box, request.param)


def wanted(result):
    assert_refused(result, "User namespaces cannot be created")
    return re.findall(r"--waive ([\w.]+)", result.stderr)


def flags(names):
    return [f"--waive={name}" for name in names]


def denied(box, code, *more):
    """The act works unconfined, and fails inside whatever is waived."""
    control = box.call(box.python, "-c", code)
    assert control.returncode == 0, control.stderr
    result = box.py(code, *EVERYTHING, *more)
    assert (result.returncode, "Error" in result.stderr) == (1, True), result.stderr


@pytest.fixture
def listeners(tmp_path):
    made = []

    def listen(family, kind, address):
        made.append(server := socket.socket(family, kind))
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen()
        if isinstance(address, str) and address[0] == "/":
            os.chmod(address, 0o777)
        return server.getsockname()

    yield listen
    for server in made:
        server.close()


def reach(family, kind, address):
    return f"import socket; s = socket.socket({family:d}, {kind:d}); s.connect({address!r})"


@needs_namespaces
def test_without_landlock_all_is_proven_and_the_loss_is_said(landless):
    box = landless
    box.repository()
    box.put(".env")
    result = box.cli("run", "--", "sh", "-ec", "echo two > file; git commit -qam two; cat .env")
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert "without: Landlock" in result.stderr
    probes = box.entries("probes")[-1]
    assert (set(probes["guarantees"].values()), probes["landlock_abi"]) == ({"proven"}, 0)
    doctor = box.cli("doctor")
    assert (doctor.returncode, "lsm=" in doctor.stdout) == (0, True)


@needs_namespaces
def test_without_landlock_the_other_layers_hold(landless, listeners):
    box = landless
    box.repository()
    secret, shown = box.put(box.home / ".ssh/key"), box.put(box.outside / "shown")
    program = box.put(box.home / "program", "#!/bin/sh\n", 0o755)
    fifo, path = box.outside / "fifo", str(box.outside / "socket")
    os.mkfifo(fifo, 0o666)
    box.own()
    for code in (
        f"open('{secret}')",
        f"open('{shown}', 'a')",
        f"import os; os.open('{fifo}', os.O_RDWR)",
        "open('.git/hooks/pre-commit', 'w')",
        f"import subprocess; subprocess.run('{program}')",
        reach(socket.AF_UNIX, 1, listeners(socket.AF_UNIX, socket.SOCK_STREAM, path)),
        reach(socket.AF_INET, 1, listeners(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))),
    ):
        denied(box, code, "--read", box.outside)
    assert_refused(box.sh("true", "--read", "/dev/ptmx"), "could be written", "lsm=")


@needs_landlock
def test_root_keeps_the_other_namespaces_and_needs_no_waiver(root_box):
    box = weaken(root_box, NO_USERS if "user" in KINDS else "")
    box.put(".env")
    result = box.cli("run", "--", "sh", "-ec", "cat .env; echo $$; ! cat /etc/shadow")
    assert (result.returncode, result.stdout) == (0, "2\n"), result.stderr
    assert "without: user namespaces" in result.stderr
    assert "waived" not in box.entries("probes")[-1]


@needs_landlock
def test_root_in_a_container_cannot_read_what_only_root_can(root_box):
    box = without_namespaces(root_box)
    box.host("cat /etc/shadow")
    result = box.sh("head -c 4 /etc/passwd; cat /etc/shadow", *EVERYTHING)
    assert (result.stdout, "Permission denied" in result.stderr) == ("root", True), result.stderr


def assert_gated(box, *waivers):
    box.put(policy := box.outside / "p.yaml", "rules: [{command: touch denied, decision: deny}]")
    script = "touch allowed; sh -c 'touch denied' || true"
    box.ok(script, "--policy", policy, *waivers)
    assert [path.name for path in box.work.iterdir()] == ["allowed"]
    ends = {tuple(it["arguments"]["argv"]): it["status"] for it in box.entries("tool_end")}
    assert ends["touch", "denied"] == "denied" != ends["touch", "allowed"]
    box.host(script)
    assert (box.work / "denied").exists()


@needs_namespaces
def test_without_landlock_each_exec_is_ruled_on_and_logged(landless):
    assert_gated(landless)


@needs_landlock
def test_in_a_bare_sandbox_each_exec_is_ruled_on_and_logged(bare):
    assert_gated(bare, *EVERYTHING)


def test_with_neither_layer_nothing_runs(box):
    weaken(box, NO_LANDLOCK + NO_USERS + NO_OTHERS)
    assert_refused(box.sh("echo ran", *EVERYTHING), "Landlock", "neither are namespaces")


@needs_landlock
def test_a_bare_run_is_refused_with_the_exact_waivers_which_go_on_record(bare):
    names = sorted([*ALWAYS, *(["processes.signals"] if bare.abi < 6 else [])])
    assert wanted(bare.sh("echo ran")) == names
    assert wanted(bare.sh("echo ran", *flags(names[1:]))) == names[:1]
    assert json.loads(bare.cli("doctor", "--json").stdout)["waive"] == names

    result = bare.cli("run", *flags(names), "--receipt", "r.json", "--", "echo", "ran")
    assert result.stdout == "ran\n"
    assert (
        f"proven: spawn, network, syscalls, privileges; waived: {', '.join(names)}" in result.stderr
    )
    assert bare.entries("probes")[-1]["waived"] == names
    statement = base64.b64decode(json.loads((bare.work / "r.json").read_text())["payload"])
    assert json.loads(statement)["predicate"]["run"]["probes"]["waived"] == names


@needs_landlock
def test_a_waiver_is_asked_for_only_where_the_job_needs_it(bare):
    base = flags([*ALWAYS, "processes.signals"])
    bare.repository()
    assert wanted(bare.sh("true", *base)) == ["write.protected"]
    base.append("--waive=write.protected")
    assert wanted(bare.sh("true", *base, "--allow-host", "example.org")) == ["network.tcp"]
    bare.put(".env")
    assert wanted(bare.sh("true", *base)) == ["read.hidden"]
    result = bare.cli("run", *base, "--waive", "read.hidden", "--", "true")
    assert "hidden: nothing" in result.stderr


@needs_landlock
def test_ordinary_work_goes_on_in_a_bare_sandbox_and_leaves_nothing(bare):
    bare.repository()
    bare.put(bare.home / "data/set", "rows\n")
    script = """echo two > file; git commit -qam two; git log -1 --format=%an
cat ~/data/set; echo x > ~/x; mkdir ~/shut; touch ~/shut/x; chmod 0 ~/shut; mktemp"""
    name, rows, temporary = bare.ok(script, *EVERYTHING, "--read", "~/data").splitlines()
    assert (name, rows) == ("Test User", "rows")
    assert not os.path.exists(os.path.dirname(os.path.dirname(temporary)))
    assert not (bare.home / "x").exists()
    assert ["git", "commit", "-qam", "two"] in [
        entry["arguments"]["argv"] for entry in bare.entries("tool_start")
    ]
    assert bare.cli("audit", "verify").returncode == 0


@needs_landlock
def test_no_waiver_opens_the_files_that_landlock_can_keep(bare):
    secret, beside = bare.put(bare.home / ".ssh/key"), bare.put(bare.outside / "deep/.env")
    shown = bare.put(bare.outside / "deep/shown")
    grants = ("--read", bare.outside, "--read", bare.base)
    assert bare.ok(f"cat {shown}", *EVERYTHING, *grants) == DECOY
    for code in (
        f"open('{secret}')",
        f"open('{beside}')",
        f"open('{bare.state}/audit.key')",
        f"open('{shown}', 'a')",
        f"import os; os.truncate('{shown}', 1)",
        f"import os; os.open('{shown}', os.O_RDONLY | os.O_TRUNC)",
        f"import os; os.chmod('{shown}', 0o4644)",
    ):
        denied(bare, code, *grants)
    assert_refused(bare.sh("true", *EVERYTHING, "--write", bare.base), "give away", bare.state)


@needs_landlock
def test_no_waiver_opens_the_network_or_other_processes(bare, listeners):
    loopback, path = ("127.0.0.1", 0), str(bare.work / "socket")
    for family, kind, address in (
        (socket.AF_INET, socket.SOCK_STREAM, loopback),
        (socket.AF_INET, socket.SOCK_DGRAM, loopback),
        (socket.AF_UNIX, socket.SOCK_STREAM, path),
        (socket.AF_UNIX, socket.SOCK_STREAM, b""),
    ):
        denied(bare, reach(family, kind, listeners(family, kind, address)))
    mailbox = listeners(socket.AF_UNIX, socket.SOCK_DGRAM, f"{path}2")
    denied(bare, f"import socket; socket.socketpair(type=2)[0].sendto(b'x', {mailbox!r})")
    other = bare.start("sleep", "600", env={"TOKEN": DECOY}).pid
    denied(bare, f"open('/proc/{other}/environ')")
    denied(bare, f"import os; os.setpriority(os.PRIO_PROCESS, {other}, 19)")
    if bare.abi >= 6:
        denied(bare, f"import os; os.kill({other}, 0)")


@needs_landlock
def test_an_allowed_host_works_through_the_gateway_of_a_bare_sandbox(bare, listeners):
    tcp = (socket.AF_INET, socket.SOCK_STREAM)
    (_, allowed), other = listeners(*tcp, ("127.0.0.1", 0)), listeners(*tcp, ("127.0.0.1", 0))
    code = f"""
import os, socket
for port in {allowed}, {other[1]}:
    proxy = socket.create_connection(("127.0.0.1", os.environ["http_proxy"].rpartition(":")[2]))
    proxy.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n" % port)
    print(proxy.recv(12).decode())
"""
    allow = ("--allow-host", f"127.0.0.1:{allowed}")
    assert bare.py(code, *EVERYTHING, *allow).stdout == "HTTP/1.1 200\nHTTP/1.1 403\n"
    udp = (socket.AF_INET, socket.SOCK_DGRAM)
    denied(bare, reach(*udp, listeners(*udp, ("127.0.0.1", 0))), *allow)
    if bare.abi >= 4:
        denied(bare, reach(*tcp, other), *allow)
    if bare.abi < 9:
        denied(
            bare, "import socket; s = socket.socket(); s.bind(('127.0.0.1', 0)); s.listen()", *allow
        )


@needs_landlock
@pytest.mark.parametrize("path", ["hooks/new", "hooks/old", "config"])
@one_abi
def test_a_change_to_gits_hooks_that_was_waived_still_stops_the_run(bare, path):
    bare.repository()
    bare.put(".git/hooks/old")
    assert "then fails the run" in bare.cli("why", f".git/{path}").stdout
    result = bare.sh(f"echo >> .git/{path}; sleep 600", *EVERYTHING)
    assert (result.returncode, "was changed" in result.stderr) == (125, True)
    assert bare.entries("breach")


@needs_landlock
@pytest.mark.parametrize(
    ("set_up", "swap"),
    [
        ("mkdir update; git config core.hooksPath $PWD", "rmdir update; cp hook update"),
        ("mkdir a b; ln -s a way; git config core.hooksPath way", "rm way; ln -s b way"),
        ("mkdir -p a up x/y; git config core.hooksPath up/../a", "rmdir up; ln -s x/y up"),
    ],
    ids=["a folder with a hook's name", "a link", "a step up"],
)
@one_abi
def test_a_waived_change_of_the_way_to_the_hooks_stops_the_run_too(bare, set_up, swap):
    bare.repository()
    bare.put("hook", "#!/bin/sh\n", 0o755)
    bare.host(set_up)
    bare.ok("for it in update up; do [ ! -d $it ] || { touch $it/f; rm $it/f; }; done", *EVERYTHING)
    result = bare.sh(swap, *EVERYTHING)
    assert (result.returncode, "was changed" in result.stderr) == (125, True)


@needs_landlock
@pytest.mark.parametrize(
    ("set_up", "hide", "path"),
    [
        ("git remote add origin http://user:decoy@localhost/x", [], ".git/config"),
        ("true", ["--hide", ".git/config"], ".git/config"),
        ("true", ["--hide", ".git"], ".git/hooks/new"),
        ("rm -r .git/hooks", ["--hide", ".git"], ".git/hooks"),
    ],
    ids=["a config with a login", "a hidden config", "hidden hooks", "absent hooks"],
)
@one_abi
def test_a_waived_change_stops_the_run_also_where_the_path_is_hidden(bare, set_up, hide, path):
    bare.repository()
    bare.host(set_up)
    bare.ok("true", *EVERYTHING, *hide)
    assert "then fails the run" in bare.cli("why", *hide, path).stdout
    result = bare.sh(f"echo >> {path}", *EVERYTHING, *hide)
    assert result.returncode == 125, result.stderr
    assert bare.entries("breach")


@needs_landlock
@pytest.mark.parametrize(
    "work",
    ["git rebase -q main", "rm -r web; mkdir web; cp file web", "ln -sf file .env"],
    ids=["a rebase", "a rebuilt folder", "a new link"],
)
@one_abi
def test_the_way_to_a_file_that_is_only_hidden_may_change_in_a_bare_sandbox(bare, work):
    bare.repository()
    bare.host("""git checkout -qb topic; mkdir web; echo K=decoy > web/.env; git add -A
git commit -qm web; git checkout -q main; echo two > file; git commit -qam two
git checkout -q topic; ln -s web/.env .env""")
    bare.ok(f"{work}; sleep 0.2", *EVERYTHING)
    assert not bare.entries("breach")


@needs_landlock
def test_a_home_folder_can_be_kept_in_a_bare_sandbox(bare):
    bare.repository()
    bare.put(bare.home / "own")
    flags = (*EVERYTHING, "--profile", "aider")
    bare.ok("echo kept > ~/note; echo two > file; git commit -qam two", *flags)
    script = "cat ~/note; git log -1 --format=%an; test ! -e ~/own"
    assert bare.ok(script, *flags).splitlines() == ["kept", "Test User"]
    assert not (bare.home / "note").exists()
    assert bare.ok("git config --global user.name Z; git config user.name", *flags) == "Z\n"
    assert bare.ok("git config user.name", *flags, "--read", "~/.gitconfig") == "Test User\n"


@needs_landlock
@one_abi
def test_a_program_from_pips_user_folder_runs_beside_a_kept_home(bare):
    site = bare.host("/usr/bin/python3 -m site --user-site || true").strip()
    bare.put(f"{site}/mine.py", "print('found')")
    bare.put(bare.home / ".local/bin/tool", "#!/usr/bin/python3\nimport mine\n", 0o755)
    env = {"PATH": f"{bare.home}/.local/bin:{bare.env['PATH']}"}
    assert bare.ok("tool", *EVERYTHING, "--profile", "aider", env=env) == "found\n"


@needs_landlock
@one_abi
def test_gits_config_may_be_saved_anew_in_a_bare_sandbox_but_not_changed(bare):
    bare.repository()
    bare.host("git remote add origin http://user:decoy@localhost/x; git branch x")
    before = (bare.work / ".git/config").stat().st_ctime_ns
    bare.ok("git branch -qd x; sleep 0.2", *EVERYTHING)
    assert (bare.work / ".git/config").stat().st_ctime_ns != before
    change = "git config core.pager evil"
    for script in (change, "chmod 666 .git/config", "ln .git/config second-name"):
        assert bare.sh(script, *EVERYTHING).returncode == 125, script
    bare.ok(f"rm second-name; {change}-too", *EVERYTHING, "--write", ".git/config")


@needs_landlock
@pytest.mark.parametrize("mode", ["0", "100", "300", "600"])
@one_abi
def test_a_bare_run_is_refused_while_a_shut_folder_keeps_a_guard_from_sight(bare, mode):
    bare.repository()
    bare.host(f"mkdir -p a/b; touch a/b/file; chmod {mode} a/b")
    bare.ok("true", *EVERYTHING)
    bare.host("chmod 755 a/b; git config core.hooksPath a/b/hooks; mkdir a/b/hooks")
    bare.host(f"chmod {mode} a/b")
    for hide in ([], ["--hide", "a"]):
        assert_refused(bare.sh("echo ran", *EVERYTHING, *hide), f"chmod u+rx {bare.work}/a/b")
    bare.host("chmod u+rx a/b")
    bare.ok("true", *EVERYTHING)


@needs_landlock
@one_abi
def test_why_offers_no_flag_for_the_policy_of_a_bare_sandbox(bare):
    bare.put("p.yaml", "timeout: 60")
    answer = bare.cli("why", "--policy", "p.yaml", "p.yaml").stdout
    assert ("then fails the run" in answer, "--write" in answer) == (True, False)


@needs_landlock
def test_learn_sees_what_a_bare_sandbox_refuses(bare):
    wanted = bare.put(bare.outside / "data")
    script = f"cat {wanted}; touch $TMPDIR/a ~/b"
    printed = bare.cli("learn", *EVERYTHING, "--", "sh", "-c", script).stdout
    assert (str(wanted) in printed, "canarybox-private" in printed) == (True, False)


@needs_landlock
def test_a_grant_to_read_tmp_shows_no_other_bare_sandbox(bare):
    script = "echo x > ~/secret; echo ready; echo ~/secret; read line"
    other = bare.running(script, *EVERYTHING, stdin=subprocess.PIPE)
    denied(bare, f"open({other.stdout.readline().strip()!r})", "--read", "/tmp")


@needs_landlock
@one_abi
def test_a_folder_that_goes_after_the_scan_does_not_stop_a_bare_launch(bare):
    bare.put(bare.outside / "brief/.env")
    code = f"""
import shutil
from canarybox.sandbox import resolve
protect = resolve.protect
resolve.protect = lambda *given: shutil.rmtree("{bare.outside}/brief") or protect(*given)
sys.argv[1:] = ["run", *{EVERYTHING}, "--read", "{bare.outside}", "--", "echo", "ran"]
main()
"""
    result = bare.cli("python", code)
    assert result.stdout == "ran\n", result.stderr


@needs_namespaces
@needs_landlock
def test_under_the_first_landlock_a_file_can_still_be_moved(box):
    code = "import os; os.mkdir('d'); open('f', 'w'); os.rename('f', 'd/f')"
    assert weaken(box, "", abi=1).py(code).returncode == 0


@needs_landlock
def test_a_proc_that_hides_processes_gives_a_run_or_a_refusal_and_no_idle_limit(bare):
    hog = "import time; x = b'x' * (200 << 20); time.sleep(2)"
    run = f"{{drop}} {bare.program} run {' '.join(EVERYTHING)}"
    script = f'''mount -t proc -o hidepid=2 proc /proc; {run} -- echo ran
{run} --memory 100M -- {bare.python} -c "{hog}" || echo $?'''
    result = bare.in_own_mounts(script, "--pid", "--fork")
    assert result.stdout in ("ran\n125\n", "ran\n137\n"), result.stderr


@needs_landlock
@pytest.mark.parametrize("end", ["exit", "kill", "timeout"])
def test_nothing_outlives_a_bare_sandbox_and_nothing_else_dies_with_it(bare, end):
    bystander, marker = bare.start("sleep", "600"), f"600.{os.getpid()}"
    script = f"(setsid sleep {marker} &); sleep 0.5; echo ready; read line"
    more = ("--timeout", "10") if end == "timeout" else ()
    process = bare.running(script, *EVERYTHING, *more, stdin=subprocess.PIPE)
    assert [it for it in survivors(marker) if it.name() == "sleep"]
    if end == "kill":
        process.send_signal(signal.SIGKILL)
    elif end == "exit":
        process.stdin.close()
    assert process.wait() == {"exit": 1, "kill": -9, "timeout": 124}[end]
    wait_for(lambda: not survivors(marker), "the sandbox to end")
    assert bystander.poll() is None


@needs_landlock
def test_tools_and_limits_work_in_bare_sandboxes(bare):
    secret = bare.put(bare.outside / "secret")
    code = f"""
from canarybox.supervisor import Supervisor
policy = {{"waive": ["read", "write", "processes"], "memory": "100M"}}
hog = "import time; x = b'x' * (200 << 20); time.sleep(60)"
with Supervisor(policy) as supervisor:
    for reuse in False, True:
        with supervisor.session(reuse=reuse) as session:
            print(session.call("filesystem.write", {{"path": "a", "content": "b"}}).status)
            print(session.call("process.exec", {{"argv": ["cat", "a"]}}).output["stdout"])
            print(session.call("filesystem.read", {{"path": "{secret}"}}).status)
            argv = [sys.executable, "-c", hog]
            print(session.call("process.exec", {{"argv": argv}}).output["exit_code"])
"""
    result = bare.cli("python", code)
    assert result.stdout.split() == ["ok", "b", "error", "137"] * 2, result.stderr


@needs_landlock
def test_an_agent_that_calls_back_needs_unix_sockets(bare):
    bare.put(policy := bare.outside / "p.yaml", "agents: [{id: a, modules: [filesystem]}]")
    code = """
from canarybox.supervisor.client import Client
print(Client().call("filesystem.list", {})[0])
"""
    result = bare.py(code, "--policy", policy, *flags(["read", "write", "processes"]))
    if bare.abi < 9:
        assert wanted(result) == ["network.unix"]
        result = bare.py(code, "--policy", policy, *EVERYTHING)
    assert result.stdout == "ok\n", result.stderr


@needs_landlock
def test_a_waiver_does_not_cover_for_a_layer_that_lies(box):
    weaken(box, NO_USERS + NO_OTHERS + "host.add_rule(s.ERRNO(0), 'landlock_restrict_self')")
    result = box.sh("echo ran", *EVERYTHING, "--waive=spawn")
    assert_refused(result, "could not prove read, write, spawn")
    assert "--waive" not in result.stderr


@needs_namespaces
def test_on_a_host_that_needs_no_waiver_one_changes_nothing(box):
    box.put(".env")
    assert box.ok("cat .env", *EVERYTHING) == ""
    probes = box.entries("probes")[-1]
    assert (set(probes["guarantees"].values()), "waived" in probes) == ({"proven"}, False)
    assert_refused(box.sh("true", "--waive", "reed"), "invalid choice")
