"""Known values leave neither in output nor in the log."""

import base64
import json
import random
import subprocess
import tracemalloc
from urllib.parse import quote, quote_plus, urlencode

import pytest
from harness import DECOY

AWKWARD = 'decoy /+?>"\\é~&-7f3a91c4'
LONG = "decoy-" + random.Random(1).randbytes(60).hex()
MASK = b"[REDACTED]"


@pytest.mark.parametrize(
    "spell",
    [
        str,
        quote,
        quote_plus,
        lambda value: urlencode({"k": value})[2:].lower(),
        lambda value: json.dumps(value)[1:-1],
        lambda value: json.dumps(value, ensure_ascii=False)[1:-1].replace("/", "\\/"),
        lambda value: value.encode().hex(),
        lambda value: base64.b64encode(value.encode()).decode(),
        lambda value: base64.urlsafe_b64encode(value.encode()).decode(),
    ],
)
def test_a_value_that_was_never_released_is_scrubbed_in_each_usual_form(state, spell, monkeypatch):
    monkeypatch.setenv("DECOY_KEY", AWKWARD)
    credentials, form = state.open(key={"env": "DECOY_KEY"}), spell(AWKWARD)
    assert credentials.scrub(b"\xff<%s>\n" % form.encode()) == b"\xff<[REDACTED]>\n"
    assert credentials.longest >= len(form.encode())
    state.log.append("note", text=f"<{form}>")
    assert state.entries("note")[0]["text"] == "<[REDACTED]>"


def test_a_value_inside_wrapped_base64_is_scrubbed_at_any_offset(state):
    state.store("key", LONG)
    credentials = state.open()
    for offset in range(60):
        data = b"x" * offset + LONG.encode() + b"\n"
        encoded = subprocess.run(["base64"], input=data, capture_output=True, check=True).stdout
        before, after = credentials.scrub(encoded.replace(b"\n", b"\r\n")).split(MASK)
        assert len(b"".join((before + after).split())) <= offset * 4 // 3 + 8


def test_only_the_values_go_wherever_the_line_breaks_fall(state):
    state.store("key", DECOY)
    credentials, chance = state.open(), random.Random(7)
    for _ in range(500):
        texts = [bytes(chance.choices(b"ab\r\n\xff", k=chance.randrange(1, 9))) for _ in range(3)]
        cut = chance.randrange(1, len(DECOY))
        broken = DECOY[:cut] + chance.choice(["", "\n", "\r\n"]) + DECOY[cut:]
        assert credentials.scrub(broken.encode().join(texts)) == MASK.join(texts)


def test_values_that_overlap_both_go(state):
    state.store("one", "decoy-abcdef")
    state.store("two", "abcdef-decoy2")
    assert state.open().scrub(b"<decoy-abcdef-decoy2>") == b"<[REDACTED]>"


def test_a_value_that_overlaps_itself_goes_as_one_run_in_little_memory(state):
    state.store("long", LONG)
    state.store("pin", "0000")
    credentials, zeros = state.open(), "0" * 100_001
    tracemalloc.start()
    try:
        assert credentials.scrub(f"<{zeros}>000<0000".encode()) == b"<[REDACTED]>000<[REDACTED]"
        assert state.log.redactor.find(zeros) == [(0, len(zeros))]
        assert tracemalloc.get_traced_memory()[1] < 20 * len(zeros)
    finally:
        tracemalloc.stop()
    assert credentials.scrub(b"0000") == MASK


def test_no_cut_leaves_the_start_of_a_value(state):
    state.store("key", LONG)
    credentials = state.open()
    data = f"{LONG} ".encode() * 8
    for keep in range(len(data)):
        kept = credentials.scrub(data[: keep + credentials.longest], keep)
        assert not kept.replace(MASK, b"").strip()


def test_output_is_untouched_when_it_holds_no_value(state):
    data = random.Random(3).randbytes(1 << 20)
    assert state.open().longest == 0
    assert state.open().scrub(data) is data
    state.store("key", DECOY)
    assert state.open().scrub(data) == data
