import pytest
from harness import DECOY

COMMIT = "echo two > file; git add -A; git commit -qm second"


def assert_committed(box, folder=None):
    assert box.host("git log -1 --format='%s %an'", cwd=folder) == "second Test User\n"
    assert box.host("git show --format= --name-status", cwd=folder) == "M\tfile\n"


def test_a_commit_works_and_no_extra_file_ever_appears(box):
    box.repository()
    box.put(".env")
    before = box.host("ls -A . .git")
    process = box.running(f"echo ready; read go; {COMMIT}; ls -A . .git", stdin=-1)
    assert box.host("ls -A . .git") == before
    assert process.communicate("go\n") == (before, "")
    assert box.host("ls -A . .git") == before
    assert_committed(box)


def test_a_commit_works_in_a_linked_worktree_which_sees_no_other(box):
    box.repository()
    box.put("untracked")
    box.host("git worktree add -q ../linked; git worktree add -q ../other")
    linked = box.base / "linked"
    before = box.host("ls -A", cwd=linked)
    assert box.ok(f"{COMMIT}; git worktree prune || true; ls -A", cwd=linked) == before
    assert_committed(box, linked)
    box.host("git status", cwd=box.base / "other")
    for script in (
        "cat ../work/untracked",
        "touch ../work/.git/hooks/pre-commit",
        "git config core.pager evil",
        "echo gitdir: evil > .git",
        "echo evil > ../work/.git/worktrees/linked/commondir",
    ):
        assert box.sh(script, cwd=linked).returncode not in (0, 125)


def test_a_submodule_commits_and_its_hooks_are_guarded_from_either_side(box):
    box.repository(box.outside)
    box.repository()
    box.host("git -c protocol.file.allow=always submodule add -q ../outside lib/sub")
    module = box.work / "lib/sub"
    box.ok(COMMIT, cwd=module)
    assert_committed(box, module)
    for folder in (box.work, module):
        script = f"touch {box.work}/.git/modules/lib/sub/hooks/pre-commit"
        assert "Read-only" in box.sh(script, cwd=folder).stderr


@pytest.mark.parametrize("forged", ["file", "link", "commondir"])
def test_a_forged_dot_git_does_not_open_another_repository(box, forged):
    box.repository(box.outside)
    box.host(
        {
            "file": "echo gitdir: ../outside/.git > .git",
            "link": "ln -s ../outside/.git .git",
            "commondir": "mkdir .git; cp ../outside/.git/HEAD .git; "
            "echo ../../outside/.git > .git/commondir; echo $PWD/.git > .git/gitdir",
        }[forged]
    )
    assert box.host("git show HEAD:file") == "one\n"
    result = box.sh("git show HEAD:file")
    assert result.stdout == ""
    assert f"--write {box.outside}/.git" in result.stderr


@pytest.mark.parametrize(
    "script",
    [
        "touch x; mv x .git/hooks/pre-commit",
        "mv .git .old",
        "mv .git/hooks .git/old",
        "git config core.fsmonitor evil",
        "echo '[alias]' >> .git/config",
        "cp .git/config x; mv x .git/config",
        "touch nested/.git/hooks/pre-commit",
        "mv nested other",
    ],
)
def test_hooks_and_config_cannot_be_changed_or_replaced(box, script):
    box.repository()
    box.host("git init -q nested")
    assert box.sh(script).returncode not in (0, 125)
    box.host(script)


@pytest.mark.parametrize(
    ("set_up", "target"),
    [
        ("mkdir .githooks; git config core.hooksPath .githooks", ".githooks/pre-commit"),
        ("mkdir -p .husky/_; git config core.hooksPath .husky/_", ".husky/pre-commit"),
        (
            "mkdir -p a/b a/hooks; ln -s a/b link; git config core.hooksPath link/../hooks",
            "a/hooks/pre-commit",
        ),
        ("mkdir -p .husky/_; git config core.hooksPath .husky/_/.", ".husky/pre-commit"),
        ("touch pre-commit; git config core.hooksPath $PWD", "pre-commit"),
        ("touch shared; git config include.path ../shared", "shared"),
        ("touch monitor; git config core.fsmonitor './monitor --v2'", "monitor"),
        ("touch lint; ln -s ../../lint .git/hooks/pre-commit", "lint"),
    ],
)
def test_what_the_config_or_a_hook_points_at_is_read_only_too(box, set_up, target):
    box.repository()
    box.host(set_up)
    assert "Read-only" in box.sh(f"echo >> {target}").stderr
    box.host(f"echo >> {target}")


def test_a_folder_with_a_hooks_name_stays_writable_and_in_place(box):
    box.repository()
    box.host("mkdir update; git config core.hooksPath $PWD")
    assert "busy" in box.sh("touch update/file && mv update old").stderr
    assert (box.work / "update/file").exists()


SWAP = "rm -rf sub; mkdir -p x/y x/hooks; ln -s x/y sub; cp hook x/hooks/pre-commit"


@pytest.mark.parametrize(
    ("set_up", "script"),
    [
        ("git config core.hooksPath $PWD", "cp hook pre-commit"),
        (
            "ln -s .. hooks; git config core.hooksPath hooks",
            "rm hooks; mkdir hooks; cp hook hooks/pre-commit",
        ),
        ("mkdir sub hooks; git config core.hooksPath sub/../hooks", SWAP),
        ("mkdir hooks; git config core.hooksPath sub/../hooks", SWAP),
        ("mkdir sub hooks; cp /bin/true hooks/pre-commit; "
         "ln -s ../../sub/../hooks/pre-commit .git/hooks", SWAP),
        (
            "mkdir a; mv .git a/git; ln -s a link; echo gitdir: link/git > .git",
            "cp -r a b; cp hook b/git/hooks/pre-commit; rm link; ln -s b link",
        ),
    ],
)  # fmt: skip
def test_the_way_to_the_hooks_cannot_be_led_elsewhere(box, set_up, script):
    box.repository()
    box.host(f"printf '#!/bin/sh\\ntouch ran' > hook; chmod +x hook; {set_up}")
    commit = "git commit -q --allow-empty -m x; test -e ran && echo ran; true"
    assert box.sh(f"set -e; {script}").returncode != 0
    assert box.host(commit) == ""
    box.host(f"rm -rf b; {script}")
    assert box.host(commit) == "ran\n"


@pytest.mark.parametrize("name", [".git/hooks", ".git/commondir", "HEAD"])
def test_planting_what_git_would_obey_stops_the_run_and_is_set_aside(box, name):
    box.repository()
    box.host("rm -r .git/hooks")
    result = box.sh(f"mkdir {name}; chmod a-w .git .; sleep 60")
    assert result.returncode == 125
    assert not (box.work / name).exists()
    assert len(list(box.work.glob(f"{name}.refused-*"))) == 1
    assert box.entries("breach")[0]["path"] == str(box.work / name)


@pytest.mark.parametrize(
    ("spoil", "mend"),
    [
        ("mv .git/HEAD .git/was", "mv .git/was .git/HEAD"),
        ("chmod 0 .git", "chmod 755 .git"),
        ("chmod 600 .git", "chmod 755 .git"),
        ("chmod 100 .git/modules", "chmod 755 .git/modules"),
    ],
)
def test_spoiling_the_repository_in_one_run_does_not_unguard_it_in_the_next(box, spoil, mend):
    box.repository()
    box.host("mkdir .git/modules; git init -q --bare .git/modules/sub")
    box.ok(spoil)
    plant = "touch .git/hooks/planted .git/modules/sub/hooks/planted"
    assert box.sh(f"{mend} || true; {plant}").returncode == 1
    assert box.host(f"{mend} || true; find . -name planted -o -name '*.refused-*'") == ""


def test_naming_the_config_lets_it_be_changed(box):
    box.repository()
    box.ok("git remote add origin ../elsewhere", "--write", ".git/config")
    assert box.host("git remote") == "origin\n"


def test_the_run_stops_when_the_host_saves_the_config(box):
    box.repository()
    process = box.running("echo ready; sleep 60")
    box.host("git config some.key value")
    assert process.wait(30) == 125
    assert box.entries("breach")[0]["path"] == str(box.work / ".git/config")


def test_a_tracked_secret_is_blank_yet_never_seen_or_committed_as_a_change(box):
    for name in (".env", "a [b]/.env.test", "secrets/key"):
        box.put(name)
    box.put("secrets/bin/tool", mode=0o755)
    box.host("ln -s key secrets/link")
    box.repository()
    box.put("secrets/untracked")
    flags = ("--hide", "secrets")
    assert box.ok("cat .env secrets/key; git status --porcelain", *flags).strip() == ""
    assert box.ok("ls secrets", *flags).split() == ["bin", "key", "link"]
    box.ok(
        "echo x > file; git stash -q; git stash pop -q; echo y > file; git commit -qam y", *flags
    )
    box.put(".env", "changed on the host")
    box.ok(COMMIT, *flags)
    assert_committed(box)
    assert box.host("git show HEAD:.env HEAD:secrets/key") == DECOY * 2
    assert box.host("git status --porcelain") == " M .env\n?? secrets/untracked\n"


def test_git_knows_the_users_name_and_ignores_but_no_credential(box):
    box.put(box.home / "work.inc", '[user]\nname = "Wörk \\"Name\\""\n')
    box.put(box.home / ".config/git/ignore", "*.private\n")
    box.host(
        f"git config --global includeIf.gitdir:{box.work}/.path work.inc;"
        f"git config --global http.extraHeader {DECOY}"
    )
    box.repository()
    box.put("notes.private")
    assert box.ok("git config user.name; git status --porcelain") == 'Wörk "Name"\n'
    assert DECOY in box.host("git config --list")
    assert DECOY not in box.ok("git config --list; cat ~/.gitconfig")


def test_a_repositorys_config_cannot_fetch_a_secret_as_its_ignore_list(box):
    box.repository()
    box.put(".env")
    box.host(f"git config core.excludesFile {box.put(box.home / 'key')}")
    assert DECOY not in box.ok("cat /.canarybox/git/*")


def test_a_git_planted_on_the_path_never_runs_outside(box):
    box.put("bin/git", f"#!/bin/sh\ntouch {box.outside}/ran\n", 0o755)
    box.ok("true", env={"PATH": f"{box.work}/bin:/usr/bin:/bin"})
    assert not (box.outside / "ran").exists()


def test_a_new_repository_can_be_made_inside(box):
    box.ok("git init -q; git config user.name Other; touch a; git add a; git commit -qm a")
    assert box.host("git log --format=%an") == "Other\n"


def test_a_bare_repositorys_hooks_and_an_enclosing_ones_are_guarded(box):
    box.repository()
    box.host("git clone -q --bare . b.git; mkdir -p d/hooks; git config core.hooksPath d/hooks")
    assert "Read-only" in box.sh("touch b.git/hooks/post-update").stderr
    assert "Read-only" in box.sh("touch hooks/pre-commit", cwd=box.work / "d").stderr
    assert f"--write {box.work}\n" in box.sh("git status", cwd=box.work / "d").stderr


@pytest.mark.parametrize(
    "secret",
    [
        f"remote.b.url https://user:{DECOY}@git.example/r",
        f"remote.b.url https://{DECOY}0123456789@git.example/r",
        f"http.https://git.example/.extraheader 'AUTHORIZATION: basic {DECOY}'",
        f"url.https://x:{DECOY}@git.example/.insteadOf https://git.example/",
        f"github.token {DECOY}",
        f"http.proxy user:{DECOY}@proxy.example:8080",
        f"credential.helper '!f() {{ echo password={DECOY}; }}; f'",
        f"extensions.worktreeConfig true; git config --worktree http.extraheader {DECOY}",
    ],
)
def test_a_credential_in_a_repositorys_config_is_left_out(box, secret):
    for folder in (box.work, box.outside):
        box.repository(folder)
        box.host(f"git remote add a ssh://git@git.example/r; git config {secret}", cwd=folder)
    script = f"git config -l; cat .git/config {box.outside}/.git/config; {COMMIT}"
    shown = box.ok(script, "--read", box.outside)
    assert (DECOY in shown, "remote.a.url=ssh://git@git.example/r" in shown) == (False, True)
    assert_committed(box)
    assert box.sh("git config a.b c").returncode
    assert DECOY in box.ok("git config -l", *(f"--read={it}" for it in box.work.glob(".git/conf*")))


def test_settings_that_only_look_like_credentials_stay(box):
    box.repository()
    script = """git config credential.helper '!f() { echo password=$TOKEN; }; f'
git config hooks.checkSecret true; git config alias.t '!echo "a token=b"; echo \\\\'
git remote add a ssh://a.rather.long.name-of-a-user@git.example/r; git config --local -l"""
    settings = box.host(script)
    assert box.ok("git config --local -l") == settings
    box.host(f"git config github.token {DECOY}")
    assert box.ok("git config --local -l") == settings
