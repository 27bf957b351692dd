import os
import sys
from pathlib import Path

import pytest
from harness import USERS

pytest.register_assert_rewrite("manual.project")

from manual.project import Project  # noqa: E402


@pytest.fixture
def project(own_box):
    """Makes an ordinary user's project. Only the caller may be able to reach the extras."""

    def make(extras=False):
        venv, uid = own_box.venv, USERS["user"]
        if extras:
            venv, uid = Path(sys.prefix), os.geteuid()
        return Project(own_box.base / "project", venv, uid)

    return make
