from uuid import UUID

import pytest

from capwise.core.arm import Arm
from capwise.core.completion import Completion
from capwise.core.request import Request
from capwise.plans.check import Agrees, Reply, judge
from capwise.plans.spec import parse_check

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in "fg"]
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA}}}
OBJECT = {"response_format": {"type": "json_object"}}
ONLY_G = {"type": "function", "function": {"name": "g"}}
F, G = ("f", '{"n": 1}'), ("g", '{"n": 1}')


def reply(said, asks=None, **fields):
    """`said` is text, or a list of tools' names and arguments."""
    request = Request.of({"messages": [{"role": "user", "content": "q"}], **(asks or {})})
    calls = None if isinstance(said, str) else [{"function": {"name": n, "arguments": a}} for n, a in said]
    completion = Completion("" if calls else said, tool_calls=calls, **fields)
    return Reply.from_completion(request, Arm("m"), completion, truncated=False)


def verdict(check, own, *earlier):
    return judge(parse_check(check) if isinstance(check, str) else check, "q", own, earlier)[0].value


def choosing(choice):
    return {"tools": TOOLS, "tool_choice": choice}


@pytest.mark.parametrize(
    ("asks", "good", "bad"),
    [
        ({}, "Hello", [F]),
        (OBJECT, '<think>so</think> {"a": 1}', "[1]"),
        (OBJECT, "{}", '{"a": NaN}'),
        (FORMAT, '{"n": 1}', '{"n": "1"}'),
        (FORMAT, ' {"n": 1}\n', '```json\n{"n": 1}\n```'),
        (FORMAT | {"tools": TOOLS}, [F], "Hello"),
        ({"tools": TOOLS}, "Hello", [("h", "{}")]),
        ({"tools": TOOLS}, [F, G], [F, ("g", '{"n": 1.5}')]),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, [("f", "")], [("f", "[]")]),
        (choosing("required"), [F], "Hello"),
        (choosing("none"), "Hello", [F]),
        (choosing(ONLY_G), [G], [F]),
        (choosing(ONLY_G), [G], "Hello"),
        (
            choosing({"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [ONLY_G]}}),
            "Hi",
            [F],
        ),
    ],
)
def test_a_reply_must_obey_its_own_request(asks, good, bad):
    assert [verdict("request", reply(said, asks)) for said in (good, bad)] == ["accepted", "rejected"]


def test_a_requests_schema_that_cannot_be_used_is_reported():
    asks = {"response_format": {"type": "json_schema", "json_schema": {"schema": {"$ref": "#/$defs/none"}}}}
    assert verdict("request", reply("{}", asks)) == "raised"


def fitting(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def branching(link, keyword="$ref", **root):
    """30 parts, each of which leads three times to the next."""
    parts = {f"d{n}": link({keyword: f"#/$defs/d{n + 1}"}) for n in range(30)}
    return {"$defs": parts | {"d30": {"type": "object"}}, "$ref": "#/$defs/d0", **root}


@pytest.mark.parametrize("joined", ["allOf", "anyOf"])
def test_parts_that_share_a_part_are_judged_rightly_and_not_in_exponential_time(joined):
    asks = fitting(branching(lambda reference: {joined: [reference] * 3}))
    assert [verdict("request", reply(said, asks)) for said in ("{}", "[]")] == ["accepted", "rejected"]


@pytest.mark.parametrize(
    "schema",
    [
        branching(lambda reference: {"allOf": [reference] * 3}, "$dynamicRef"),
        branching(lambda ref: {"dependentSchemas": dict.fromkeys("abc", ref)}, unevaluatedProperties=False),
        {"$ref": "#"},
        {"description": "x" * 2**20},
        *(
            {"propertyNames": {"pattern": p}}
            for p in ("b{900000}", "(b{900}){900}", "b{9000}" * 9, "(?x)b{9 9}")
        ),
    ],
    ids=range(8),
)
def test_a_schema_that_would_take_all_time_or_memory_only_rejects_its_own_reply(schema, monkeypatch):
    monkeypatch.setattr("capwise.plans.schema.TIMEOUT_S", 0.05)
    assert verdict("request", reply('{"a": 1, "b": 1, "c": 1}', fitting(schema))) == "raised"


def test_usual_patterns_and_anchors_are_read():
    code = {"$anchor": "code", "pattern": r"^(?!0)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"}
    asks, good = fitting({"$defs": {"code": code}, "items": {"$ref": "#code"}}), str(UUID(int=2**127))
    assert [verdict("request", reply(f'["{one}"]', asks)) for one in (good, "x")] == ["accepted", "rejected"]


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ([("f", '{"a": 1, "b": [2]}'), G], [G, ("f", '{"b":[2.0],"a":1}')], "accepted"),
        ([F], [G], "rejected"),
        ([F], [("f", '{"n": true}')], "rejected"),
        ([F], [F, F], "rejected"),
        ([F], "Hello", "rejected"),
    ],
)
def test_tool_calls_agree_by_their_names_and_parsed_arguments(one, other, expected):
    assert verdict("agrees", reply(one), reply(other)) == expected


def test_a_check_of_text_lets_a_tool_call_through_as_does_a_format_1_policys_agrees():
    checks = ["regex:x", "all(answer, range:1..2)", Agrees(tool_calls=False)]
    assert {verdict(check, reply([F])) for check in checks} == {"accepted"}
    assert verdict("all(regex:x, request)", reply([F])) == "rejected"


@pytest.mark.parametrize("check", ["finished", "regex:.", "agrees", "request"])
def test_no_check_accepts_a_cut_tool_call_or_a_refusal(check):
    for unusable in (reply([("f", '{"n": ')], {"tools": TOOLS}), reply("I cannot.", refused=True)):
        assert verdict(check, unusable, unusable) == "rejected"


def test_a_reply_without_a_logprob_fails_that_check_and_is_reported():
    verdicts = [verdict("logprob:-0.5", reply("4", logprob=one)) for one in (0.0, -0.5, -0.6, None)]
    assert verdicts == ["accepted", "accepted", "rejected", "raised"]
