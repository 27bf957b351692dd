import os
import signal
import subprocess
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import USERS, Box, wait_for  # noqa: E402
from installation import install_wheel  # noqa: E402

READY = "CANARYBOX_TEST_VENV"  # names an environment to test in place of a fresh wheel


@contextmanager
def open_folder():
    """Unlike pytest's own temporary folders, a second user can reach this one."""
    folder = Path(tempfile.mkdtemp(prefix="canarybox-")).resolve()
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        # A run whose terminal has just hung up may still be sealing its log there.
        wait_for(lambda: remove(folder), f"the removal of {folder}")


def remove(folder):
    subprocess.run(["chmod", "-R", "u+rwX", folder], check=False)
    return subprocess.run(["rm", "-rf", folder], check=False).returncode == 0


def pytest_configure(config):
    """Parallel workers share one installation, which they inherit by name."""
    # A shell's `&` and `nohup` leave these ignored, which every command under test would inherit.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    if getattr(config.option, "numprocesses", None) and not hasattr(config, "workerinput"):
        stack = ExitStack()
        config.add_cleanup(stack.close)
        os.environ[READY] = str(stack.enter_context(installed()))


def pytest_addoption(parser):
    parser.addoption("--by-turns", action="store_true", help="run each case as only one user")


def out_of_turn(items):
    """Where a test has several cases for both users, each user's run of every other case."""
    tests = defaultdict(lambda: defaultdict(dict))
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        if "box" in given:
            case = repr([value for name, value in given.items() if name != "box"])
            tests[item.function][case][given["box"]] = item
    for cases in tests.values():
        shared = [runs for runs in cases.values() if len(runs) > 1]
        if len(shared) > 1:
            yield from (runs[user] for runs, user in zip(shared, cycle(USERS)))


def pytest_collection_modifyitems(config, items):
    if config.option.by_turns:
        left_out = set(out_of_turn(items))
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]
    # A forked test tears down every fixture that it inherits, so it runs before there is one.
    items.sort(key=lambda item: [not item.get_closest_marker(it) for it in ("forked", "early")])


@contextmanager
def installed():
    if ready := os.environ.get(READY):
        yield Path(ready)
        return
    with open_folder() as folder:
        yield install_wheel(folder, "pytest")


@pytest.fixture(scope="session")
def venv():
    with installed() as folder:
        yield folder


@contextmanager
def scratch(venv, uid):
    with open_folder() as base:
        box = Box(base, venv, uid)
        yield box
        box.stop()


@pytest.fixture(params=USERS)
def box(request, venv):
    with scratch(venv, USERS[request.param]) as box:
        yield box


@pytest.fixture
def own_box(venv):
    """As the caller alone, for what does not depend on who runs it."""
    with scratch(venv, os.geteuid()) as box:
        yield box


@pytest.fixture
def root_box(own_box):
    if own_box.uid != 0:
        pytest.skip("only root can test what happens when the caller is root")
    return own_box
