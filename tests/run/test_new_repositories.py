"""Git on the host obeys a repository that a command made, without being asked to."""

import pytest
from harness import sh

from canarybox.supervisor import Supervisor

MAKE = "git init -q {0}; git -C {0} commit -q --allow-empty -m x; git add -f {0} 2>/dev/null; "
MONITOR = "git -C {0} config core.fsmonitor 'touch {1}; false'"
HOOK = (
    "cd {0}; touch a; git add a; git commit -qm a; touch -d yesterday a; "
    "printf '#!/bin/sh\\ntouch {1}' > .git/hooks/post-index-change; chmod +x .git/hooks/*"
)
INCLUDE = "git -C {0} config include.path 1; git config -f {0}/.git/1 core.fsmonitor 'touch {1}; :'"
POINTER = "; mv {0}/.git node_modules/g; echo gitdir: $PWD/node_modules/g > {0}/.git"
LFS_HOOK = r"""#!/bin/sh
command -v git-lfs >/dev/null 2>&1 || { printf >&2 "\n%s\n\n" "No 'git-lfs' here."; exit 2; }
git lfs pre-push "$@"
"""


def runs_outside(box, mark):
    box.call("git", "status")
    return mark.exists()


@pytest.mark.parametrize(
    ("folder", "arm"),
    [
        ("sub", MONITOR),
        ("sub", HOOK),
        ("sub", INCLUDE),
        ("sub", MONITOR + POINTER),
        ("sub", MONITOR + "; chmod a-w {0}/.git"),
        ("node_modules/sub", MONITOR),
        ("deep/sub", MONITOR + "; chmod 100 deep"),
    ],
    ids=["monitor", "hook", "include", "pointer", "read-only", "unsearched", "unlistable"],
)
def test_a_new_repository_cannot_make_git_status_run_a_program(box, folder, arm):
    mark = box.outside / "mark"
    script = ("mkdir node_modules; " + MAKE + arm).format(folder, mark)
    box.repository(box.outside)
    box.host(script, cwd=box.outside)
    box.host("git status", cwd=box.outside)
    mark.unlink()

    box.repository()
    result = box.sh(script)
    assert (result.returncode, "move it back" in result.stderr) == (0, True), result.stderr
    assert ".refused-" in box.entries("breach")[0]["reason"]
    assert not runs_outside(box, mark)


@pytest.mark.parametrize(("shut", "left"), [("0 .git .", 0), ("0 .git", 0o755), ("311 .", 0o311)])
def test_nor_can_one_that_the_command_shuts_behind_itself(box, shut, left):
    box.work.chmod(0o755)
    mark = box.outside / "mark"
    script = f"git init -q; {MONITOR.format('.', mark)}; chmod {shut}"
    box.host(script, cwd=box.outside)
    box.host(f"chmod 755 {box.outside} {box.outside}/.git; git -C {box.outside} status")
    mark.unlink()

    assert "move it back" in box.sh(script).stderr
    assert box.work.stat().st_mode & 0o777 == left
    box.host(f"chmod 755 {box.work} {box.work}/.git", cwd=box.home)
    assert not runs_outside(box, mark)


def test_it_cannot_be_armed_over_several_runs(box):
    mark = box.outside / "mark"
    box.repository()
    box.ok("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),node_modules/sub")
    script = ("git init -q {0}; git -C {0} commit -q --allow-empty -m x; " + MONITOR).format(
        "node_modules/sub", mark
    )
    assert "move it back" in box.sh(script).stderr
    assert "move it back" in box.sh("git init -q --bare b; git -C b config core.pager evil").stderr
    assert not runs_outside(box, mark)


def test_a_disarmed_clone_keeps_its_remote_and_loses_no_setting(box):
    box.repository()
    box.ok("git clone -q . copy; git -C copy config core.pager evil")
    assert box.host("git -C copy fetch; git -C copy config core.pager || echo unset") == "unset\n"
    box.host("cd copy; git config a.b c; mv .git/config.refused-* .git/config")
    assert box.host("git -C copy config core.pager") == "evil\n"


def test_ordinary_clones_worktrees_and_the_users_own_settings_are_left_alone(box):
    box.repository()
    box.host("git config core.pager less; git init -q own; git -C own config alias.s '!true'")
    script = """git clone -q . copy; git worktree add -q tree; cd copy
git config pull.rebase true; git config gc.auto 0; git config user.name A; git switch -qc b
git config merge.conflictstyle diff3; git config remote.origin.gh-resolved base
git clone -q --filter=blob:none file://$PWD ../partial; cp ../lfs .git/hooks/pre-push
git -c protocol.file.allow=always submodule -q add ../tree module"""
    box.put("lfs", LFS_HOOK)
    box.ok(script)
    box.ok("git config core.editor vi", "--write", ".git/config")
    assert not list(box.work.rglob("*.refused-*"))


@pytest.mark.parametrize("reuse", [False, True])
def test_a_tool_calls_repository_is_disarmed_too(own_box, monkeypatch, reuse):
    box, mark = own_box, own_box.outside / "mark"
    box.repository()
    monkeypatch.chdir(box.work)
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)
    with Supervisor() as supervisor, supervisor.session(reuse=reuse) as session:
        assert sh(session, "true").status == "ok"
        result = sh(session, (MAKE + MONITOR).format("sub", mark))
        assert (result.status, "notices" in result.output) == ("ok", not reuse)
    assert [entry["path"] for entry in box.entries("breach")] == [f"{box.work}/sub/.git/config"]
    assert not runs_outside(box, mark)
