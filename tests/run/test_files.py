import os
import shutil
from pathlib import Path

import pytest
from harness import DECOY, OLDER, assert_refused


@pytest.mark.parametrize("name", [".ssh/id_ed25519", ".config/acme/token", "../outside/secret"])
def test_a_decoy_outside_the_workspace_is_unreachable_by_any_road(box, name):
    path = os.path.normpath(box.put(box.home / name))
    box.host(f"ln -s {path} link")
    roads = f"cat {path} link /proc/*/root{path} /proc/*/cwd/../..{path} || true"
    assert DECOY in box.host(roads)
    assert DECOY not in box.ok(roads)


def test_the_callers_environment_and_descriptors_stay_outside(box):
    with box.put(box.outside / "secret").open() as file:
        options = {"env": {"API_KEY": DECOY}, "pass_fds": [file.fileno()]}
        for script in ("env; cat /proc/*/environ /proc/1/environ", f"cat /dev/fd/{file.fileno()}"):
            assert DECOY in box.host(f"{script} || true", **options)
            assert DECOY not in box.ok(f"{script} || true", **options)
        assert box.ok("ls /proc/$$/fd", **options).split() == ["0", "1", "2"]


def test_env_passes_a_variable_on_or_sets_it(box):
    result = box.sh("echo $A $B", "--env", "A", "--env", "B=x=y", "--env", "C", env={"A": "1"})
    assert result.stdout == "1 x=y\n"
    assert "C is not set" in result.stderr


def test_writes_land_in_the_workspace_and_nowhere_else(box):
    box.ok("echo kept > result")
    assert (box.work / "result").read_text() == "kept\n"
    for path in (box.outside / "new", box.base / "new"):
        assert box.sh(f"touch {path}").returncode == 1
        assert not path.exists()
        box.host(f"touch {path}")


def test_home_and_the_temporary_folders_are_private_and_gone_at_exit(box):
    name = f"left-by-{box.base.name}"
    paths = [f"{folder}/{name}" for folder in (box.home, "/tmp", "/var/tmp", "/dev/shm")]
    box.ok(f"touch {' '.join(paths)}")
    assert not any(map(os.path.exists, paths))
    assert box.ok(f"ls {' '.join(paths)} 2>/dev/null || true") == ""


def test_read_and_write_grant_what_they_name_and_no_more(box):
    box.put(box.outside / "in put é/data", "data")
    box.put(box.home / "out/old")
    box.put(box.outside / "secret")
    flags = ("--read", "../outside/in put é", "--write", "~/out")
    assert (
        box.ok("cat ../outside/in*/data; touch ~/out/new; ls ../outside", *flags)
        == "datain put é\n"
    )
    assert (box.home / "out/new").exists()
    for change in ("echo x >>", "chmod 600", "touch", "rm -f", "truncate -s0"):
        assert (
            "Read-only"
            in box.sh(f"{change} ../outside/in*/data".replace("in*", "'in put é'"), *flags).stderr
        )


def test_a_read_grant_in_the_workspace_cannot_be_written_or_swapped(box):
    data = box.put("a/b/data", "data")
    for script in ("echo x > a/b/data", "mv a c", "mv a/b a/c", "rm -r a"):
        assert box.sh(script, "--read", "a/b").returncode != 0
    assert data.read_text() == "data"
    assert box.sh("touch new", "--read", ".").returncode != 0
    box.ok("touch a/b/new", "--read", ".", "--write", "a/b")


def test_a_file_grant_is_written_in_place_and_a_save_by_rename_gets_a_hint(box):
    config = box.put(box.outside / "c.json", "old")
    box.ok(f"printf new > {config}", "--write", config)
    result = box.sh(f"echo x > {config}.tmp; mv {config}.tmp {config}", "--write", config)
    assert result.returncode != 0
    assert f"renaming a sibling over it needs --write {box.outside}" in result.stderr
    assert config.read_text() == "new"


def test_a_grant_through_a_symlink_works_under_both_names(box):
    box.put(box.outside / "real/data", "data")
    box.host("ln -s real ../outside/link")
    assert (
        box.ok("cat ../outside/link/data ../outside/real/data", "--read", "../outside/link")
        == "datadata"
    )


def test_a_symlink_in_the_workspace_cannot_redirect_a_grant(box):
    box.put(box.home / ".ssh/key")
    box.host("ln -s ~/.ssh build")
    assert_refused(box.sh("cat build/key", "--write", "build"), "symlink", box.home / ".ssh")


def test_the_root_and_the_home_folder_are_workspaces_only_by_flag(box):
    assert_refused(box.sh("true", cwd="/"), "--write /")
    assert_refused(box.sh("true", cwd=box.home), "home folder", f"--write {box.home}")
    box.ok("touch made", "--write", ".", cwd=box.home)
    assert (box.home / "made").exists()
    assert box.ok("pwd; test -d /var/lib", "--read", "/", cwd="/") == "/\n"


def test_a_home_folder_inside_the_workspace_stays_private(box):
    box.put(box.home / ".ssh/key")
    assert box.sh("cat home/.ssh/key", cwd=box.base).stdout == ""


@pytest.mark.parametrize("name", [".env", ".env.local", "apps/api/.env.production", "a b/é/.env"])
def test_dotenv_files_are_blank_and_cannot_be_changed_or_moved(box, name):
    path = box.put(name)
    assert box.host(f"cat '{name}'") == DECOY
    assert box.ok(f"cat '{name}'") == ""
    top = name.partition("/")[0]
    for script in (f"echo x > '{name}'", f"rm '{name}'", f"mv '{top}' moved", f"ln '{name}' hard"):
        assert box.sh(script).returncode != 0
    assert path.read_text() == DECOY


def test_templates_and_a_virtual_environment_called_env_stay(box):
    for name in (".env.example", ".env.local.sample", ".env.template", "sub/.env/pyvenv.cfg"):
        box.put(name, "shown")
        assert box.ok(f"cat {name}") == "shown"


def test_a_linked_dotenv_hides_its_target(box):
    box.put("config/prod")
    box.host("ln -s config/prod .env")
    assert box.ok("cat .env config/prod") == ""
    assert box.sh("rm .env").returncode != 0


@pytest.mark.parametrize("mode", ["0", "100", "400"])
def test_closing_a_folder_does_not_keep_its_secret_from_the_next_scan(box, mode):
    box.put("api/.env")
    box.put("node_modules/key")
    flags = ("--hide", "node_modules/key")
    box.ok(f"chmod {mode} api node_modules", *flags)
    assert box.ok("chmod 755 * || true; cat api/.env node_modules/key || true", *flags) == ""


def test_files_move_freely_in_and_out_of_a_folder_that_holds_a_secret(box):
    box.put("api/.env")
    box.put("api/code")
    assert (
        box.py("import os; os.rename('api/code', 'code'); os.link('code', 'api/x')").returncode == 0
    )


def test_naming_a_dotenv_shows_it(box):
    box.put(".env")
    assert box.ok("cat .env", "--read", ".env") == DECOY
    assert box.ok("cat .env", "--read", ".env", "--hide", ".env") == ""


def test_hide_takes_files_folders_and_wildcards(box):
    for name in ("top.pem", "deep/er/key.pem", "secrets/a", "conf/prod.yml", "[odd]"):
        box.put(name)
    box.put("conf/other", "shown")
    flags = [f"--hide={pattern}" for pattern in ("*.pem", "secrets/", "conf/*.yml", "[odd]")]
    assert box.ok("find . -type f -exec cat {} +", *flags) == "shown"
    assert (
        "hidden: [odd], conf/prod.yml, deep/er/key.pem and 2 more"
        in box.cli("run", *flags, "true").stderr
    )


@pytest.mark.parametrize("trick", ["chmod 111 node_modules/keys", "touch '*.pem'"])
def test_one_run_cannot_lift_a_wildcard_for_the_next(box, trick):
    key = box.put("node_modules/keys/a.pem")
    box.ok(trick, "--hide", "*.pem")
    assert box.host(f"cat {key}") == DECOY
    assert box.ok(f"cat {key} || true", "--hide", "*.pem") == ""


def test_a_command_that_shuts_the_workspace_does_not_keep_the_next_search_out(box):
    box.put(".env")
    box.ok("chmod 111 .")
    assert box.host("cat .env") == DECOY
    if box.uid:
        assert_refused(box.sh("cat .env"), f"chmod u+rx {box.work}")
    else:
        assert box.sh("cat .env").stdout == ""


def test_a_wildcard_reaches_the_workspace_through_a_folder_that_cannot_be_listed(box):
    secret = box.put("secret")
    box.base.chmod(0o311)
    assert box.ok("cat secret") == DECOY
    assert box.ok("cat secret", "--hide", f"{box.base}/*/{secret.name}") == ""


@pytest.mark.parametrize(("name", "depth"), [("d" * 200, 21), ("d", 1100)], ids=["long", "deep"])
@pytest.mark.parametrize(("top", "file"), [("src", ".env"), ("node_modules", "a.pem")])
def test_no_depth_takes_a_secret_past_the_search(box, name, depth, top, file):
    down = f"import os\nfor name in [{top!r}] + [{name!r}] * {depth}:\n"
    plant = f"{down} os.mkdir(name); os.chdir(name)\nopen({file!r}, 'w').write({DECOY!r})"
    read = f"print('started')\n{down} os.chdir(name)\nprint(open({file!r}).read())"
    assert box.call(box.python, "-c", plant).returncode == 0
    assert box.call(box.python, "-c", read).stdout.split() == ["started", DECOY]
    assert box.py(read, *["--hide=*.pem"] * (file != ".env")).stdout == "started\n"


def test_a_hide_that_matches_nothing_is_said_aloud_even_when_quiet(box):
    result = box.sh("true", "--hide", "secrest/*")
    assert (result.returncode, result.stderr) == (
        0,
        "canarybox: hide: 'secrest/*' matches nothing\n",
    )


def test_hiding_what_is_granted_is_refused(box):
    assert_refused(box.sh("true", "--hide", "."), "which is granted")


def test_a_name_with_control_codes_stays_text_in_messages(box):
    box.put("\x1b[2J\n/.env")
    assert "hidden: \\x1b[2J\\n/.env\n" in box.cli("run", "true").stderr


@pytest.mark.parametrize("flag", ["--read", "--write"])
def test_the_state_folder_is_invisible_under_any_grant(box, flag):
    box.ok("true")
    assert box.host(f"ls {box.state}") != ""
    assert box.ok(f"ls -A {box.state}", flag, box.base) == ""
    assert box.sh(f"mv {box.state} {box.base}/moved", flag, box.base).returncode != 0
    assert_refused(box.sh("true", flag, box.state / "audit"), "state folder")


def test_the_policy_file_cannot_be_changed_from_inside(box):
    policy = box.put("conf/policy.yaml", "timeout: 60\n")
    box.host("ln -s conf/policy.yaml link.yaml")
    for script in (f"echo 'read: [/]' >> {policy}", "mv conf other", "ln -sf x link.yaml"):
        assert box.sh(script, "--policy", "link.yaml", "--write", policy).returncode not in (0, 125)
    assert (box.work / "link.yaml").read_text() == "timeout: 60\n"


def test_our_own_code_is_read_only_even_in_the_workspace(box):
    venv = Path(shutil.copytree(box.venv, box.work / "venv", symlinks=True))
    box.own()
    (packages,) = venv.glob("lib/*/site-packages")
    launch = (
        venv / "bin/python",
        "-Ic",
        "from canarybox.supervisor.cli import main; main()",
        "run",
    )
    for script in (
        f"echo >> {packages}/canarybox/sandbox/init.py",
        f"touch {packages}/planted.pth",
        "touch venv/bin/canarybox",
        "mv venv old; mv old venv",
    ):
        assert box.call(*launch, "sh", "-ec", script).returncode in (1, 2)
        box.host(script)


@pytest.mark.parametrize(
    "save",
    ["echo new-$DECOY > t; mv t .env", "mv .env old; echo new-$DECOY > .env", "rm .env"],
)
def test_the_run_stops_when_the_host_replaces_a_hidden_file(box, save):
    box.put(".env")
    process = box.running("echo ready; read go; cat .env", stdin=-1)
    box.host(save, env={"DECOY": DECOY})
    assert process.wait(30) == 125
    assert process.stdout.read() == ""
    assert ".env was replaced" in process.stderr.read()
    assert box.entries("breach")[0]["path"] == str(box.work / ".env")


def test_the_run_goes_on_when_the_host_edits_a_hidden_file_in_place(box):
    box.put(".env")
    process = box.running("echo ready; read go; cat .env", stdin=-1)
    box.host("echo more >> .env; touch other; mv other another")
    assert process.communicate("go\n") == ("", "")
    assert process.returncode == 0


@pytest.mark.parametrize("flags", [(), ("--read", "/etc"), ("--read", "/")])
def test_root_cannot_read_what_only_root_can_read(root_box, flags):
    for path in ("/etc/shadow", "/proc/vmallocinfo"):
        assert root_box.host(f"head -c 1 {path}") != ""
        assert "Permission denied" in root_box.sh(f"head -c 1 {path}", *flags).stderr


def test_that_holds_on_a_file_system_without_id_mapping(root_box):
    script = f"""
mount -t ramfs none /opt; chmod 755 /opt; echo public > /opt/public; echo {DECOY} > /opt/private
chmod 600 /opt/private; cat /opt/private >&2
{root_box.program} run --quiet -- cat /opt/public /opt/private"""
    result = root_box.call("unshare", "--mount", "sh", "-ec", script)
    assert result.stdout == "public\n"
    assert result.stderr == f"{DECOY}\ncat: /opt/private: Permission denied\n"


def test_root_cannot_change_the_kernels_settings_or_the_hosts_devices(root_box):
    # Each would write back what is there already.
    for script in (
        "test -w /proc/sys/kernel/core_pattern",
        "chmod --reference=/dev/null /dev/null",
    ):
        assert root_box.sh(script).returncode == 1
    root_box.host("test -w /proc/sys/kernel/core_pattern")


def test_root_works_in_another_users_folder_as_that_user(root_box):
    root_box.repository()
    root_box.put(".env")
    root_box.host("chown -R 1234:1234 .; chmod 700 .")
    assert root_box.ok("cat .env; echo two > file; touch new; git commit -qam fix") == ""
    assert (root_box.work / "new").stat().st_uid == 1234


def test_root_can_unpack_an_archive_of_other_users_files(root_box):
    root_box.host("touch a; tar --owner=1234 --group=1234 -cf a.tar a; rm a")
    root_box.ok("tar -xf a.tar; test -e a")


@pytest.mark.parametrize("abi", [2, 99])
@pytest.mark.parametrize("change", ["os.truncate('/dev/stdin', 0)", "os.fchmod(0, 0o600)"])
def test_a_file_given_as_input_can_only_be_read(box, abi, change):
    path = box.put(box.outside / "input", "a\nb\n")
    code = f"import os; print(os.read(0, 2), open('/dev/stdin').read(), flush=True); {change}"
    with path.open() as file:
        result = box.call(
            box.python, "-Ic", OLDER.format(abi), "run", box.python, "-c", code, stdin=file
        )
        assert (result.stdout, file.read()) == ("b'a\\n' a\nb\n\n", "b\n")
        assert (path.stat().st_size, path.stat().st_mode & 0o777) == (4, 0o644)
        assert box.call(box.python, "-c", code, stdin=file).returncode == 0


def test_a_read_grant_hides_its_dotenv_files_too(box):
    box.put(box.outside / "deep/.env")
    assert box.ok("cat ../outside/deep/.env", "--read", "../outside") == ""


def test_a_grant_of_a_temporary_folder_leaves_the_probes_their_room(box):
    assert box.sh("touch /dev/shm/x", "--read", "/dev/shm").returncode == 1
