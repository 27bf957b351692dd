import json
import shlex

import pytest


def why(box, *arguments):
    result = box.cli("why", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_each_verdict_on_a_path_is_what_the_kernel_does_and_each_flag_works(own_box):
    box = own_box
    box.repository()
    for name in (".env", "../outside/data", "../outside/shown/data", "../home/notes"):
        box.put(name)
    box.host("ln -s ../outside/data out; ln -s ../work/file ../outside/in; ln -s data ../outside/l")
    flags = ("--read", box.outside / "shown")
    for path in (
        *("file", ".env", ".git/config", "out", "../home/notes"),
        *("../outside/in", "../outside/l", "../outside/shown/data"),
    ):
        answer = why(box, *flags, path)
        # A write to the private home succeeds, so it is the host's file that must tell.
        scripts = {"read": f"grep -q . {path}", "write": f"test -s {path}; echo >> {path}"}
        for act, script in scripts.items():
            allowed, flag = answer[act]["allowed"], answer[act]["flag"]
            more = [] if allowed else shlex.split(flag)
            assert allowed or box.sh(script, *flags).returncode != 0, (path, act)
            box.ok(script, *flags, *more)


def test_the_deciding_rule_is_named_with_its_file_and_line(own_box):
    own_box.put("key.pem")
    own_box.put("p.yaml", "read: [../outside]\nhide: ['*.pem']\nallow_host: ['*.a.test:443']\n")
    for target, act, rule in (
        ("../outside/absent", "read", ("read", "../outside", "p.yaml:1")),
        ("key.pem", "read", ("hide", "*.pem", "p.yaml:2")),
        ("https://www.a.test/x", "connect", ("allow_host", "*.a.test:443", "p.yaml:3")),
    ):
        assert tuple(why(own_box, "--policy", "p.yaml", target)[act]["rule"].values()) == rule
    assert own_box.cli("why", "--policy", "p.yaml", "../outside/absent").stdout.splitlines() == [
        f"{own_box.outside}/absent (does not exist on this machine)",
        "  read: allowed. It is granted read-only (read: ../outside at p.yaml:1)",
        "  write: refused. It is granted read-only (read: ../outside at p.yaml:1)",
        f"    To allow it: --write {own_box.outside}",
    ]


def test_a_protected_path_that_is_absent_has_a_verdict_too(own_box):
    own_box.repository()
    own_box.host("rm -r .git/hooks")
    for path in (".git/hooks", ".git/hooks/pre-commit", ".envrc"):
        answer = why(own_box, "--protect", ".envrc", path)
        assert (answer["read"]["allowed"], answer["write"]["allowed"]) == (True, False)
        assert own_box.sh(f"mkdir -p {path}", "--protect", ".envrc").returncode == 125


def test_a_protected_path_and_a_kept_folder_are_told_apart_from_the_defaults(own_box):
    own_box.put("Makefile")
    own_box.put("p.yaml", "protect: [Makefile]\nkeep: {~/.tool: tool}\n")
    answer = why(own_box, "--policy", "p.yaml", "Makefile")["write"]
    assert (answer["allowed"], answer["rule"]["key"]) == (False, "protect")
    own_box.ok("echo >> Makefile", "--policy", "p.yaml", *shlex.split(answer["flag"]))
    answer = why(own_box, "--policy", "p.yaml", "~/.tool/new")["write"]
    assert (answer["allowed"], "lasting" in answer["reason"]) == (True, True)


def test_what_no_flag_allows_gets_none_and_a_secret_gets_a_warning(own_box):
    own_box.put("p.yaml", "{}")
    key = own_box.put(own_box.home / ".aws/config")
    for target in (own_box.state / "audit.key", "p.yaml", "/proc/sys/kernel/hostname"):
        answer = why(own_box, "--policy", "p.yaml", target)["write"]
        assert (answer["allowed"], answer["flag"]) == (False, None)
    assert "credentials" in why(own_box, key)["read"]["warning"]
    assert all(why(own_box, path)["write"]["allowed"] for path in ("/dev/stderr", "/tmp/no/such"))
    assert not own_box.state.exists()


@pytest.mark.parametrize(
    ("pattern", "target", "flag"),
    [
        ("a.test:443", "A.test", None),
        ("a.test:443", "http://a.test/", "--allow-host a.test:80"),
        ("*.a.test", "a.test", "--allow-host a.test"),
        ("*", "127.0.0.1:9", "--allow-host 127.0.0.1:9"),
        ("localhost:9", "[::1]:9", None),
    ],
)
def test_a_host_is_judged_by_the_gateways_rules(own_box, pattern, target, flag):
    answer = why(own_box, "--allow-host", pattern, target)["connect"]
    assert (answer["allowed"], answer["flag"]) == (flag is None, flag)


@pytest.mark.parametrize(
    ("target", "phrase"),
    [
        ("", "not a path"),
        ("a.test:0", "not a port"),
        ("ftp://a.test", "http://"),
        ("a b.c", "./a b.c"),
    ],
)
def test_a_bad_target_gets_one_clear_line(own_box, target, phrase):
    result = own_box.cli("why", target)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert phrase in result.stderr
