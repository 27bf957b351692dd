"""The plan is a pure function of the spec, and each layer works without the others."""

import errno
import os
import sys
import tempfile

import pytest
from harness import ROOT

from canarybox.sandbox import landlock, privileges, seccomp
from canarybox.sandbox.plan import File, Folder, Pins, landlock_rules, mount_steps, with_masks
from canarybox.sandbox.spec import Bind, Mask, Rule, Spec

WORK = Bind("/h/p/w", "/h/p/w", writable=True)
HOOKS = Bind("/h/p/w/.git/hooks", "/h/p/w/.git/hooks")
SECRET = Mask("/h/p/w/a/.env", False, 0o444)
SPEC = Spec(
    *(
        "/h/p/w",
        "/h",
        {},
        True,
        6,
        [HOOKS, WORK],
        ["/h"],
        {"/h/p/w/link": "x"},
        {},
        [SECRET],
        [],
        [],
    ),
    protected=[HOOKS.path],
    pinned=["/h/p/w/.git", "/h/p/w/a"],
    vacant=[],
)


def test_pins_go_under_the_guards_and_masks_go_on_last():
    planned = with_masks(mount_steps(SPEC), SPEC)
    steps = [step for step in planned if step.path.startswith(WORK.path)]
    pins = Pins(WORK.path, ["/h/p/w/a", "/h/p/w/.git"])
    assert steps == [Folder(WORK.path), WORK, pins, HOOKS, SECRET]


def test_nothing_is_created_in_a_host_folder():
    steps = mount_steps(SPEC._replace(files={"/h/p/w/file": b""}))
    made = [step.path for step in steps if isinstance(step, File | Folder)]
    assert not [path for path in made if path.startswith(f"{WORK.path}/")]


def test_no_rule_reaches_a_host_socket_or_lets_the_root_be_read():
    rules = {rule.path: rule.access for rule in landlock_rules(SPEC)}
    assert rules["/"] == landlock.READ_DIR
    assert not any(access & landlock.RESOLVE_UNIX for access in rules.values())


@pytest.mark.parametrize(
    ("abi", "rights", "scopes"),
    [
        (1, 0x1FFF, 0),
        (2, 0x3FFF, 0),
        (4, 0x7FFF, 0),
        (5, 0xFFFF, 0),
        (8, 0xFFFF, 3),
        (99, 0x1FFFF, 3),
    ],
)
def test_each_abi_handles_all_that_it_can(abi, rights, scopes):
    assert landlock.handled(abi) == (rights, scopes)


@pytest.mark.forked
def test_landlock_alone_stops_a_read(tmp_path):
    for name in ("open", "shut"):
        (tmp_path / name).write_text(name)
    assert (tmp_path / "shut").read_text() == "shut"
    privileges.prctl.set_no_new_privs(1)
    # To report back from the fork, pytest reads its own files and writes a temporary one.
    others = [Rule(os.path.realpath(path), landlock.READ) for path in (sys.base_prefix, ROOT)]
    others.append(Rule(os.path.realpath(tempfile.gettempdir()), landlock.WRITE & ~landlock.READ))
    landlock.restrict([Rule(str(tmp_path / "open"), landlock.READ), *others], landlock.abi())
    assert (tmp_path / "open").read_text() == "open"
    with pytest.raises(PermissionError):
        (tmp_path / "shut").read_text()


@pytest.mark.forked
def test_with_its_listener_gone_the_filter_lets_nothing_execute(tmp_path):
    def attempt():
        with pytest.raises(OSError) as caught:
            os.execv(tmp_path / "missing", ["missing"])
        return caught.value.errno

    assert attempt() == errno.ENOENT
    privileges.prctl.set_no_new_privs(1)
    os.close(seccomp.load(seccomp.filters(SPEC, str(tmp_path))))
    assert attempt() == errno.ENOSYS
