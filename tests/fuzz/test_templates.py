import json
from pathlib import PurePath

import pytest
from fuzz.inputs import nested, scalars, texts, values
from hypothesis import given
from hypothesis import strategies as st

from canarybox.sandbox.errors import CanaryboxError
from canarybox.supervisor.action import propose
from canarybox.supervisor.api import from_mapping
from canarybox.supervisor.audit import AuditLog
from canarybox.supervisor.canonical import ActionError, canonicalise
from canarybox.supervisor.pipeline.call import Call, Caller, Result
from canarybox.supervisor.pipeline.hooks import FIELDS
from canarybox.supervisor.pipeline.stages import Pipeline
from canarybox.supervisor.pipeline.templates import fields, fill

WORDS = st.text("ab }.\n", max_size=4)
STEPS = st.sampled_from(["a", "0", "-1", "\u0663", "__class__", "9" * 5000])
PATHS = st.sampled_from(FIELDS) | st.builds(
    "tool.{}.{}".format, st.sampled_from(["params", "tokens"]), st.lists(STEPS).map(".".join)
)
TEMPLATES = st.lists(PATHS.map("{{%s}}".__mod__) | WORDS, max_size=3).map("".join)
# What Python code may pass, besides JSON.
GIVEN = nested(scalars | st.binary() | st.just(PurePath("a")) | st.just((1,)), st.just("a") | texts)


@given(st.lists(st.tuples(WORDS, st.sampled_from("xy")), min_size=2), values, texts)
def test_each_field_is_filled_once_and_what_it_brings_is_never_read_again(parts, x, y):
    data = {"x": x, "y": y + "{{x}}"}
    spelled = {"x": "" if x is None else json.dumps(x, ensure_ascii=False)}
    spelled |= {name: value for name, value in data.items() if isinstance(value, str)}
    template = "".join(f"{text}{{{{ {name} }}}}" for text, name in parts)
    assert list(fields([{"key": template}])) == [name for _, name in parts]
    assert fill(template, data) == "".join(text + spelled[name] for text, name in parts)
    assert fill({"key": ["{{x}}"]}, data) == {"key": [x]}


@pytest.fixture
def log(tmp_path):
    with AuditLog(tmp_path / "state") as log:
        yield log


def logged_by_hook(log, template, argument, tokens):
    """None if the policy or the call is refused, as it then is before anything has run."""
    hook = {"id": "h", "on": "tool_end", "action": {"type": "log", "fields": {"f": template}}}
    try:
        policy = from_mapping("policy", {"execution": {"hooks": [hook]}}).policy
        canonicalise(policy), canonicalise(tokens)
        call = Call(propose("mine", {"a": argument}), Caller("5e55", "u1"), tokens=tokens)
    except (CanaryboxError, ActionError):
        return None
    _end, entry = Pipeline(policy, "/", log).ending(call, Result("ok", {}))
    return json.loads(entry)["fields"]


@given(nested(TEMPLATES | TEMPLATES | scalars), GIVEN, GIVEN)
def test_no_hook_keeps_the_end_of_a_call_from_the_log(log, template, argument, tokens):
    entry = logged_by_hook(log, template, argument, tokens)
    assert entry is None or len(entry) == 1
