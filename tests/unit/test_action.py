import hashlib
import json
import random
import struct

import pytest
import rfc8785

from canarybox.supervisor.action import propose, verified
from canarybox.supervisor.canonical import BYTES, INTEGER, LITERAL, ActionError

CHARACTERS = 'a"\\/\n\0\x7f é€\u2028\ufb33\U0001f600$'


def value(rng, exotic, depth=0):
    """Drawn from few parts, so that near misses are common."""
    leaves = [
        lambda: rng.choice(
            [None, True, False, 0, 1, -1, 2**53 - 1, 1e20, 1e21, 1e-7, 2.0**60, 0.1]
        ),
        lambda: struct.unpack(
            "d", rng.randbytes(7) + bytes([rng.randrange(60 if exotic else 127)])
        )[0],
        lambda: "".join(rng.choices(CHARACTERS, k=rng.randrange(3))),
    ]
    keys = ["", "a", "\ufb33", "\U0001f600", "$schema"]
    if exotic:
        strange = [2**53, 2**53 + 1, 2**60, 10**20, "\udcff", "\udcfe", "ff", str(2**60)]
        leaves += [lambda: rng.choice(strange)] * 3
        keys = [BYTES, INTEGER, LITERAL, "a"]
    kind, size = rng.randrange(3 if depth < 3 else 1), rng.randrange(3)
    if kind == 1:
        return [value(rng, exotic, depth + 1) for _ in range(size)]
    if kind == 2:
        return {rng.choice(keys): value(rng, exotic, depth + 1) for _ in range(size)}
    return rng.choice(leaves)()


def test_the_hash_is_that_of_the_rfc_8785_form():
    rng = random.Random(8785)
    for _ in range(5000):
        arguments = {"x": value(rng, exotic=False)}
        canonical = rfc8785.dumps({"tool": "t", "arguments": arguments})
        assert propose("t", arguments).hash == hashlib.sha256(canonical).hexdigest()


def test_the_form_matches_the_rfcs_own_rules_for_numbers_and_key_order():
    action = propose("t", {"\U0001f600": 1e30, "\ufb33": 4.50, "1": [2e-3, 1e-27, -0.0]})
    expected = '{"arguments":{"1":[0.002,1e-27,0],"\U0001f600":1e+30,"\ufb33":4.5},"tool":"t"}'
    assert action.canonical == expected.encode()


def test_different_actions_never_share_a_hash_and_each_comes_back_whole():
    rng, seen = random.Random(53), {}
    for _ in range(20_000):
        arguments = {"x": value(rng, exotic=True)}
        action = propose("t", arguments)
        # As JSON text, because to Python True equals 1, and 2**60 equals 2.0**60.
        spelling = json.dumps(arguments, sort_keys=True)
        assert seen.setdefault(action.hash, spelling) == spelling
        assert json.dumps(verified(action.canonical, action.hash)[1], sort_keys=True) == spelling
        logged = rfc8785.dumps({"tool": "t", "arguments": action.arguments})
        assert hashlib.sha256(logged).hexdigest() == action.hash
    assert len(seen) > 3000


@pytest.mark.parametrize(
    "bad",
    [float("nan"), {1: 2}, "\ud800", object(), {"\udcff": 1}, 10**5000, "\udcc3\udca9"],
    ids=range(7),
)
def test_what_has_no_spelling_is_an_error(bad):
    with pytest.raises(ActionError):
        propose("t", {"x": bad})
