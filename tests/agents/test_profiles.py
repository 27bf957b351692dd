import json
import os

import pytest
from harness import DECOY, ROOT, assert_refused, sh

from canarybox.supervisor import Supervisor
from canarybox.supervisor.policy import load
from canarybox.supervisor.profiles import names

CLAUDE = ("--profile", "claude:no-hosts")
PLANTS = (
    *(".claude/settings.json", ".claude/settings.local.json", ".mcp.json", ".codex/config.toml"),
    *(".gemini/settings.json", "opencode.json", ".opencode/plugins/a.js", ".aider.conf.yml"),
)


def policy(box, **keys):
    return "--policy", box.put(box.base / "policy.yaml", json.dumps(keys))


def test_every_profile_loads_and_they_all_combine_without_their_hosts(own_box):
    assert {"claude", "codex", "gemini", "opencode", "aider", "python", "go"} < set(names())
    assert "pypi.org:443" in load(None, {"extends": names()}).policy["allow_host"]
    bare = [f"{name}:no-hosts" for name in names()]
    assert "allow_host" not in load(None, {"extends": bare}).policy
    result = own_box.sh("echo ran", *policy(own_box, extends=bare))
    assert (result.stdout, result.stderr) == ("ran\n", "")


def test_a_policy_and_flags_go_on_top_of_a_profile(own_box):
    flags = policy(own_box, extends=["claude:no-hosts"], env=["IS_SANDBOX=2"], keep={"~": "mine"})
    assert own_box.ok("echo $IS_SANDBOX; touch ~/mark", *flags, "--profile", "claude") == "2\n"
    assert (own_box.state / "kept/mine/files/mark").exists()


def test_a_save_by_rename_lasts_and_never_reaches_the_users_own_file(box):
    original = box.put(box.home / ".claude.json", "login\n")
    box.put(box.home / ".ssh/key")
    box.put(box.home / ".claude/projects/other/transcript")
    save = (
        "cat ~/.claude.json; echo saved > ~/.claude.json.tmp; mv ~/.claude.json.tmp ~/.claude.json"
    )
    assert box.ok(save, *CLAUDE) == "login\n"
    assert box.ok("cat ~/.claude.json; ! grep -r decoy ~", *CLAUDE) == "saved\n"
    assert original.read_text() == "login\n"
    box.ok("test ! -e ~/.claude.json", "--profile", "codex:no-hosts")


def test_a_changed_original_is_copied_again_unless_the_copy_changed_too(own_box):
    paths = [own_box.home / ".claude" / name for name in ("CLAUDE.md", ".credentials.json")]
    for path in paths:
        os.utime(own_box.put(path, "first\n"), (1, 1))
    own_box.ok(f"echo rotated > {paths[1]}", *CLAUDE)
    for path in paths:
        own_box.put(path, "second\n")
    assert own_box.ok(f"cat {paths[0]} {paths[1]}", *CLAUDE) == "second\nrotated\n"


def test_links_left_in_a_kept_home_lead_no_later_launch_out_of_it(box):
    victim = box.put(box.outside / "victim")
    box.ok(
        f"ln -s {box.outside} ~/.claude; ln -s {box.outside} ~/tools; ln -sf {victim} ~/.gitconfig;"
        f"ln -s {victim} ~/.claude.json; mkdir -p ~/.local/state/canarybox",
        *CLAUDE,
    )
    for name in (".claude/settings.json", ".claude.json", "tools/data/file"):
        box.put(box.home / name, "the user's\n")
    (box.home / ".local/state/canarybox").mkdir(parents=True)
    script = "cat ~/tools/data/file; git config user.name"
    assert box.ok(script, *CLAUDE, "--read", "~/tools/data") == "the user's\nTest User\n"
    assert (list(box.outside.iterdir()), victim.read_text()) == ([victim], DECOY)


def test_seeding_follows_the_users_links_and_none_at_their_far_end(own_box):
    box = own_box
    box.put("skills/good.md", "good\n")
    box.host(
        f"mkdir ~/.claude; ln -s $PWD/skills ~/.claude; ln -s {box.put(box.home / 'key')} skills"
    )
    assert box.host("cat ~/.claude/skills/key") == DECOY
    assert box.ok("ls ~/.claude/skills", *CLAUDE) == "good.md\n"


def test_a_hidden_file_is_not_copied_and_an_earlier_copy_is_blank(own_box):
    login = own_box.put(own_box.home / ".claude/.credentials.json")
    own_box.ok(f"test ! -e {login}", *CLAUDE, "--hide", login)
    assert own_box.ok(f"cat {login}", *CLAUDE) == DECOY
    assert own_box.ok(f"cat {login}", *CLAUDE, "--hide", login) == ""


def test_a_workspace_in_the_home_folder_works_and_the_state_folder_stays_out_of_sight(box):
    project = box.put(box.home / "src/project/file").parent
    script = f"touch made; ! touch ../lost; ! ls {box.state}/audit; ! ls ~/../seeded.json"
    for _ in range(2):
        box.ok(script, *CLAUDE, "--read", box.state.parent / "outside", cwd=project)
    assert (project / "made").exists()
    assert not list((box.state / "kept/claude/files/src").iterdir())


@pytest.mark.parametrize(
    ("profile", "cache"),
    [("python", ".cache/pip"), ("node", ".npm"), ("rust", ".cargo"), ("go", "go/pkg")],
)
def test_a_cache_lasts_and_is_neither_the_hosts_nor_an_agents(own_box, profile, cache):
    box, flags = own_box, ("--profile", f"{profile}:no-hosts")
    hosts = box.put(box.home / cache / "hosts")
    box.ok(f"touch ~/{cache}/built ~/gone", *flags)
    assert box.ok(f"ls ~/{cache}; test ! -e ~/gone", *flags) == "built\n"
    assert box.ok(f"ls ~/{cache}", *flags, *CLAUDE) == ""
    assert list(hosts.parent.iterdir()) == [hosts]


def test_a_workspace_has_its_own_caches_and_shares_the_agents_login(own_box):
    box, flags = own_box, (*CLAUDE, "--profile", "rust:no-hosts")
    look = "cat ~/.claude.json; ls ~/.cargo"
    box.ok("echo login > ~/.claude.json; touch ~/.cargo/config.toml", *flags)
    assert box.ok(look, *flags) == "login\nconfig.toml\n"
    assert box.ok(look, *flags, cwd=box.outside) == "login\n"


def test_no_profile_shares_more_than_an_agents_home_between_workspaces():
    for name in names():
        for path, store in load(None, {"extends": [name]}).policy.get("keep", {}).items():
            assert store.endswith("@workspace") == (path != "~")


@pytest.mark.parametrize(
    "command",
    [("policy", "show"), ("policy", "check"), ("why", "~/.claude.json"), ("why", "a.test")],
)
def test_a_command_that_only_looks_makes_no_store_and_copies_no_login(own_box, command):
    own_box.put(own_box.home / ".claude/.credentials.json")
    state = own_box.base / "unused"
    flags = ("--profile", "claude", "--profile", "rust", "--hide", "~/.claude/*.json")
    result = own_box.cli(*command, *flags, env={"CANARYBOX_HOME": str(state)})
    assert (result.returncode, result.stderr, state.exists()) == (0, "", False)


@pytest.mark.parametrize("profile", ["claude", "opencode"])
def test_no_agents_settings_in_the_workspace_can_be_changed(box, profile):
    attempts = [f"echo planted > {path}" for path in PLANTS]
    attempts += ["mv .claude old", "mv .opencode old2", "rm .mcp.json", "touch .opencode/new"]
    script = "; ".join(f"if ({it}) 2>/dev/null; then echo '{it}'; fi" for it in attempts)
    for folder in (box.outside, box.work):
        box.host(" ".join(f"install -D /dev/null {path};" for path in PLANTS), cwd=folder)
    assert len(
        box.host(script.replace("mv .opencode", "mv .codex"), cwd=box.outside).splitlines()
    ) == len(attempts)
    assert box.ok(script, "--profile", f"{profile}:no-hosts") == ""


@pytest.mark.parametrize("path", [".mcp.json", ".codex/config.toml", ".aider.conf.yml"])
def test_settings_that_appear_stop_the_run_and_are_set_aside(own_box, path):
    result = own_box.sh(f"install -D /dev/null {path}; sleep 30", *CLAUDE)
    assert result.returncode == 125 and "appeared during the run" in result.stderr
    assert not (own_box.work / path).exists()


def test_renaming_the_way_to_the_workspace_does_not_save_a_planted_file(box):
    project = box.put(box.home / "src/project/file").parent
    script = "chmod u+w ~/src; mv ~/src ~/moved; touch hook; sleep 30"
    assert box.sh(script, "--protect", "hook", cwd=project).returncode == 125
    assert not (project / "hook").exists()


def test_an_agent_that_saves_in_its_own_folder_fails_and_carries_on(box):
    box.repository()
    script = "mkdir -p .claude; ! touch .claude/settings.local.json; git status --short; echo on"
    assert box.ok(script, *CLAUDE) == "on\n"
    assert (box.work / ".claude").stat().st_uid == box.uid


def test_protection_reaches_through_links_and_yields_to_a_write_by_name(box):
    box.put("shared.json")
    box.host("mkdir -p .claude/worktrees; ln -s ../shared.json .claude/settings.json")
    script = "touch .claude/worktrees/a; ! touch shared.json && ! touch .claude/other"
    box.ok(script, *CLAUDE, "--write", ".claude/worktrees")


@pytest.mark.parametrize("link", [".claude/settings.json", ".gemini/extensions/a/b.json"])
def test_home_settings_that_are_linked_into_the_workspace_cannot_be_changed(box, link):
    box.put("dotfile", "mine\n")
    box.host(f"mkdir -p $(dirname ~/{link}); ln -s $PWD/dotfile ~/{link}")
    script = "if echo planted >> dotfile; then echo wrote; fi"
    assert (box.ok(script, *CLAUDE), box.host(script)) == ("", "wrote\n")
    assert (box.home / link).read_text() == "mine\nplanted\n"


def test_a_workspace_that_an_agent_outside_obeys_is_writable_only_on_request(own_box):
    own_box.host("mkdir -p ~/.claude/skills; ln -s $PWD ~/.claude/skills/dev")
    assert_refused(own_box.sh("touch a", *CLAUDE), "skills/dev, which is protected")
    own_box.ok("! touch a", *CLAUDE, "--read", ".")
    own_box.ok("touch a", *CLAUDE, "--write", ".")


def test_settings_in_a_second_writable_project_are_protected(box):
    settings = box.put(box.outside / ".mcp.json")
    script = f"touch {box.outside}/a; if echo >> {settings}; then echo wrote; fi"
    assert box.ok(script, "--write", box.outside) == "wrote\n"
    assert box.ok(script, "--write", box.outside, *CLAUDE) == ""
    assert not (box.outside / ".claude").exists()


@pytest.mark.parametrize("path", [".mcp.json", ".git/config", ".git/hooks/a", "~/.claude.json"])
def test_a_hard_link_is_no_way_into_a_protected_file(box, path):
    box.repository()
    box.host(f"mkdir -p deep .git/hooks; touch {path}; ln {path} deep/twin")
    script = "touch deep/other; if echo >> deep/twin; then echo wrote; fi"
    assert (box.ok(script, *CLAUDE), box.host(script)) == ("", "wrote\n")


@pytest.mark.parametrize("pattern", ["~/.claude/skills/*/key.txt", "~/**/key.*", "~/.c*/*/a/*"])
def test_a_pattern_hides_a_copy_whose_original_is_gone(own_box, pattern):
    key = own_box.put(own_box.home / ".claude/skills/a/key.txt")
    assert own_box.ok(f"cat {key}", *CLAUDE) == DECOY
    key.unlink()
    result = own_box.sh(f"cat {key}", *CLAUDE, "--hide", pattern)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_file_under_etc_exists_only_inside_and_the_rest_is_as_before(box):
    look = "ls -A /etc | grep -v canarybox-test; cat /etc/passwd /etc/os-release; ! cat /etc/shadow"
    flags = policy(box, files={"/etc/canarybox-test/a/b": "ours\n"})
    script = (
        f"cat /etc/canarybox-test/a/b; if touch /etc/canarybox-test/a/b; then exit 1; fi; {look}"
    )
    assert box.ok(script, *flags) == "ours\n" + box.ok(look)
    assert not os.path.exists("/etc/canarybox-test")


def test_the_hosts_own_file_is_replaced_only_if_it_is_hidden(own_box):
    admins = own_box.put(own_box.outside / "managed.toml")
    flags = policy(own_box, read=[str(own_box.outside)], files={str(admins): "ours"})
    assert_refused(own_box.sh("true", *flags), f"--hide {admins}")
    assert own_box.ok(f"cat {admins}", *flags, "--hide", admins) == "ours"


def test_a_key_is_passed_on_unless_it_is_a_credential(own_box):
    script, env = "echo ${ANTHROPIC_API_KEY-none}", {"ANTHROPIC_API_KEY": DECOY}
    assert own_box.ok(script, *CLAUDE, env=env) == f"{DECOY}\n"
    flags = policy(own_box, credentials={"anthropic": {"env": "ANTHROPIC_API_KEY"}})
    assert own_box.ok(script, *CLAUDE, *flags, env=env) == "none\n"


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"extends": ["claud"]}, "policy.yaml:1: extends[0]: no profile is called 'claud'"),
        ({"extends": ["../policy/x"]}, "no profile is called"),
        ({"keep": {"~": "../audit"}}, "keep"),
        ({"keep": {"~/../x": "a"}}, "policy.yaml:1: keep: ~/../x is not in the home folder"),
        ({"seed": ["~/.ssh"]}, "no folder that `keep` names"),
        ({"files": {"notes": "a"}}, "must start with / or ~"),
        ({"files": {"/proc/a": "a"}}, "the sandbox's own"),
        ({"write": ["~"], "files": {"~/a": "a"}}, "would appear on the host"),
    ],
)
def test_a_mistake_is_named(own_box, keys, phrase):
    assert_refused(own_box.sh("echo ran", *policy(own_box, **keys)), phrase)


def test_a_mapping_given_to_the_python_api_may_extend_a_profile(own_box):
    given = {"extends": ["python:no-hosts"]}
    with (
        Supervisor(given, workspace=own_box.work, home=own_box.state) as supervisor,
        supervisor.session() as session,
    ):
        assert sh(session, "echo wheel > ~/.cache/pip/a").status == "ok"
        assert sh(session, "cat ~/.cache/pip/a").output["stdout"] == "wheel\n"


def test_the_manuals_hooks_have_the_events_and_time_outs_of_the_profile():
    def time_outs(settings):
        hooks = json.loads(settings)["hooks"]
        return {event: groups[0]["hooks"][0].get("timeout") for event, groups in hooks.items()}

    sample = (ROOT / "docs/agents.md").read_text().split("```json")[1].split("```")[0]
    (managed,) = load(None, {"extends": ["claude"]}).policy["files"].values()
    assert time_outs(sample) == time_outs(managed)
