import re

import pytest
import yaml
from fuzz.inputs import damaged
from harness import ROOT
from hypothesis import given
from hypothesis import strategies as st

from canarybox.supervisor.policy.digest import policy_hash
from canarybox.supervisor.policy.file import parse_document
from canarybox.supervisor.policy.reading import PolicyError

EXAMPLES = [
    re.search(r"```yaml\n(.*?)```", (ROOT / "docs/policy.md").read_text(), re.DOTALL)[1],
    (ROOT / "tests/calls/app.yaml").read_text(),
    "memory: 512M\ncpu: 0.5\npids: 64\nallow_host:\n  - example.org:443\nread:\n  - ~/dä ta\n",
]
TAGS = ("bool", "int", "float", "null", "set", "omap", "pairs", "map", "seq", "merge", "value")
PIECES = (
    *(b"&a ", b"*a", b"<<: ", b"? ", b"- ", b"|\n", b"---\n", b"%YAML ", b"#", b"'", b"=", b"~"),
    *(b".inf", b".nan", b"0x", b"0b_", b"1:30", b"2024-13-01", b'"\\ud800"', b'"\\UFFFFFFFF"'),
    *(b" !!%b " % tag.encode() for tag in TAGS),
)


def policy_of(data):
    return parse_document("p.yaml", data).policy


@given(damaged(st.sampled_from(EXAMPLES).map(str.encode), PIECES, least=1))
def test_a_file_is_a_usable_policy_or_gets_a_message_with_its_name(data):
    try:
        policy = policy_of(data)
    except PolicyError as error:
        assert str(error).startswith("p.yaml:")
    else:
        assert len(policy_hash(policy)) == 64


@given(
    text=st.sampled_from(EXAMPLES),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "  \n", "\n\n", " # é\n"]),
    start=st.sampled_from(["", "---\n", "\n", "# title\n"]),
    end=st.sampled_from(["", "\n", "\n...\n", "\n\n\n"]),
)
def test_the_way_that_it_was_saved_makes_no_difference(text, encoding, ending, start, end):
    saved = (start + text.rstrip() + end).replace("\n", ending).encode(encoding)
    assert policy_of(saved) == policy_of(text.encode())


@pytest.mark.parametrize(
    "size", ["512M", "512m", "512MB", "512MiB", "512 MiB", "512Mi", "0.5G", "536870912", "'512M'"]
)
def test_a_size_may_be_spelled_in_any_usual_way(size):
    assert policy_of(f"memory: {size}".encode()) == {"memory": 512 << 20}


@pytest.mark.parametrize("size", ["512", "0,5G", "1,024M", "512 megs", "-1G", "50%", "1.5"])
def test_a_size_that_could_be_misread_is_refused(size):
    with pytest.raises(PolicyError, match=r"p\.yaml:1: memory"):
        policy_of(f"memory: {size}".encode())


def test_a_folder_is_granted_however_its_path_is_spelled(own_box):
    name = "Données d'été #1"
    folders = [own_box.put(own_box.home / f"{name}-{n}/file", f"{n}").parent for n in range(5)]
    spellings = [f"{own_box.home}/%s", "~/%s", "../home/%s/", "./../home//%s/.", "~/../home/%s"]
    read = [form % folder.name for form, folder in zip(spellings, folders, strict=True)]
    policy = own_box.put(
        own_box.outside / "ma politique é.yaml", yaml.safe_dump({"read": read}, allow_unicode=True)
    )
    assert own_box.ok("cat ~/Donn*/file", "--policy", policy) == "01234"
