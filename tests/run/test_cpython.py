"""A suite that we did not write gives the same results inside as outside."""

import json
from pathlib import Path

import pytest
from harness import ROOT
from stress.scale import scaled

# The long form's two take minutes. The part kept uses real sockets, pipes, signals and children.
MODULES = [
    *scaled(["test_asyncio.test_events"], ["test_asyncio", "test_multiprocessing_fork"]),
    *("test_signal", "test_subprocess", "test_os", "test_tempfile", "test_shutil"),
]
# Deliberate refusals, which the docs list under these very names.
REFUSED = {
    "root": {
        "test_chown_with_root",
        "test_copyxattr",
        "test_copyxattr_symlinks",
        "test_copy2_xattr",
    },
    "user": {"test_chown_without_permission", "test_user", "test_group"},
}
# Skipped outside because root overrides every mode, which it cannot do inside.
GAINED = {"test_non_matching_mode", "test_on_error", "test_read_only_directory"}


def both_sides(box, module, *only):
    command = (box.python, box.work / "driver.py", module, "report", *only)
    wrapped = (box.program, "run", "--read", "../driver.py", *command)
    runs = [box.start(*command, cwd=box.work / "out"), box.start(*wrapped, cwd=box.work / "in")]
    for process in runs:
        _, errors = process.communicate(timeout=900)
        assert process.returncode == 0, errors
    return [json.loads((box.work / side / "report").read_text()) for side in ("out", "in")]


@pytest.mark.early
@pytest.mark.parametrize("module", MODULES)
def test_cpythons_tests_agree(box, module):
    box.put("driver.py", Path(__file__).with_name("cpython_suite.py").read_text())
    box.host("mkdir in out")
    outside, inside = both_sides(box, module)
    assert sum(kind == "passed" for kind, _ in inside.values()) > 30
    assert outside.keys() == inside.keys()
    expected = REFUSED["user"] if box.uid else REFUSED["root"] | GAINED
    names = [name for name in inside if name.rpartition(".")[2] not in expected]
    # Some of these tests race a clock, and on a busy machine lose on either side.
    for is_last in (False, False, True):
        names = [name for name in names if outside[name][0] != inside[name][0]]
        if names and not is_last:
            outside, inside = both_sides(box, module, *names)
    assert not names, json.dumps({name: (outside[name], inside[name]) for name in names}, indent=1)


def test_the_docs_list_each_deliberate_difference():
    text = (ROOT / "docs/sandbox.md").read_text()
    assert [name for name in GAINED.union(*REFUSED.values()) if f"`{name}`" not in text] == []
