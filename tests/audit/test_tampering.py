"""Every change to a sealed log is reported."""

import itertools
import json
import shutil
from hashlib import sha256

import pytest
from audit.logs import assert_intact, entries, lines, segments, small_log, snapshot, verify
from stress.scale import scaled

from canarybox.supervisor.audit import AuditError, AuditLog
from canarybox.supervisor.audit.chain import Chain, body
from canarybox.supervisor.audit.head import sign_head
from canarybox.supervisor.audit.keys import Key


@pytest.fixture
def copy(home, tmp_path):
    """What an auditor gets: the audit folder, with no private key to help the check."""
    small_log(home)
    with segments(home)[0].open("rb") as file:
        assert file.read().endswith(b"}\n")
    with AuditLog(home) as log:
        log.append("step", n=3)
    folder = shutil.copytree(home / "audit", tmp_path / "copy")
    assert assert_intact(folder).unsealed == 0
    return folder


def unnoticed(path, versions):
    original = path.read_bytes()
    missed, tried = [], 0
    # Overwriting in place: ext4 flushes a file that is emptied and written again.
    with path.open("r+b", buffering=0) as file:
        for version in itertools.chain(versions(original), [original]):
            file.seek(0)
            file.write(version)
            file.truncate()
            tried += 1
            if verify(path.parent).ok:
                missed.append(version)
    assert tried > 1
    assert missed.pop() == original
    return missed


def changed_bytes(data):
    for at, byte in enumerate(data):
        # In the short form, every byte meets the likeliest change and one of the others.
        others = [byte ^ 0x20, byte ^ 0x80, ord("\n"), ord(" ")]
        for other in {byte ^ 1, *scaled([others[at % 4]], others)} - {byte}:
            yield data[:at] + bytes([other]) + data[at + 1 :]


def added_or_removed_bytes(data):
    for at in range(len(data)):
        yield data[:at] + data[at + 1 :]
        yield data[:at] + b" " + data[at:]


def cuts(data):
    for at in range(len(data)):
        yield data[:at]
        yield data[at + 1 :]


@pytest.mark.parametrize("versions", [changed_bytes, added_or_removed_bytes, cuts])
def test_every_changed_byte_and_every_cut_is_reported(copy, versions):
    assert len(list(copy.iterdir())) == 3
    for path in copy.iterdir():
        assert unnoticed(path, versions) == []


def moved_lines(data):
    rows = data.splitlines(keepends=True)
    for one in range(len(rows)):
        yield b"".join(rows[:one] + rows[one + 1 :])
        for place in range(len(rows) + 1):
            yield b"".join([*rows[:place], rows[one], *rows[place:]])
    for one, other in itertools.combinations(range(len(rows)), 2):
        swapped = list(rows)
        swapped[one], swapped[other] = rows[other], rows[one]
        yield b"".join(swapped)


def test_every_dropped_repeated_or_swapped_line_is_reported(copy):
    for path in copy.glob("*.jsonl"):
        assert unnoticed(path, moved_lines) == []


def test_every_missing_or_renamed_file_is_reported(copy):
    for path in list(copy.iterdir()):
        for name in ("elsewhere", "0000000000000003.jsonl", "z.jsonl"):
            path.rename(copy / name)
            assert not verify(copy).ok
            (copy / name).rename(path)


@pytest.mark.parametrize("junk", [b"\n", b"junk\n", b'{"event":"x"}\n', b"[" * 100_000 + b"\n"])
def test_a_whole_line_that_is_no_entry_is_not_taken_for_a_crash(copy, junk):
    with sorted(copy.glob("*.jsonl"))[-1].open("ab") as file:
        file.write(junk)
    assert verify(copy).status == "broken"


def test_the_first_break_is_named_by_file_line_and_seq(home, audit):
    small_log(home)
    first = segments(home)[0]
    rows = first.read_bytes().splitlines(keepends=True)
    first.write_bytes(b"".join(rows[:2] + rows[3:]))
    assert f"broken: {first.name}, line 3, seq 3: found seq 4" in audit("verify", status=1).stdout
    place = json.loads(audit("verify", "--json", status=1).stdout)["first_break"]
    assert (place["file"], place["line"], place["seq"]) == (first.name, 3, 3)


def test_workers_find_the_same_break_as_one_process(home):
    with AuditLog(home, segment_bytes=1000) as log:
        for n in range(40):
            log.append("step", n=n)
    assert assert_intact(home, workers=2) == verify(home)
    for path in segments(home)[:-1]:
        original = path.read_bytes()
        for version in (original[:-1], original.replace(b'"step"', b'"stop"'), b""):
            path.write_bytes(version)
            assert verify(home, workers=2) == verify(home)
            assert verify(home).first_break.file == path.name
        path.write_bytes(original)


def rewrite(home, keep, seals, ending):
    """The best that the holder of today's key can do to everything after the first `keep` lines."""
    stored, key = lines(home), Key((home / "audit.key").read_bytes()[:32])
    identity = json.loads(stored[0])["key"] if keep else key.public
    for path in segments(home):
        path.unlink()
    chain = Chain(str(home / "audit"))
    data = b"".join(line + b"\n" for line in stored[:keep])
    chain.offset, chain.seq = len(data), keep + 1
    if keep:
        chain.prev = sha256(stored[keep - 1]).hexdigest().encode()
    else:
        data += chain.add([body("log_start", format=1, key=key.public)])
    data += chain.add([body("step", n="forged")] if ending == "forge" else [])
    for _ in range(seals):
        line, seal = chain.add_seal(key, key)
        data += line
        (home / "audit/head").write_bytes(sign_head(identity, seal, key))
    (home / "audit" / chain.segment).write_bytes(data)
    if not seals:
        own = Chain(chain.folder)
        list(own.read_segment(json.loads))
        if own.seal:
            (home / "audit/head").write_bytes(sign_head(identity, own.seal, key))


@pytest.mark.parametrize("seals", [0, 1, 2])
@pytest.mark.parametrize("ending", ["cut", "forge"])
def test_the_current_private_key_can_neither_rewrite_nor_cut(home, tmp_path, seals, ending):
    for n in range(3):
        with AuditLog(home) as log:
            log.append("step", n=n)
    total = len(lines(home))
    for keep in range(total + 1):
        taken = shutil.copytree(home, tmp_path / f"taken{keep}")
        rewrite(taken, keep, seals, ending)
        # With nothing dropped, the same forgery is an honest append: the tools are good enough.
        assert verify(taken / "audit", keys=[log.key]).ok == (keep == total)
        if 0 < keep < total:
            assert verify(taken / "audit").status == "broken"


def test_recomputing_every_hash_does_not_hide_an_added_field(home):
    with AuditLog(home) as log:
        log.append("step")
    previous, forged = "0" * 64, []
    for entry in entries(home):
        added = {"approved": True} if entry["event"] == "step" else {}
        forged.append(json.dumps(entry | {"prev": previous} | added, separators=(",", ":")))
        previous = sha256(forged[-1].encode()).hexdigest()
    segments(home)[0].write_text("".join(f"{line}\n" for line in forged))
    assert "line 4, seq 4: the seal's signature fails" in verify(home).problem


def test_no_earlier_sealing_key_stays_in_the_state_folder(home):
    seeds = []
    for _ in range(3):
        with AuditLog(home) as log:
            seeds.append((home / "audit.key").read_bytes()[:32])
            log.append("step")
    assert len(set(seeds)) == 3
    assert not [seed for seed in seeds for data in snapshot(home).values() if seed in data]


def test_a_sealed_entry_cannot_be_passed_off_as_a_crash(home):
    with AuditLog(home) as log:
        log.append("step")
    path = segments(home)[0]
    rows = path.read_bytes().splitlines(keepends=True)
    for ending in (rows[2][:40], rows[2][:-1] + b" #torn\n", rows[2] + rows[3][:-1]):
        path.write_bytes(b"".join(rows[:2]) + ending)
        assert verify(home).status == "broken"
        with pytest.raises(AuditError, match="audit archive"):
            AuditLog(home)


def test_an_old_audit_folder_does_not_fit_the_private_key(home, tmp_path):
    small_log(home)
    old = shutil.copytree(home / "audit", tmp_path / "old")
    with AuditLog(home) as log:
        log.append("step")
    shutil.rmtree(home / "audit")
    old.rename(home / "audit")
    assert "rolled back" in verify(home).problem


def test_a_missing_or_emptied_log_is_never_intact(home, audit):
    assert audit("verify", status=1).stdout.startswith("missing")
    assert not home.exists()
    small_log(home)
    for path in segments(home):
        path.write_bytes(b"")
    assert audit("verify", status=1).stdout.startswith("broken")
    for path in segments(home):
        path.unlink()
    assert audit("verify", status=1).stdout.startswith("missing")


def test_a_pinned_key_checks_a_copy_and_shows_a_replaced_log(home, copy, audit, key_file):
    pinned = key_file()
    shutil.rmtree(home)
    assert "Checked against the pinned key" in audit("verify", "--key", pinned, copy).stdout
    small_log(home)
    assert "Not checked against anything outside" in audit("verify").stdout
    assert "replaced" in audit("verify", "--key", pinned, status=1).stdout


def test_the_receipt_key_alone_pins_nothing(home, audit, key_file):
    small_log(home)
    pinned = key_file()
    pinned.write_text("".join(pinned.read_text().splitlines(keepends=True)[:3]))
    assert "only the receipt key" in audit("verify", "--key", pinned, status=1).stdout
