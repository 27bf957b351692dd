import fcntl
import os
import random
import signal
import time

import psutil
import pytest
from harness import is_held, survivors, wait_for


@pytest.fixture
def nap():
    """A sleep that no other process on the machine is having."""
    return f"sleep 600.{random.SystemRandom().randrange(10**9)}"


def test_a_command_that_kills_itself_exits_as_in_a_shell(box):
    assert box.sh("kill -TERM $$").returncode == 143


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "QUIT", "USR1"])
def test_a_signal_to_the_wrapper_runs_the_commands_trap(box, name):
    process = box.running(f"trap 'echo trapped; exit 42' {name}; echo ready; sleep 60 & wait")
    process.send_signal(signal.Signals[f"SIG{name}"])
    assert process.communicate(timeout=30)[0] == "trapped\n"
    assert process.returncode == 42


@pytest.mark.parametrize("trap", ["", "trap 'exit 0' TERM;"])
def test_a_cancelled_job_never_exits_0(box, trap):
    process = box.running(f"{trap} echo ready; sleep 60 & wait")
    process.terminate()
    assert process.wait(30) == 143
    assert box.entries("tool_end")[-1]["status"] == "error"


def test_nothing_outlives_the_command(box, nap):
    assert box.ok(f"setsid {nap} & (trap '' TERM HUP; {nap}) & echo done") == "done\n"
    assert not survivors(nap)


def test_nothing_outlives_a_killed_wrapper_and_its_pipes_close(box, nap):
    process = box.running(f"setsid {nap} & echo ready; {nap}")
    assert survivors(nap)
    process.kill()
    process.communicate(timeout=30)
    wait_for(lambda: not survivors(nap), "the sandbox to end")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_that_holds_at_any_moment_of_start_up(box, nap, number):
    box.ok("true")
    began = time.monotonic()
    box.ok("true")
    span = time.monotonic() - began
    for step in range(30):
        process = box.start(*box.wrapped(f"{nap} & {nap}"))
        time.sleep(span * step / 25)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=30)[1]
        assert process.returncode in (-number, 128 + number)
    wait_for(lambda: not survivors(nap), "every sandbox to end")
    box.ok("true")
    assert box.cli("audit", "verify").returncode == 0


@pytest.mark.parametrize("trap", ["", "trap '' TERM;", "trap 'exit 0' TERM;", "kill -STOP $$;"])
def test_a_timeout_ends_everything_with_124(box, nap, trap):
    result = box.sh(f"{trap} setsid {nap} & wait", "--timeout", "0.5")
    assert result.returncode == 124
    assert "timed out after 0.5 s" in result.stderr
    assert not survivors(nap)
    assert box.entries("tool_end")[-1]["status"] == "timeout"


def test_orphans_are_reaped(box):
    script = "(true & echo $! > pid); while test -e /proc/$(cat pid); do sleep 0.01; done"
    box.ok(script, "--timeout", "30")


def test_no_signal_from_inside_reaches_the_caller_or_stops_init(box):
    bystander = box.start("sleep", "60")
    box.host(f"kill -0 {bystander.pid}")
    script = f"trap '' TERM; kill 0; kill -KILL {bystander.pid} 1 -1 || true; echo alive"
    assert box.ok(script) == "alive\n"
    assert bystander.poll() is None


def test_signal_dispositions_are_as_without_a_sandbox(box):
    script = "grep -E '^Sig(Blk|Ign)' /proc/self/status"
    wrapped = f"{box.program} run -- {script}"
    for prefix in ("", "nohup "):
        assert box.host(prefix + wrapped) == box.host(prefix + script)


def test_a_reader_that_leaves_ends_the_command_by_sigpipe(box):
    process = box.running("echo ready; exec yes")
    process.stdout.close()
    assert process.wait(30) == 128 + signal.SIGPIPE


def test_a_killed_init_is_a_failure_of_ours(box):
    process = box.running("echo ready; sleep 60")
    (init,) = (child for child in psutil.Process(process.pid).children() if child.children())
    os.kill(init.pid, signal.SIGKILL)
    assert process.wait(30) == 125


def test_the_supervisors_own_limit_on_descriptors_is_not_the_commands_problem(box):
    box.put(
        "many", "ulimit -n; for n in $(seq 150); do sleep 600 & done; sleep 1; ls /proc | wc -l"
    )
    result = box.call("sh", "-c", f"ulimit -Sn 100; {box.program} run --quiet -- sh many")
    limit, count = result.stdout.split()
    assert result.stderr == ""
    assert (limit, int(count) > 150) == ("100", True)


def test_the_command_has_every_cpu_and_no_process_is_left_to_collect(box):
    script = "grep Cpus_allowed_list /proc/self/status"
    adopter = f"""
import os, prctl, psutil, subprocess
prctl.set_child_subreaper(1)
subprocess.run({box.wrapped(script)!r})
assert not psutil.Process().children()"""
    result = box.call(box.python, "-c", adopter)
    assert (result.stdout, result.stderr) == (box.host(script), "")


# The command's first entry is written only once a line has come.
SLOW_LOG = """
import sys
from canarybox.supervisor.pipeline.stages import Pipeline
begin = Pipeline.begin
Pipeline.begin = lambda *given, **options: (sys.stdin.readline(), begin(*given, **options))
from canarybox.supervisor.cli import main
main()
"""


def held_by_a_slow_log(box, *flags):
    process = box.start(box.python, "-c", SLOW_LOG, "run", *flags, "--", "touch", "ran", stdin=-1)
    wait_for(lambda: is_held("touch", box.work))
    return process


def test_the_wait_for_the_log_is_not_charged_to_the_timeout(own_box):
    process = held_by_a_slow_log(own_box, "--timeout", "2")
    time.sleep(2.2)
    process.communicate("\n")
    assert (process.returncode, (own_box.work / "ran").exists()) == (0, True)


def test_a_command_that_is_cancelled_during_that_wait_never_runs(own_box):
    process = held_by_a_slow_log(own_box)
    process.terminate()
    assert "cancelled before it started" in process.communicate("\n")[1]
    assert (process.returncode, (own_box.work / "ran").exists()) == (143, False)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, None])
def test_a_launch_behind_a_stuck_writer_says_so_and_can_be_ended(own_box, number):
    own_box.ok("true")
    with open(own_box.state / "audit.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = own_box.start(own_box.program, "run", "--", "touch", "ran")
        assert "waiting for another process to let go of" in process.stderr.readline()
        if number:
            process.send_signal(number)
            assert process.wait(30) in (-number, 128 + number)
    process.communicate(timeout=30)
    assert (own_box.work / "ran").exists() == (number is None)


OPENS_A_SUPERVISOR = """
import sys
from canarybox.supervisor import Supervisor
Supervisor(tell=lambda text: print(text, file=sys.stderr)).close()
"""


@pytest.mark.parametrize("command", ["canarybox hook < message", "python -P api.py"])
def test_the_other_ways_in_say_so_too(own_box, command):
    own_box.ok("true")
    own_box.put("message", '{"hook_event_name":"PreToolUse","tool_name":"Ls","tool_input":{}}')
    own_box.put("api.py", OPENS_A_SUPERVISOR)
    with open(own_box.state / "audit.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = own_box.start("sh", "-c", f"exec $(dirname {own_box.program})/{command}")
        assert "waiting for another process to let go of" in process.stderr.readline()
    process.communicate(timeout=30)
    assert process.returncode == 0
