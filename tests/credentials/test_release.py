"""A value leaves only on its terms, and only once that is on the record."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import DECOY

from canarybox.supervisor.audit import AuditError
from canarybox.supervisor.credentials import CredentialError, source_files, source_variables

API = ("api.example.org", 443)


def test_each_read_is_its_own_entry_and_holds_no_value(state):
    state.store("key", DECOY, hosts=["api.example.org"])
    credentials = state.open()

    def read(number):
        return credentials.release("key", scope="any", host=API, who={"user_id": f"u{number}"})

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(read, range(16))) == {DECOY}
    entries = state.entries("credential_read")
    assert sorted(entry["user_id"] for entry in entries) == sorted(f"u{n}" for n in range(16))
    assert {(item["ref"], item["scope"], item["host"], item["status"]) for item in entries} == {
        ("key", "any", "api.example.org:443", "ok")
    }
    assert DECOY not in state.logged()


def test_no_value_is_released_when_the_log_cannot_be_written(state):
    state.store("key", DECOY)
    state.log.close()
    with pytest.raises(AuditError):
        state.read("key")


@pytest.mark.parametrize(
    ("terms", "scope", "host", "complaint"),
    [
        ({}, None, API, "bound to no host"),
        ({"hosts": ["example.org"]}, None, API, "cannot go to api.example.org:443"),
        ({"hosts": ["api.example.org:8443"]}, None, API, "cannot go to"),
        ({"hosts": ["*.example.org"]}, None, ("notexample.org", 443), "cannot go to"),
        ({"scopes": ["read"]}, "write", None, "lacks the scope 'write'"),
        ({"scopes": ["read"]}, None, None, "needs a scope"),
    ],
)
def test_a_use_outside_the_terms_is_refused_and_logged(state, terms, scope, host, complaint):
    state.store("key", DECOY, **terms)
    with pytest.raises(CredentialError, match=complaint):
        state.read("key", scope, host)
    [entry] = state.entries("credential_read")
    assert (entry["status"], entry["scope"]) == ("denied", scope)
    assert complaint in entry["reason"]


def test_a_policy_replaces_only_the_stored_terms_that_it_names(state):
    state.store("key", DECOY, hosts=["old.example.org"], scopes=["read"])
    assert state.read("key", "read", API, hosts=["*.example.org:443"]) == DECOY
    with pytest.raises(CredentialError, match="lacks the scope"):
        state.read("key", "write", API, hosts=["*.example.org"])
    with pytest.raises(CredentialError, match="bound to no host"):
        state.read("key", "read", ("old.example.org", 443), hosts=[])


def test_values_come_from_a_variable_a_file_and_systemd(state, tmp_path, monkeypatch):
    monkeypatch.setenv("DECOY_KEY", "decoy-env")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    (tmp_path / "file").write_text("decoy-file\n")
    (tmp_path / "unit").write_text("decoy-systemd")
    assert state.read("key", env="DECOY_KEY") == "decoy-env"
    assert state.read("key", file=str(tmp_path / "file")) == "decoy-file"
    assert state.read("key", systemd="unit") == "decoy-systemd"


def test_an_unavailable_source_fails_when_used_and_never_falls_back(state, tmp_path):
    state.store("unset", DECOY)
    (tmp_path / "huge").write_text("x" * 70_000)
    os.mkfifo(tmp_path / "fifo")
    credentials = state.open(
        unset={"env": "DECOY_UNSET"},
        missing={"file": str(tmp_path / "missing")},
        fifo={"file": str(tmp_path / "fifo")},
        huge={"file": str(tmp_path / "huge")},
        unit={"systemd": "unit"},
    )
    complaints = {
        "unset": "DECOY_UNSET, which is unset",
        "missing": "No such file",
        "fifo": "cannot read",
        "huge": "larger than 64 KiB",
        "unit": "LoadCredential",
        "unknown": "no credential named 'unknown'",
    }
    for ref, complaint in complaints.items():
        with pytest.raises(CredentialError, match=complaint):
            credentials.release(ref, scope=None, host=None, who={})
    assert [entry["status"] for entry in state.entries("credential_read")] == ["error"] * 6


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [
        ({"env": "A", "file": "b"}, "names env and file"),
        ({"file": "key.txt"}, "must start with /"),
        ({"hosts": ["https://example.org"]}, "it is a URL"),
        ({"header": "X-Key: 1\r\nHost"}, "cannot travel in the header"),
        ({"header": "Host"}, "cannot travel in the header"),
        ({"scheme": "Bearer\r\nX:"}, "one word"),
    ],
)
def test_a_mistaken_declaration_is_an_error_at_once(state, declared, complaint):
    with pytest.raises(CredentialError, match=complaint):
        state.open(key=declared)


@pytest.mark.parametrize(
    ("stored", "declared", "header"),
    [
        ({}, {}, ("Authorization", f"Bearer {DECOY}")),
        ({"header": "x-api-key"}, {}, ("x-api-key", DECOY)),
        ({}, {"scheme": "token"}, ("Authorization", f"token {DECOY}")),
        ({}, {"scheme": ""}, ("Authorization", DECOY)),
        ({"scheme": "token"}, {"header": "x-api-key"}, ("x-api-key", DECOY)),
    ],
)
def test_the_header_is_as_configured(state, stored, declared, header):
    state.store("key", DECOY, **stored)
    assert state.open(key=declared).header("key", DECOY) == header


@pytest.mark.parametrize("rest", ["\r\nHost: other", "\nx", "\x7f", "\u2028", " "])
def test_a_value_never_splits_a_header(state, rest):
    state.store("key", DECOY + rest)
    with pytest.raises(CredentialError, match="cannot travel in a header") as caught:
        state.open().header("key", DECOY + rest)
    assert DECOY not in str(caught.value)


def test_changes_reach_a_running_supervisor_and_old_values_stay_scrubbed(state, tmp_path):
    credentials = state.open(other={"file": str(tmp_path / "file")})
    for value in ("decoy-one", "decoy-two"):
        state.store("key", value)
        (tmp_path / "file").write_text(f"file-{value[::-1]}")
        assert credentials.scrub(f"{value} file-{value[::-1]}".encode()) == b"[REDACTED] [REDACTED]"
        assert credentials.release("key", scope=None, host=None, who={}) == value
    assert credentials.scrub(b"decoy-one") == b"[REDACTED]"


def test_every_place_that_holds_a_secret_is_named_for_hiding(state, monkeypatch):
    declared = {"a": {"env": "A_KEY"}, "b": {"file": "~/b.key"}, "c": {"systemd": "c"}, "d": {}}
    assert source_files({}) == source_variables({}) == []
    monkeypatch.setenv("HOME", "/home/decoy")
    monkeypatch.setenv("CANARYBOX_VAULT_KEY_FILE", "/media/key")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", "/run/credentials/unit")
    assert source_files(declared) == ["/home/decoy/b.key", "/media/key", "/run/credentials/unit"]
    assert source_variables(declared) == ["A_KEY"]


def test_a_launch_without_credentials_loads_nothing_heavy(tmp_path):
    code = """
import sys
from canarybox.supervisor.audit import AuditLog
before = set(sys.modules)
from canarybox.supervisor.credentials import Credentials
assert Credentials(sys.argv[1], {}, None).scrub(b"text") == b"text"
print(*set(sys.modules) - before)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    ours = ("canarybox.supervisor.credentials", "canarybox.supervisor.evaluator")
    assert [name for name in loaded if not name.startswith(ours)] == []
