"""A policy that has not changed is not parsed again, and that never shows."""

import os
import runpy
import sys
import time
from types import SimpleNamespace

import pytest
from harness import DECOY, assert_refused

from canarybox.sandbox import cache
from canarybox.supervisor.policy.reading import read_document

RULE = "rules: [{command: %s, decision: deny}]"
POLICY = ("--policy", "p.yaml")


def parses(box, *flags):
    result = box.sh("true", *flags, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0, result.stderr
    return "yaml.loader" in result.stderr


@pytest.mark.parametrize("flags", [POLICY, ("--profile", "claude")])
def test_the_second_launch_loads_no_parser_and_has_the_same_policy(own_box, flags):
    own_box.put("p.yaml", RULE % "uname" + "\ntimeout: 2.5e+3\nenv: [LEVEL=debug]\nmemory: 1G")
    assert [parses(own_box, *flags) for _ in range(2)] == [True, False]
    first, second = own_box.entries("session_start")
    assert first["policy"] == second["policy"]


def test_an_edit_counts_even_with_the_same_size_and_time(own_box):
    path = own_box.put("p.yaml", RULE % "false")
    before = path.stat()
    assert own_box.ok("uname", *POLICY) == "Linux\n"
    path.write_text(RULE % "uname")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "denied `uname`" in own_box.sh("uname", *POLICY).stderr


def test_a_damaged_copy_is_not_obeyed(own_box):
    own_box.put("p.yaml", RULE % "uname")
    own_box.ok("true", *POLICY)
    (copy,) = own_box.state.glob("cache/policy-*")
    copy.write_bytes(copy.read_bytes()[:-20] + bytes(20))
    assert "denied `uname`" in own_box.sh("uname", *POLICY).stderr


def test_a_complaint_about_a_path_still_names_its_line(own_box):
    own_box.put("p.yaml", "timeout: 9\nread: [../outside/gone]")
    for _ in range(2):
        assert_refused(own_box.sh("true", *POLICY), "p.yaml:2")


@pytest.mark.parametrize(
    "policy",
    [
        f"env: [VALUE={DECOY}]",
        f"proxy: http://user:{DECOY}@127.0.0.1:9",
        f"files: {{~/.netrc: {DECOY}}}",
        f"tools: {{mine: {{command: [echo, {DECOY}]}}}}",
        RULE % f"mysql -p{DECOY}",
        f"<<: {{env: [VALUE={DECOY}]}}\nenv: [VALUE=1]",
    ],
)
def test_the_copy_shows_none_of_a_policys_secrets(own_box, policy):
    own_box.put("p.yaml", policy)
    own_box.ok("true", *POLICY)
    kept = [it.read_bytes() for it in own_box.state.rglob("*") if it.is_file()]
    assert list(own_box.state.glob("cache/policy-*"))
    assert not any(DECOY.encode() in content for content in kept)


def test_a_policy_from_a_pipe_is_not_kept(own_box):
    own_box.ok("true", "--policy", "/dev/stdin", input="timeout: 9")
    assert not list(own_box.state.glob("cache/policy-*"))


def test_policies_under_ever_new_names_take_no_more_than_256_files(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "loaded_code", dict)  # pytest's modules are thousands of files
    for number in range(600):
        (path := tmp_path / f"{number}.yaml").write_text(f"pids: {number + 1}")
        assert read_document(str(path), str(tmp_path)).policy == {"pids": number + 1}
    assert 200 < len(list(tmp_path.glob("cache/*"))) <= 256


def test_a_change_to_any_code_that_was_loaded_outdates_a_result(tmp_path, monkeypatch):
    (maker := tmp_path / "maker.py").write_text("answer = 1")
    made = []

    def make():
        monkeypatch.setitem(sys.modules, "maker", SimpleNamespace(__file__=str(maker)))
        made.append(runpy.run_path(str(maker))["answer"])
        return made[-1]

    def ask_twice(started):
        monkeypatch.setattr(cache, "STARTED", started)
        made.clear()
        return [cache.cached(str(tmp_path), "kind", "name", (), make) for _ in range(2)], len(made)

    assert ask_twice(time.time_ns()) == ([1, 1], 1)
    maker.write_text("answer = 22")
    # What a process from before the change makes is kept for nobody.
    assert ask_twice(maker.stat().st_ctime_ns - 1) == ([22, 22], 2)
    assert ask_twice(time.time_ns()) == ([22, 22], 1)


@pytest.mark.parametrize("kind", ["seccomp", "policy"])
@pytest.mark.parametrize("plant", ["mkfifo", "ln -s $PWD/victim"])
def test_a_link_or_a_fifo_in_the_cache_is_replaced(own_box, kind, plant):
    victim = own_box.put("victim", "kept")
    own_box.put("p.yaml", "timeout: 60")
    own_box.ok("true", *POLICY)
    (copy,) = own_box.state.glob(f"cache/{kind}-*")
    own_box.host(f"rm {copy}; {plant} {copy}")
    assert own_box.ok("echo ran", *POLICY) == "ran\n"
    assert (victim.read_text(), copy.is_file(), copy.is_symlink()) == ("kept", True, False)
