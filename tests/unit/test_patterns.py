"""`hide` patterns mean what they do to pathlib."""

import os

import pytest

from canarybox.sandbox.patterns import expand

FILES = ("k.pem", ".k.pem", "a/k.pem", "a/b/k.pem", "a/b/c/k.key", "b/a/x", "node_modules/m/k.pem")
PATTERNS = (
    *("**/*.pem", "*/k.pem", "a/**/k.*", "**/a/**/*.key", "**/b/*", "./*/b/../?.pem"),
    *("a/[bc]/*", "link/**/*.pem", "*/absent/*", "k.pem/*"),
)


@pytest.fixture
def tree(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "link").symlink_to("a")
    return tmp_path


def test_one_walk_finds_what_a_glob_for_each_would(tree):
    patterns = [*PATTERNS, f"{tree}/a/*/*.pem"]
    expected = {it: sorted(map(str, tree.glob(it.removeprefix(f"{tree}/")))) for it in patterns}
    assert sum(map(bool, expected.values())) == len(patterns) - 2
    assert expand(patterns, str(tree)) == (expected, set())


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.key", ["a/b/c/k.key"]),
        ("[cx]/", ["a/b/c"]),
        ("b/**", ["b", "b/a"]),
        ("x", []),
        ("[id]/*.pem", ["[id]/k.pem"]),
    ],
)
def test_slashes_and_brackets(tree, pattern, expected):
    (tree / "[id]").mkdir()
    (tree / "[id]/k.pem").touch()
    found = expand([pattern], str(tree)).matches[pattern]
    assert [os.path.relpath(path, tree) for path in found] == expected


def test_many_patterns_look_in_each_folder_once(tree):
    visited = []
    expand(["*.pem", "*.key", "*.p12"], str(tree), visit=visited.append)
    assert sorted(visited) == sorted(folder for folder, _, _ in os.walk(tree))
