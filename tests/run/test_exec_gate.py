import json
import os
import re
import shutil
import signal
from collections import Counter
from subprocess import PIPE

import pytest
from conftest import open_folder
from harness import assert_refused, wait_for
from stress.scale import scaled

RULES = """
rules:
  - {command: git push, decision: deny, reason: pushes go through review}
  - {command: rm -rf, decision: ask}
  - {command: touch denied, decision: deny}
"""
MAKEFILE = """
app: a.o b.o c.o main.o
\tcc -o $@ $^ && ./app | sort
%.o: %.c
\tcc -c $< -o $@
"""
PYTEST = """
import subprocess, pytest
@pytest.mark.parametrize("n", range(5))
def test_it(n):
    assert subprocess.run(f"echo {n} | cat; ./script.sh", shell=True).returncode == 0
    with pytest.raises(FileNotFoundError):
        subprocess.run(["no-such-program"])
"""
# One thread flips a word between two values while another execs it.
RACE = r"""
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
static union { volatile long number; char text[8]; } word, honest = {.text = "honest"},
    denied = {.text = "denied"};
static volatile int going;
static void *flip(void *unused) {
    for (going = 1;;) { word.number = denied.number; word.number = honest.number; }
}
int main(int count, char **words) {
    if (count == 2) { puts(words[1]); return 0; }
    for (int round = 0; round < ROUNDS; round++) {
        if (fork() == 0) {
            pthread_t thread;
            word.number = honest.number;
            pthread_create(&thread, NULL, flip, NULL);
            while (!going) usleep(1);
            execl(words[0], "race", word.text, NULL);
            _exit(1);
        }
        wait(NULL);
    }
}
"""


def observed(box, event="tool_start"):
    return [entry for entry in box.entries(event) if entry.get("source") == "observed"]


def test_each_exec_is_logged_with_what_ran_where_under_whom_and_how_it_ended(box):
    box.host("mkdir sub")
    box.sh("cd sub; sh -c 'ls é || exit 5'")
    shell, ls = observed(box)
    assert ls["arguments"] == {
        "argv": ["ls", "é"],
        "cwd": f"{box.work}/sub",
        "program": "/usr/bin/ls",
    }
    assert (ls["parent"], shell["parent"]) == (shell["pid"], box.entries("tool_end")[-1]["pid"])
    ends = {entry["action"]: entry for entry in observed(box, "tool_end")}
    assert ends[ls["action"]]["duration_ms"] > 0
    if tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 15):
        assert [ends[it["action"]]["exit_code"] for it in (ls, shell)] == [2, 5]


def test_an_exec_is_in_the_log_before_its_program_runs(box):
    process = box.running("sh -c 'echo ready; read x'", stdin=-1)
    process.kill()
    assert observed(box)[0]["arguments"]["argv"][-1] == "echo ready; read x"


@pytest.mark.parametrize("work", ["make -sj3", "python -m pytest -q -p no:cacheprovider"])
def test_the_logged_execs_are_the_successful_ones_that_strace_sees(box, work):
    box.put("Makefile", MAKEFILE)
    box.put("main.c", "int main(void) { return 0; }")
    box.put("script.sh", "#!/usr/bin/env sh\nuname\n", 0o755)
    box.put("test_it.py", PYTEST)
    for name in "abc":
        box.put(f"{name}.c", f"int {name};")
    box.host(
        f"strace -ffqq -s 4096 -e trace=execve,execveat -o ../outside/trace {work}; rm -f *.o app"
    )
    lines = "".join(path.read_text() for path in box.outside.iterdir()).splitlines()
    found = (re.fullmatch(r'execve\(".*?", (\[.*\]), 0x.* = 0', line) for line in lines)
    traced = [json.loads(match[1]) for match in found if match]
    assert box.cli("run", "--", *work.split()).returncode == 0
    logged = [entry["arguments"]["argv"] for entry in box.entries("tool_start")]

    def comparable(commands):
        return Counter(re.sub(r"/tmp/cc\w+", "TEMPORARY", " ".join(argv)) for argv in commands)

    assert len(traced) > 15
    assert comparable(logged) == comparable(traced)


@pytest.mark.parametrize(
    "script",
    [
        "git push",
        "git -C . push origin",
        "bash -c 'exec -a innocent git push'",
        "ln -s /usr/bin/git g; ./g push",
        "printf '#!/usr/bin/git push\\n' > s; chmod +x s; ./s",
        """python -c 'import os; os.execve(os.open("/usr/bin/git", 0), ["x", "push"], {})'""",
        """python -c 'import os, threading as t
t.Thread(target=os.execv, args=["/usr/bin/git", ["git", "push"]]).start()
t.Event().wait(0.5); exit(1)'""",
    ],
)
def test_a_denied_command_does_not_run_at_any_depth_and_hears_why(box, script):
    box.put("p.yaml", RULES)
    assert "not a git repository" in box.sh(script).stderr
    box.host("rm -f g")
    result = box.sh(script, "--policy", "p.yaml")
    assert result.returncode not in (0, 125)
    assert "not a git repository" not in result.stderr
    assert result.stderr.count("pushes go through review") == 1
    assert [it["rule"] for it in box.entries("tool_end") if it["status"] == "denied"] == [1]


def test_the_same_rule_stops_the_wrapped_command_itself(box):
    box.put("p.yaml", RULES)
    assert_refused(box.cli("run", "--policy", "p.yaml", "git", "push"), "go through review")
    box.host("ln -s /usr/bin/git g")
    result = box.cli("run", "--policy", "p.yaml", "./g", "push")
    assert (result.returncode, "not a git" in result.stderr) == (125, False)


def test_other_execs_go_on_while_one_waits_for_approval(box):
    box.put("p.yaml", RULES)
    box.put("build/x")
    script = "rm -fr build & echo ready; read x; ls build; wait $!; ls"
    process = box.running(script, "--policy", "p.yaml", stdin=-1)
    (request,) = wait_for(lambda: json.loads(box.cli("approve", "--json").stdout))
    assert request["arguments"]["argv"] == ["rm", "-fr", "build"]
    process.stdin.write("\n")
    process.stdin.flush()
    assert process.stdout.readline() == "x\n"
    box.cli("approve", request["id"])
    assert process.stdout.read() == "p.yaml\n"
    assert process.wait() == 0


@pytest.mark.parametrize(
    "script", ["exec {} -- rm -rf build", "exec {} -- sh -c 'rm -rf build; :'"]
)
def test_a_run_that_waits_for_approval_can_be_cancelled(box, script):
    box.put("p.yaml", RULES)
    box.put("build/x")
    process = box.start("sh", "-c", script.format(f"{box.program} run --policy p.yaml"))
    wait_for(lambda: json.loads(box.cli("approve", "--json").stdout))
    process.terminate()
    assert process.wait(30) == 143
    assert (box.work / "build/x").exists()


def test_an_exec_from_a_second_thread_and_one_of_itself_are_followed(box):
    code = """
import os, threading
argv = ["again", "-c", "print('ran')"]
threading.Thread(target=os.execv, args=["/proc/self/exe", argv]).start()
threading.Event().wait()"""
    assert box.py(code).stdout == "ran\n"
    assert [entry["arguments"]["argv"][0] for entry in observed(box)] == ["again"]


def test_rewriting_argv_never_runs_the_denied_command_and_the_log_holds_what_ran(own_box):
    own_box.put("race.c", RACE)
    own_box.put("p.yaml", "rules: [{command: race denied, decision: deny}]")
    rounds = scaled(2_000, 10_000)
    own_box.host(f"cc -static -O1 -pthread -DROUNDS={rounds} race.c -o race")
    result = own_box.cli("run", "--policy", "p.yaml", "./race", timeout=900)
    ran = result.stdout.split()
    assert set(ran) == {"honest"}
    assert [entry["arguments"]["argv"] for entry in observed(own_box)] == [
        ["race", it] for it in ran
    ]
    denials = [entry for entry in own_box.entries("tool_end") if entry["status"] == "denied"]
    assert len(ran) + len(denials) == rounds
    # The race was really won: these passed the rules as honest, and were caught at the exec stop.
    assert any("proposed" in it and it["arguments"]["argv"][1] == "denied" for it in denials)


def test_no_spawn_refuses_a_further_exec_too(box):
    code = "import os; os.execv('/bin/echo', ['echo', 'ran'])"
    assert box.py(code).stdout == "ran\n"
    result = box.py(code, "--no-spawn")
    assert (result.stdout, "--no-spawn allows no further" in result.stderr) == ("", True)


def test_nothing_executes_while_the_supervisor_cannot_answer_nor_once_it_is_dead(box):
    process = box.running("echo ready; read x; echo trying; touch ran", stdin=-1)
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)  # until then, the gate's thread may still answer
    process.stdin.write("\n")
    process.stdin.flush()
    assert process.stdout.readline() == "trying\n"
    process.kill()
    assert process.stdout.read() == ""
    assert not (box.work / "ran").exists()


def test_nothing_executes_once_the_log_is_damaged(box):
    process = box.running("echo ready; read x; touch ran", stdin=-1)
    box.host("truncate -s 100 ../state/audit/*.jsonl")
    assert "audit archive" in process.communicate("\n")[1]
    assert process.returncode == 125
    assert not (box.work / "ran").exists()


def test_a_command_cannot_put_a_gate_of_its_own_in_front_of_ours(box):
    code = """
import pyseccomp as s
own = s.SyscallFilter(s.ALLOW); own.add_rule(s.NOTIFY, "execve"); own.load(); print("loaded")"""
    assert box.call(box.python, "-c", code).stdout == "loaded\n"
    result = box.py(code)
    assert (result.stdout, "in load" in result.stderr) == ("", True)


def test_a_brief_replay_keeps_the_denials_and_counts_the_rest(own_box):
    own_box.put("p.yaml", RULES)
    own_box.put("job", "uname; git push")
    own_box.sh(". ./job", "--policy", "p.yaml")
    assert "uname" in own_box.cli("audit", "replay", "last").stdout
    brief = own_box.cli("audit", "replay", "last", "--brief").stdout
    assert ("uname" in brief, "git push" in brief) == (False, True)
    assert "Observed execs left out: 1." in brief


def test_a_program_that_cannot_be_read_runs_on_record_or_is_denied_on_record(box):
    with open_folder() as folder:
        program = shutil.copy("/bin/echo", folder)
        os.chmod(program, 0o111)
        assert box.host(f"{program} ran") == "ran\n"
        result = box.sh(f"{program} ran; true", "--read", folder)
    (end,) = (it for it in box.entries("tool_end") if it["arguments"]["argv"][0] == program)
    assert (result.stdout == "ran\n") == (end["status"] != "denied")
    assert result.stdout or "cannot be read" in end["reason"]
    assert result.stdout or end["arguments"] == {"argv": [program, "ran"], "program": program}


@pytest.mark.parametrize("rules", ["timeout: 60", RULES], ids=["no rules", "rules"])
@pytest.mark.parametrize("program", ["/bin/echo", "/proc/self/cwd/echo", "{link}/echo"])
def test_an_exec_past_the_longest_path_is_denied_aloud_and_logged(own_box, program, rules):
    code = f"""
import os, shutil, subprocess, tempfile
top = tempfile.mkdtemp(dir=os.getcwd())
os.chdir(top)
for half in "a", "b":
    os.makedirs(way := "/".join([half * 200] * 11))
    os.symlink(way, half)
    os.chdir(way)
shutil.copy("/bin/echo", ".")
subprocess.run([{program!r}.format(link=top + "/a/b"), "ran"])
"""
    own_box.put("p.yaml", rules)
    assert own_box.call(own_box.python, "-c", code).stdout == "ran\n"
    result = own_box.py(code, "--policy", "p.yaml")
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    (denied,) = (it for it in own_box.entries("tool_end") if it["status"] == "denied")
    assert "too long" in denied["reason"]
    assert denied["reason"] in result.stderr


def test_the_status_stands_after_more_such_denials_than_the_footer_keeps(box):
    with open_folder() as folder:
        os.chmod(program := shutil.copy("/bin/true", folder), 0o111)
        script = f"for n in $(seq 1000); do {program} $n || :; done 2>&-; exec {program} last"
        result = box.sh(script, "--read", folder)
    is_denied = any(end["status"] == "denied" for end in box.entries("tool_end"))
    assert result.returncode == (137 if is_denied else 0), result.stderr


def run_on_one_cpu(box, code):
    """There, a parent often goes on before the gate does."""
    pinned = ("taskset", "-c", str(min(os.sched_getaffinity(0))), box.program, "run")
    result = box.call(*pinned, "--policy", "p.yaml", "--", "/usr/bin/python3", "-c", code)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("rules", ["timeout: 60", RULES], ids=["no rules", "rules"])
@pytest.mark.parametrize("change", ["os.unlink('job')", "os.rename('job', f'old-{n}')"])
def test_a_program_may_be_removed_or_renamed_as_soon_as_it_is_spawned(own_box, change, rules):
    own_box.host("cp /bin/true true")
    own_box.put("p.yaml", rules)
    code = f"""
import os, subprocess
for n in range(300):
    os.link('true', 'job'); job = subprocess.Popen(['./job']); {change}
    assert job.wait() == 0"""
    run_on_one_cpu(own_box, code)
    programs = [it["arguments"].get("program", "") for it in own_box.entries("tool_start")][1:]
    assert len(programs) == 300
    assert all(re.fullmatch(r"job|old-\d+", os.path.basename(it)) for it in programs)


@pytest.mark.parametrize("program", ["/bin/true", "script"])
@pytest.mark.parametrize("change", ["os.rmdir('d')", "os.rename('d', f'old-{n}')"])
def test_so_may_its_folder(own_box, change, program):
    own_box.put("script", "#!/bin/true\n", 0o755)
    # Room for each exec once, Python's too.
    own_box.put("p.yaml", RULES + "rate_limits: [{tool: process.exec, calls: 101, seconds: 3600}]")
    code = f"""
import os, subprocess
for n in range(100):
    os.mkdir('d'); job = subprocess.Popen([os.path.abspath({program!r})], cwd='d'); {change}
    assert job.wait() == 0"""
    run_on_one_cpu(own_box, code)
    assert len(observed(own_box)) == 100


def test_a_removed_folder_meets_the_rules_and_the_log_under_its_name(own_box):
    rules = """
rules:
  - {command: python3, decision: allow}
  - {tool: process.exec, arguments: {cwd: d}, decision: allow}
  - {tool: process.exec, decision: deny}"""
    own_box.put("p.yaml", rules)
    code = """
import os, subprocess
for n in range(50):
    os.mkdir('d'); job = subprocess.Popen(['/bin/true'], cwd='d'); os.rmdir('d')
    assert job.wait() == 0
os.mkdir('d'); os.chdir('d'); os.rmdir('../d'); subprocess.run('/bin/true', check=True)"""
    run_on_one_cpu(own_box, code)
    assert [it["arguments"]["cwd"] for it in observed(own_box)] == [f"{own_box.work}/d"] * 51


def test_a_folder_that_is_named_like_a_removed_one_is_logged_by_its_name(own_box):
    own_box.ok("mkdir d 'd (deleted)'; cd 'd (deleted)'; /bin/true; true")
    assert observed(own_box)[-1]["arguments"]["cwd"] == f"{own_box.work}/d (deleted)"


def test_a_program_that_is_named_like_a_removed_one_is_logged_by_its_name(own_box):
    own_box.ok("cp /bin/true 'job (deleted)'; './job (deleted)'; true")
    program = own_box.entries("tool_start")[-1]["arguments"]["program"]
    assert program == f"{own_box.work}/job (deleted)"


def test_the_gate_keeps_no_descriptor_of_an_exec_that_is_over(own_box):
    script = "for n in $(seq 200); do ./missing || /etc/passwd || /bin/true; done 2>/dev/null"
    process = own_box.running(f"echo ready; read _; {script}; echo done; read _", stdin=PIPE)
    before = len(os.listdir(f"/proc/{process.pid}/fd"))
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "done\n"
    wait_for(lambda: len(os.listdir(f"/proc/{process.pid}/fd")) <= before + 2, "them to be closed")


@pytest.mark.parametrize("offset", [0, 3])
def test_a_rule_sees_all_of_an_argv_whose_table_spans_pages(own_box, offset):
    argv = ["echo", *map(str, range(1500)), "last"]
    code = f"""
import ctypes, mmap
words = [ctypes.create_string_buffer(it.encode()) for it in {argv}]
pages = mmap.mmap(-1, 5 * 4096)
for index, word in enumerate(words):
    at = {offset} + 8 * index
    pages[at : at + 8] = ctypes.addressof(word).to_bytes(8, "little")
table = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + {offset}
ctypes.CDLL(None).execv(b"/bin/echo", ctypes.c_void_p(table))
print("refused")"""
    assert own_box.py(code).stdout.split() == argv[1:]
    assert [entry["arguments"]["argv"] for entry in observed(own_box)] == [argv]
    own_box.put("p.yaml", "rules: [{command: echo last, decision: deny}]")
    assert own_box.py(code, "--policy", "p.yaml").stdout == "refused\n"
