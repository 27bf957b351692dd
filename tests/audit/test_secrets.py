"""What an entry keeps of the values that it is given."""

import json
import os
import shlex
from hashlib import sha256

import pytest
from audit.logs import assert_intact, entries, lines

from canarybox.supervisor.audit import AuditError, AuditLog
from canarybox.supervisor.audit.entry import KEPT_PREFIX, LARGEST_ENTRY, LONGEST_TEXT, Cleaner
from canarybox.supervisor.audit.redact import Redactor

DECOY = "Dec0y4Tests9"
LONG = DECOY * 3

COMMANDS = [
    f"deploy --token={DECOY}",
    f"deploy --token {DECOY} --verbose",
    f"deploy --api-key '{DECOY} {DECOY}'",
    f"deploy '--password={DECOY};{DECOY}'",
    f'deploy --client-secret="{DECOY} {DECOY}"',
    f"java -Ddb.password={DECOY}",
    f"env GITHUB_TOKEN={DECOY} AWS_SECRET_ACCESS_KEY={DECOY} STRIPE_KEY={DECOY} make",
    f"env PGPASSWORD={DECOY} MYSQL_PWD={DECOY} DB_PASS={DECOY} make",
    f"curl -H 'Authorization: Bearer {DECOY}' https://example.com",
    f"curl -H 'authorization: basic {DECOY}=='",
    f"curl -H 'Authorization: {DECOY}'",
    f"curl -H 'Authorization: Custom {DECOY}'",
    f'curl -H \'Proxy-Authorization: Digest user="a", response="{DECOY}"\'',
    f"curl -H 'X-Api-Key: {DECOY}' -H 'PRIVATE-TOKEN: {DECOY}'",
    f"curl -H 'Cookie: theme=dark; id={DECOY}'",
    f"curl -u admin:{DECOY} https://example.com",
    f"curl -sSu admin:{DECOY} https://example.com",
    f"curl --user 'admin:{DECOY}' https://example.com",
    f"curl 'https://example.com/?a=1&access_token={DECOY}&key={DECOY}&X-Amz-Signature={DECOY}'",
    f"""curl -d '{{"password": "{DECOY} {DECOY}", "apiKey":"{DECOY}"}}'""",
    f'curl -d "{{\\"password\\": \\"{DECOY}\\"}}"',
    f"git clone https://user:{DECOY}@example.com/a.git",
    f"git clone https://user:{DECOY}@{DECOY}@example.com/a.git",
    f"git clone https://{LONG}@example.com/a.git",
    f"git -c 'http.extraHeader=Authorization: Basic {DECOY}' fetch",
    f"psql postgres://user:{DECOY}/{DECOY}@db/name",
    f"psql 'host=db password={DECOY} user=me'",
    f"redis-cli -u redis://:{DECOY}@db",
    f"redis-cli -a {DECOY} ping",
    f"mysql -u root -p{DECOY} shop",
    f"sshpass -p {DECOY} ssh host",
    f"docker login -u me -p {DECOY}",
    f"aws configure set aws_secret_access_key {DECOY}",
    f"npm config set //example.com/:_authToken={DECOY}",
    f"echo '-----BEGIN PRIVATE KEY-----\n{LONG}\n{LONG}\n-----END PRIVATE KEY-----'",
    f"echo eyJ{DECOY}.eyJ{DECOY}.{DECOY}",
    *(f"echo {start}{LONG}" for start in ("sk-", "sk-ant-api03-", "ghp_", "github_pat_", "glpat-")),
    *(f"echo {start}{LONG}" for start in ("xoxb-", "AIza", "hf_", "npm_", "sk_live_", "pypi-Ag")),
    f"echo AKIA{DECOY.upper()}0000",
]


def stored(**fields):
    return json.loads(Cleaner(Redactor()).encode({"event": "step", **fields}))


@pytest.mark.parametrize("command", COMMANDS)
def test_usual_secrets_are_redacted_as_arguments_and_inside_scripts(command):
    for argv in (shlex.split(command), ["sh", "-c", f"{command}; echo after"]):
        entry = stored(arguments={"argv": argv})
        assert DECOY.lower() not in json.dumps(entry).lower()
        assert entry["redacted"] is True
    assert entry["arguments"]["argv"][2].endswith("; echo after")


@pytest.mark.parametrize(
    "command",
    [
        "git commit -m 'Fix the token parser and the password prompt'",
        "llm --max-tokens=100 --token-file /run/token --password-stdin",
        "mkdir -p build/secret && ssh -p 2222 host && docker run -u 1000:1000 -p 80:80 image",
        "git clone ssh://git@example.com:22/a.git",
        "curl http://localhost:8080/users/@me http://[::1]:80/a@b",
        "pip install scikit-learn task-runner-with-a-long-name",
        "pytest tests/test_token.py::test_expiry",
        "grep -r password src",
        "sort --key=2 --no-auth file",
    ],
)
def test_ordinary_commands_are_stored_as_they_are(command):
    for argv in (shlex.split(command), ["sh", "-c", command]):
        assert stored(argv=argv) == {"event": "step", "argv": argv}


@pytest.mark.parametrize(
    "script",
    [
        "TOKEN=x;wipe disk",
        "TOKEN=x wipe disk",
        'TOKEN="$(wipe disk)"',
        'TOKEN="a$(wipe disk)"',
        "TOKEN=a$(wipe disk)",
        'TOKEN="`wipe disk`"',
        "echo 'token='; wipe disk; echo 'x'",
        "echo Authorization: x && wipe disk",
        "echo Cookie: a=b&&wipe disk",
        "echo PRIVATE KEY-----\nwipe disk",
    ],
)
def test_the_form_of_a_secret_does_not_hide_a_command_in_a_script(script):
    assert "wipe disk" in stored(argv=["bash", "-c", script])["argv"][2]


def test_fields_are_redacted_by_name_but_references_and_counts_stay():
    kept = {"credential": {"ref": "github", "scope": "repo"}, "tokens": 12, "env": ["HOME"]}
    assert stored(**kept) == {"event": "step", **kept}
    entry = stored(password=DECOY, headers={"Authorization": [DECOY]}, env={"COLOUR": DECOY})
    assert DECOY not in json.dumps(entry)
    assert entry["env"] == {"COLOUR": "[REDACTED]"}


def test_a_scrubbed_value_is_gone_from_every_later_entry_in_every_form(home):
    with AuditLog(home) as log:
        log.append("before", text=f"a {DECOY}")
        for value in (DECOY, "5e55", "denied"):
            log.scrub(value)
        raw = DECOY.encode() + b"\xff"
        forms = [f"a {DECOY}", {DECOY: 1}, raw, os.fsdecode(raw), {"$canarybox:bytes": raw.hex()}]
        log.append("after", forms=forms, session="5e55", status="denied")
    (entry,) = entries(home, "after")
    spelled = {"$canarybox:bytes": b"[REDACTED]\xff".hex()}
    assert entry["forms"] == ["a [REDACTED]", {"[REDACTED]": 1}, spelled, spelled, spelled]
    assert (entry["session"], entry["status"], entry["redacted"]) == ("5e55", "denied", True)


def test_a_large_value_is_stored_as_a_prefix_a_length_and_a_digest():
    text = "é" * 5_000_000
    entry = stored(content=text)
    digest = sha256(text.encode()).hexdigest()
    short = {"prefix": text[:KEPT_PREFIX], "length": 10_000_000, "sha256": digest}
    assert entry == {"event": "step", "content": {"$canarybox:shortened": short}, "shortened": True}


@pytest.mark.parametrize("secret", [f" https://me:{LONG}@host ", f" ghp_{LONG} "])
def test_no_part_of_a_secret_survives_where_a_value_is_cut(secret):
    for start in range(KEPT_PREFIX - len(secret), KEPT_PREFIX):
        assert DECOY[:3] not in json.dumps(stored(text="." * start + secret + "." * LONGEST_TEXT))


def test_very_many_small_values_are_shortened_too(home):
    with AuditLog(home) as log:
        log.append("step", tool="process.exec", argv=[f"--token={DECOY}", *map(str, range(99_999))])
    (entry,) = entries(home, "step")
    assert (entry["tool"], entry["shortened"]) == ("process.exec", True)
    assert entry["argv"]["$canarybox:shortened"]["prefix"].startswith('["--token=[REDACTED]","0"')
    assert max(map(len, lines(home))) < LARGEST_ENTRY


def test_fields_are_shortened_until_the_entry_fits_or_it_is_refused():
    fields = {f"field{number}": "." * 5000 for number in range(100)}
    entry = stored(**dict(list(fields.items())[:55]))
    assert LARGEST_ENTRY - 1000 < len(json.dumps(entry, separators=",:")) <= LARGEST_ENTRY
    with pytest.raises(AuditError, match="even shortened, its 101 fields"):
        stored(**fields)


def test_any_text_is_stored_without_loss_as_json_that_strict_readers_accept(home):
    texts = ["é😀\u2028\x1b\n\0", os.fsdecode(b"caf\xe9"), "\ud800", "\udcc3\udca9"]
    with AuditLog(home) as log:
        log.append("step", texts=texts, big=2**64, keyed={texts[1]: 1}, path=home)
    (entry,) = entries(home, "step")
    assert entry["texts"] == [
        texts[0],
        {"$canarybox:bytes": "636166e9"},
        {"$canarybox:utf16": "d800"},
        {"$canarybox:utf16": "dcc3dca9"},
    ]
    assert entry["keyed"] == {'{"$canarybox:bytes":"636166e9"}': 1}
    assert (entry["big"], entry["path"]) == ({"$canarybox:int": str(2**64)}, str(home))
    assert not {"redacted", "shortened"} & set(entry)
    assert_intact(home)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("file_path", {"content": "DB=Dec0y"}),
        ("file_path", {"old_string": "DB=Dec0y", "new_string": "DB=Dec0y2"}),
        ("file_path", {"edits": [{"old_string": "DB=Dec0y", "new_string": ""}]}),
        ("filePath", {"oldString": "DB=Dec0y", "newString": "DB=Dec0y2"}),
        ("path", {"edits": [{"oldText": "DB=Dec0y", "newText": "DB=Dec0y2"}]}),
    ],
)
def test_an_agents_edit_of_a_dotenv_file_is_a_secret_and_no_other_edit_is(home, name, edit):
    with AuditLog(home) as log:
        secret, plain = ({name: f"/app/{file}", **edit} for file in (".env.local", ".env.example"))
        assert log.cleaned(secret) == secret | dict.fromkeys(edit, "[REDACTED]")
        assert log.cleaned(plain) == plain


def test_a_patch_loses_the_values_for_a_dotenv_file_and_nothing_else(home):
    patch = (
        "*** Begin Patch\n*** Update File: app/.env\n@@\n A={0}\n-B='{0}'\n\n+B = {0}; ls\n"
        "*** Add File: a.py\n+DB=1\n*** End Patch"
    )
    with AuditLog(home) as log:
        assert log.cleaned(patch.format("Dec0y")) == patch.format("[REDACTED]")
