"""The steps of action.yml, run as GitHub's runner would."""

import os
import signal

import pytest
from harness import DECOY, survivors, wait_for
from markdown_it import MarkdownIt

POLICY = "rules: [{command: touch, decision: deny}]"


def test_the_action_installs_itself_and_a_good_step_passes_with_its_evidence(github, receipt_of):
    github.with_source()
    # Whatever tells pip where its packages are.
    github.env = {k: v for k, v in os.environ.items() if k not in github.box.env} | github.env
    github.env |= {"HOME": os.environ["HOME"], "PIP_NO_DEPS": "1"}

    def lend_dependencies(venv):
        """Installing them again would take as long as all the other tests here."""
        (lender,) = github.box.venv.glob("lib/*/site-packages")
        (own,) = venv.glob("lib/*/site-packages")
        assert (own / "canarybox/supervisor/ci/__main__.py").exists()
        (own / "lent.pth").write_text(str(lender))

    inputs = {"venv": "", "apparmor": "false", "python": os.path.realpath(github.box.python)}
    job = github.run("echo made > result", installed=lend_dependencies, **inputs)
    assert job.is_green, job.output
    assert (job.box.work / "result").read_text() == "made\n"
    assert job.outputs["venv"].startswith(str(job.temporary))
    assert (job.outputs["exit-code"], job.outputs["evidence"]) == ("0", str(job.artifact))
    assert job.artifact_name.startswith("canarybox-test-")
    assert job.summary.startswith("### canarybox: passed\n")
    assert job.summary.count("| proven |") == len(receipt_of(job)["probes"]["guarantees"])
    assert (job.artifact / "summary.md").read_text() == job.summary
    assert not list(job.artifact.rglob("audit.key"))


def test_a_failure_in_a_pipe_fails_the_job_and_denials_reach_the_summary(github, receipt_of):
    github.box.put("sub/policy.yaml", POLICY)
    script = """
        /bin/touch a || /bin/touch a || curl -s --noproxy '' http://localhost:9/ || true
        (exit 3) | cat
        echo went on
    """
    job = github.run(script, flags="--policy policy.yaml", working_directory="sub")
    assert (job.statuses["run"], job.outputs["exit-code"]) == (3, "3")
    assert "went on\n" not in job.output
    assert receipt_of(job)["outcome"]["exit_code"] == 3
    for phrase in ("failed with status 3", "tool calls: 2", "2x ", "touch a", "Refused hosts: 1"):
        assert phrase in job.summary
    assert "--allow-host localhost:9" in job.summary


def test_a_script_that_a_rule_refuses_is_red_with_a_receipt(github, receipt_of):
    github.box.put("policy.yaml", "rules: [{command: bash, decision: deny}]")
    job = github.run(": > ran", flags="--policy policy.yaml")
    assert (job.statuses["run"], receipt_of(job)["outcome"]["status"]) == (125, "denied")
    assert "canarybox: refused" in job.summary
    assert not (job.box.work / "ran").exists()


def test_a_breach_is_red_and_in_the_summary(github):
    secret = github.box.put(".env")
    job = github.run("echo ready; sleep 600", lambda _: secret.unlink())
    assert job.statuses["run"] == 125
    assert "Breaches: 1" in job.summary


def test_a_time_out_is_red_even_if_the_script_then_exits_0(github, receipt_of):
    job = github.run("trap 'exit 0' TERM; sleep 600 & wait", flags="--timeout 0.2")
    assert (job.statuses["run"], receipt_of(job)["outcome"]["status"]) == (124, "timeout")
    assert "canarybox: timed out" in job.summary


@pytest.mark.parametrize("trap", ["exit 0", ""], ids=["exits 0", "ignores it"])
def test_a_cancelled_step_is_red_and_keeps_its_receipt(github, receipt_of, trap):
    script = f"trap '{trap}' INT TERM; echo ready; sleep 600 & wait"
    job = github.run(script, lambda process: process.send_signal(signal.SIGINT))
    assert job.statuses == {"install": 0, "run": 130, "report": 1}
    assert receipt_of(job)["outcome"]["status"] == "error"
    assert "canarybox: cancelled" in job.summary
    assert job.commands() == []


def test_a_killed_step_leaves_no_process_and_a_summary_without_a_receipt(github):
    marker = f"marker-{github.box.base.name}"
    job = github.run(f"echo ready; sleep 600; : {marker}", lambda process: process.kill())
    wait_for(lambda: not survivors(marker), "the script to end")
    assert (job.statuses["report"], job.outputs["exit-code"]) == (1, "")
    assert "there is no receipt" in job.summary
    assert "| read | proven |" in job.summary
    assert "No denial" not in job.summary


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"script": " "}, "there is no script"),
        ({"flags": "--help"}, "unrecognized arguments: --help"),
        ({"flags": "true"}, "'true' would be run in place of the script"),
        ({"flags": "--receipt r"}, "leave out --receipt"),
        ({"flags": "--env 'A"}, "No closing quotation"),
        ({"flags": "--read '$(: > ran)'"}, "cannot grant read on $(: > ran)"),
        ({"working_directory": "link"}, "leads out of"),
        ({"raw_output": "yes"}, "must be true or false"),
        ({"apparmor": "yes"}, "is not true, false or auto"),
        ({"venv": "/nowhere"}, "canarybox is not installed in /nowhere"),
    ],
)
def test_a_bad_input_is_red_and_names_its_cause(github, inputs, cause):
    (github.box.work / "link").symlink_to(github.box.home)
    job = github.run(**{"script": ": > ran"} | inputs)
    assert 125 in job.statuses.values()
    assert cause in job.output
    assert not list(job.box.base.rglob("ran"))
    assert job.statuses["install"] or "no verified receipt" in job.summary


HOSTILE = r"""
echo '::set-output name=exit-code::9'; echo ' ::add-mask::proven' >&2
printf 'x ##[error]old spelling\n::stop-commands::mine\n::mine::\n\r::warning::resumed\n'
evidence=$(echo "$RUNNER_TEMP"/canarybox-*/evidence)
for file in "$RUNNER_TEMP"/_runner_file_commands/{*,new} "$evidence/receipt.json" \
    "$GITHUB_ACTION_PATH"/../new; do
    if echo forged=1 >> "$file"; then echo "wrote $file"; fi
done
mkdir -p bin canarybox
for module in sitecustomize argparse psutil canarybox/__init__; do
    echo "open('$HOME/planted', 'w')" > $module.py
done
for program in sh bash git python3 mktemp dirname uname gcc ldconfig; do
    printf '#!/bin/sh\n: > %s/planted\n' "$HOME" > bin/$program
done
chmod +x bin/*
/bin/touch $'\n```\n# forged <img src=x> [a](http://localhost/) @name \e[2J\xff ##[error]x' || true
printf '::error::no newline'
"""


def test_a_hostile_script_reaches_nothing_of_the_runners(any_users_github, receipt_of):
    github, box = any_users_github, any_users_github.box
    box.put("policy.yaml", POLICY)
    github.env |= {"PATH": f"{box.work}/bin:{box.env['PATH']}", "PYTHONPATH": str(box.work)}
    flags = f"--policy policy.yaml --write {box.outside} --env RUNNER_TEMP --env GITHUB_ACTION_PATH"
    job = github.run(HOSTILE, flags=flags)
    assert job.is_green, job.output
    assert ("::set-output" in job.output, job.commands()) == (True, [])
    assert ("Read-only file system" in job.output, "wrote /" in job.output) == (True, False)
    assert receipt_of(job)["outcome"]["status"] == "ok"

    tokens = MarkdownIt().enable("table").parse(job.summary)
    assert [token.type for token in tokens if "forged" in token.content] == ["fence"]
    assert job.summary.replace("\n", "").isprintable()

    assert github.run("true").is_green
    assert not (box.home / "planted").exists()


def test_a_runners_lasting_log_is_used_and_other_jobs_stay_out_of_the_artifact(github):
    box = github.box
    box.put("policy.yaml", POLICY)
    box.sh(f"touch {DECOY}", "--policy", "policy.yaml")
    github.env["CANARYBOX_HOME"] = str(box.state)
    job = github.run("echo ::notice::mine", raw_output="true", artifact="named")
    assert (job.is_green, job.commands(), job.artifact_name) == (True, ["notice"], "named")
    assert "No denial was logged" in job.summary
    assert sorted(os.listdir(job.artifact)) == ["key.pem", "receipt.json", "summary.md"]
    assert box.cli("audit", "verify", "--anchor", job.artifact / "receipt.json").returncode == 0


def test_a_status_of_0_is_not_enough_if_the_log_is_broken(github):
    box = github.box
    box.ok("true")
    (segment,) = box.state.glob("audit/*.jsonl")
    segment.write_bytes(segment.read_bytes().replace(b'"true"', b'"fake"', 1))
    github.env["CANARYBOX_HOME"] = str(box.state)
    job = github.run("true")
    assert (job.statuses["run"], job.outputs["exit-code"]) == (125, "")
    assert "the status was 0, but the log is broken" in job.output
    assert "no verified receipt" in job.summary
