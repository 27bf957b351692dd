"""The launch path imports private modules of Python's, which any release may change.

The other tests run on one Python. These go once through each way in, on the newest.
"""

import json
import os
import shutil
import subprocess

import pytest
from conftest import open_folder, scratch
from installation import copy_source

POLICY = "rules: [{command: touch, decision: deny}]"
APPLICATION = """
from canarybox.supervisor import Supervisor
with Supervisor() as supervisor:
    for reuse in False, True:
        with supervisor.session(reuse=reuse) as session:
            print(session.call("filesystem.write", {"path": "note", "content": str(reuse)}).status)
            print(session.call("process.exec", {"argv": ["cat", "note"]}).output["stdout"])
"""
REPORT = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "session_id": "s"}


@pytest.fixture
def newest():
    python = shutil.which("newest-python")
    assert python, "run `make test`, which installs newest-python"
    with open_folder() as folder:
        venv = folder / "venv"
        subprocess.run([os.path.realpath(python), "-m", "venv", venv], check=True)
        install = (venv / "bin/pip", "install", "--quiet", "--no-compile")
        subprocess.run([*install, copy_source(folder / "source")], check=True)
        with scratch(venv, os.geteuid()) as box:
            yield box


@pytest.mark.early
def test_each_way_in_works_on_the_newest_python(newest):
    newest.put(".env", "KEY=decoy")
    newest.put("p.yaml", POLICY)
    script = "cat .env; touch made || echo denied"
    assert newest.host(script).split() == ["KEY=decoy"]
    assert newest.ok(script, "--policy", "p.yaml").split() == ["denied"]

    application = newest.call(newest.python, "-c", APPLICATION)
    assert application.stdout.split() == ["ok", "False", "ok", "True"], application.stderr

    for command, status in (("ls", 0), ("touch made", 2)):
        report = json.dumps(REPORT | {"tool_input": {"command": command}})
        hook = newest.cli("hook", "--policy", "p.yaml", input=report)
        assert hook.returncode == status, hook.stderr

    shown = newest.cli("audit", "show", "--status", "denied")
    assert (shown.returncode, shown.stdout.count("touch made")) == (0, 2), shown.stderr
