import pytest
import yaml
from harness import assert_refused

from canarybox.supervisor.policy.file import parse_policy

POLICIES = [
    ("read: []\nwrtie: [a]\n", "p.yaml:2: unknown key 'wrtie'. The nearest is 'write'"),
    ("no-spawn: true\n", "The nearest is 'no_spawn'"),
    ("hide: [a]\nread: []\nhide: [b]\n", "p.yaml:3: repeated key 'hide', first on line 1"),
    ("", "p.yaml:1: the policy is empty"),
    ("# only a comment\n---\n", "the policy is empty"),
    ("- read\n", "p.yaml:1: the policy: expected a mapping, got a list"),
    ("read: data\n", "p.yaml:1: read: expected a list, got text"),
    ("timeout: 5\nhide:\n  - a\n  - [b]\n", "p.yaml:4: hide[1]: expected text"),
    ("timeout: 0\n", "p.yaml:1: timeout"),
    ("timeout: .nan\n", "p.yaml:1: timeout"),
    ("no_spawn: maybe\n", "p.yaml:1: no_spawn"),
    ("env: ['=x']\n", "p.yaml:1: env[0]: expected NAME or NAME=VALUE"),
    ('env: ["A=\\0"]\n', "p.yaml:1: env[0]: expected NAME or NAME=VALUE"),
    ("read: ['']\n", "p.yaml:1: read[0]: expected a path, which is not empty"),
    ("timeout: 010\n", "p.yaml:1: YAML does not read 010 as a decimal"),
    ("timeout: 0x10\n", "p.yaml:1: YAML does not read 0x10 as a decimal"),
    ("hide:\n  - a\n\t\t\t- b\n", "p.yaml:3: not valid YAML"),
    ("timeout: 1:30\n", "p.yaml:1: YAML does not read 1:30 as a decimal"),
    ("hide:\n- *.pem\n", "Put text that starts with * in quotes"),
    ("hide: [*key]\n", "Put text that starts with * in quotes"),
    ("tools:\n\tt: {}\n", "Use spaces, not tabs"),
    ("# é é é é\ntimeout: 5\n\x1a", "p.yaml:3: not valid YAML: it holds the control character"),
    ("read:\n  - /usr\n  - missing\n", "p.yaml:3: cannot grant read on missing: No such file"),
    ('read: ["a\\0b"]\n', "p.yaml:1: read[0]"),
    ("read:\n\t- a\n", "p.yaml:2: not valid YAML"),
    ("read: []\n---\nhide: []\n", "p.yaml:2: not valid YAML"),
    ("read: !!python/object/apply:os.getcwd []\n", "p.yaml:1: not valid YAML"),
    ("read: &a [*a]\n", "holds itself"),
    ("rules:\n- decision: deny\n  tol: x\n", "p.yaml:3: unknown key 'tol'. The nearest is 'tool'"),
    ("rules:\n- decision: block\n", "p.yaml:2: rules[0].decision"),
    ("rules:\n- tool: x\n", "p.yaml:2: rules[0]: object missing required field `decision`"),
    ("rules:\n- decision: deny\n  tool: proces.exec\n", "p.yaml:3: rules[0].tool: no tool"),
    ("rules:\n- {decision: deny, tool: http, arguments: {ur: x}}\n", "The nearest is 'url'"),
    ("rules:\n- {decision: deny, command: '\"'}\n", "cannot read the command"),
    ("rules:\n- decision: evaluate\n", "no `evaluator`"),
    ("agents:\n- {id: a, modules: [{http: [pots]}]}\n", "The nearest is 'http.post'"),
    ("agents:\n- id: a\n- id: a\n", "p.yaml:3: agents[1]: the id 'a' is used twice"),
    ("agents:\n- id: a\n- id: b\n", "Name one with --agent"),
    ("tools:\n  t: {command: [x], write: [/usr]}\n", "which the policy does not grant"),
    (
        "execution: {hooks: [{id: h, on: tool_end,"
        " action: {type: log, fields: {a: '{{tool.nme}}'}}}]}",
        "The nearest is 'tool.name'",
    ),
    (
        "execution: {hooks: [{id: h, on: tool_end, condition: {type: not}, action: {type: log}}]}",
        "takes `condition`",
    ),
    (b"read: []\nhide: [caf\xe9]\n", "p.yaml:2: not valid text. Save the file as UTF-8"),
]


@pytest.mark.parametrize(("text", "message"), POLICIES)
def test_a_bad_policy_gets_one_clear_line(own_box, text, message):
    own_box.put("p.yaml", text)
    assert_refused(own_box.sh("echo ran", "--policy", "p.yaml"), message)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--policy", "missing.yaml"), "missing.yaml: No such file"),
        (("--policy", "."), "Is a directory"),
        (("--policy", ""), "its name is empty"),
        (("--policy", "a", "--policy", "b"), "twice"),
        (("--read", "missing"), "missing: No such file"),
        (("--write", ""), "not a path"),
        (("--read", "/proc"), "has its own"),
        (("--read", "/dev/stdin"), "has its own"),
        (("--hide", "/usr"), "itself needs it"),
        (("--hide", "/proc/cpuinfo"), "itself needs it"),
        (("--proxy", "ftp:x"), "proxy: write it as"),
        (("--timeout", "-1"), "--timeout"),
        (("--timeout", "nan"), "--timeout"),
        (("--env", "=x"), "not a variable's name"),
        (("--hied", "x"), "--hied"),
    ],
)
def test_a_bad_flag_gets_one_clear_line(box, flags, message):
    assert_refused(box.sh("echo ran", *flags), message)


def test_a_missing_command_is_refused(own_box):
    assert_refused(own_box.cli("run", "--"), "no command")


@pytest.mark.parametrize("home", ["file", "file/below", "/proc/none"])
def test_an_unusable_state_folder_is_named(box, home):
    box.put("file")
    assert_refused(box.sh("echo ran", env={"CANARYBOX_HOME": home}), "state folder", home)


def test_a_state_folder_on_a_read_only_disk_is_named(box):
    box.ok("true")
    script = f"mount -o bind,ro {box.state} {box.state}; exec {{drop}} {box.program} run echo ran"
    assert_refused(box.in_own_mounts(script), "state folder", "not writable")


def test_a_policy_in_the_workspace_is_never_picked_up(box):
    secret = box.put(box.outside / "secret")
    for name in ("canarybox.yaml", ".canarybox.yaml", "policy.yaml", "app.yaml"):
        box.put(name, f"read: [{box.outside}]\n")
    assert box.ok(f"cat {secret}", "--policy", "app.yaml") != ""
    assert box.sh(f"cat {secret}").stdout == ""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_builds_the_same_policy_as_flags(own_box, encoding):
    box = own_box
    box.put(box.home / "dä ta/x", "data")
    box.put("2024")
    text = "read:\n  - ~/dä ta\nhide: [2024]  # a name\nenv: [A=1]\ntimeout: 60\nno_spawn: no\n"
    box.put("p.yaml", text.replace("\n", "\r\n").encode(encoding))
    flags = ("--read", "~/dä ta", "--hide", "2024", "--env", "A=1", "--timeout", "60")
    script = "cat ~/d*/x 2024; echo $A"
    assert box.ok(script, "--policy", "p.yaml") == box.ok(script, *flags) == "data1\n"
    from_file, from_flags = box.entries("session_start")
    assert from_file["policy"] == from_flags["policy"]


@pytest.mark.parametrize(
    "text",
    [
        "timeout:\t5\t# seconds\n\t\n\t# a note\nenv: [A=1,\t'B=\t']\t\n",
        '{\n\t"timeout": 5,\n\t"env": [\n\t\t"A=1",\n\t\t"B=\\t"\n\t]\n}\t',
    ],
)
def test_a_tab_that_does_not_indent_a_block_is_a_space(text):
    assert parse_policy("p", text.encode()).policy == {"timeout": 5, "env": ["A=1", "B=\t"]}


@pytest.mark.parametrize(
    ("text", "value"),
    [("\n- A=b \tc", "A=b \tc"), (" [A=b\tc\t]", "A=b\tc"), ("\n- A=b\t\n  c\t# d", "A=b c")],
)
def test_a_tab_in_unquoted_text_is_read_as_libyaml_reads_it(text, value):
    data = f"env:{text}\n".encode()
    assert parse_policy("p", data).policy == yaml.load(data, yaml.CSafeLoader) == {"env": [value]}


@pytest.mark.parametrize("use", ["--policy", "--receipt", "CANARYBOX_HOME", "credential"])
def test_a_path_that_goes_up_from_a_symlink_is_not_guessed_at(own_box, use):
    box = own_box
    box.put(box.outside / "sub/file")
    (box.work / "link").symlink_to(box.outside / "sub")
    box.put("p.yaml", "credentials: {key: {file: link/../x}}")
    for folder in (box.work, box.outside):
        box.put(folder / "x", "timeout: 9")
    flags = ("--policy", "p.yaml") if use == "credential" else (use, "link/../x")
    is_variable = use.isupper()
    result = box.sh("echo ran", env=dict([flags])) if is_variable else box.sh("echo ran", *flags)
    assert_refused(result, f"either {box.outside}/x or {box.work}/x")


def test_a_path_that_goes_up_from_a_plain_folder_works(own_box):
    own_box.put("sub/file")
    own_box.put("p.yaml", "env: [A=1]")
    assert own_box.ok("echo $A", "--policy", "sub/../p.yaml") == "1\n"


def test_a_policy_in_a_deleted_folder_is_named(own_box):
    script = f"mkdir gone; cd gone; rmdir ../gone; {own_box.program} run --policy p.yaml true"
    assert_refused(own_box.call("sh", "-c", script), "p.yaml: the current folder has been deleted")


def test_flags_add_to_a_files_lists(own_box):
    own_box.put("p.yaml", "env: [A=1]\ntimeout: 0.001\n")
    flags = ("--policy", "p.yaml", "--env", "B=2", "--timeout", "60")
    assert own_box.ok("sleep 0.1; echo $A$B", *flags) == "12\n"
