"""The probes can fail. An outer seccomp filter that answers 0 plays a kernel that lies."""

import errno
import json

import pytest
from harness import assert_refused

LIAR = """
import os, sys, pyseccomp as s
lie = s.SyscallFilter(s.ALLOW)
{}
lie.load()
os.execv(sys.argv[1], sys.argv[1:])
"""


def answer(call, code=0, test=""):
    return f"lie.add_rule(s.ERRNO({code}), {call!r}, {test})\n"


def under(box, lie, *arguments):
    box.ok("true")  # so that the filter is compiled by an honest kernel
    return box.call(box.python, "-c", LIAR.format(lie), box.program, *arguments)


NEW_USER = "s.Arg(0, s.MASKED_EQ, 0x10020000, 0x10020000)"
# What is faked, and guarantees whose own probes must then fail.
LIES = {
    "landlock": (answer("landlock_restrict_self"), {"read", "write", "spawn"}),
    "seccomp": (answer("seccomp", test="s.Arg(0, s.EQ, 1)"), {"syscalls"}),
    "read-only": (answer("mount_setattr"), {"write"}),
    "capabilities": (answer("capset"), {"privileges"}),
    "pivot_root": (answer("pivot_root"), set()),
    "pivot_root and umount": (answer("pivot_root") + answer("umount2"), set()),
    "move_mount": (answer("move_mount"), set()),
    "clone": (answer("clone", test=NEW_USER), set()),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_lying_kernel_gets_the_run_refused_and_logged(box, lie):
    rules, failing = LIES[lie]
    assert_refused(under(box, rules, "run", "--", "touch", "ran"), "refused")
    assert not (box.work / "ran").exists()
    probes = box.entries("probes")[-1]
    assert not probes["ok"]
    assert failing <= {failure["guarantee"] for failure in probes["failures"]}
    assert len(box.entries("tool_start")) == 1
    assert box.entries("tool_end")[-1]["status"] == "denied"
    assert box.cli("audit", "verify").returncode == 0


def test_an_outer_filter_that_tells_no_lie_changes_nothing(box):
    assert under(box, answer("bpf", errno.EPERM), "run", "--", "true").returncode == 0


@pytest.mark.parametrize("lie", ["landlock", "seccomp"])
def test_no_spawn_is_proven_too(box, lie):
    assert_refused(under(box, LIES[lie][0], "run", "--no-spawn", "--", "true"), "spawn")


def test_a_sandbox_that_refuses_everything_proves_nothing(box):
    assert_refused(under(box, answer("landlock_add_rule"), "run", "--", "true"), "could not prove")
    details = [failure["detail"] for failure in box.entries("probes")[-1]["failures"]]
    assert any("inconclusive: the control gave EACCES" in detail for detail in details)


def test_a_mask_that_did_not_take_is_caught_by_that_paths_own_probe(box):
    box.put(".env")
    code = """
from canarybox.sandbox.mounts import Root
mask = Root.mask
Root.mask = lambda self, it: it.path.endswith(".env") or mask(self, it)
from canarybox.supervisor.cli import main
main()
"""
    assert_refused(
        box.call(box.python, "-Ic", code, "run", "cat", ".env"), f"hidden {box.work}/.env"
    )


@pytest.mark.parametrize(
    ("lie", "cause", "fix"),
    [
        (answer("landlock_create_ruleset"), "Landlock", "must allow the landlock calls"),
        (answer("landlock_restrict_self", errno.E2BIG), "Landlock", "cannot be applied"),
        (answer("seccomp", errno.EINVAL, "s.Arg(0, s.EQ, 1)"), "seccomp", "cannot be applied"),
        (answer("clone", errno.EPERM, NEW_USER), "namespaces", "seccomp=unconfined"),
    ],
)
def test_a_layer_that_fails_is_named_with_its_fix_and_never_skipped(box, lie, cause, fix):
    assert_refused(under(box, lie, "run", "--", "echo", "ran"), cause, fix)
    assert box.entries("probes")[-1]["failures"][0]["layer"] == cause
    doctor = under(box, lie, "doctor")
    assert doctor.returncode == 1
    assert fix in doctor.stdout


def test_a_masked_proc_is_named_with_its_fix(box):
    script = f"mount --bind /dev/null /proc/uptime; exec {{drop}} {box.program} run -- echo ran"
    assert_refused(box.in_own_mounts(script), "/proc are masked", "systempaths=unconfined")


def test_apparmors_limit_on_user_namespaces_is_named_with_its_fix(box):
    box.put("liar.py", LIAR.format(answer("mount", errno.EACCES)))
    script = f"""
mount -t tmpfs none /proc/sys/kernel
echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
exec {{drop}} {box.python} liar.py {box.program} run -- echo ran"""
    assert_refused(box.in_own_mounts(script), "AppArmor", "apparmor_restrict_unprivileged_userns=0")


def test_doctor_shows_each_guarantee_with_its_layers_and_probes(box):
    report = json.loads(box.cli("doctor", "--json", cwd=box.home).stdout)
    assert report["ok"]
    assert len(report["guarantees"]) == 7
    text = box.cli("doctor")
    assert text.returncode == 0
    for name, guarantee in report["guarantees"].items():
        assert guarantee["status"] == "proven"
        assert guarantee["probes"]
        (row,) = (line for line in text.stdout.splitlines() if line.startswith(name))
        assert ", ".join(guarantee["layers"]) in row


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--proxy", "socks5://localhost"], "proxy: write it as"),
        (["--publish", "80:none"], "publish:"),
        (["--publish", "8000", "--allow-host", "localhost:8000"], "already leads"),
    ],
)
def test_doctor_fails_for_a_policy_that_run_refuses(box, flags, cause):
    assert_refused(box.cli("run", *flags, "--", "echo", "ran"), cause)
    doctor = box.cli("doctor", *flags)
    assert doctor.returncode == 1
    assert cause in doctor.stdout


def test_doctor_gives_the_notices_that_a_run_would(box):
    doctor = box.cli("doctor", "--json", "--hide", "typo")
    assert json.loads(doctor.stdout)["ok"]
    assert "'typo' matches nothing" in doctor.stderr


def test_doctor_fails_only_what_the_lie_touches(box):
    result = under(box, LIES["seccomp"][0], "doctor", "--json")
    guarantees = json.loads(result.stdout)["guarantees"]
    assert result.returncode == 1
    assert [name for name, it in guarantees.items() if it["status"] != "proven"] == [
        "spawn",
        "syscalls",
    ]
    assert "seccomp" in guarantees["syscalls"]["fix"]
