"""Reading what an endpoint sends: confidence, refusals, tool calls and streams."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capwise.core.completion import read_completion
from tests.upstream import completion, join_chunks

CHAT = {"messages": [{"role": "user", "content": "What is 2 + 2?"}], "max_tokens": 64}


def read(*arguments, tokens=None, **message):
    body = completion(*arguments, **message).body
    if tokens:
        body["choices"][0]["logprobs"] = logprobs(tokens)
    return read_completion(body, CHAT, 0.0)


def logprobs(tokens):
    return {"content": [{"token": token, "logprob": value} for token, value in tokens.items()]}


def call(arguments, name="f", **rest):
    return {"type": "function", "function": {"name": name, "arguments": arguments}, **rest}


def streamed_calls(*parts):
    body = join_chunks([{"choices": [{"delta": {"tool_calls": [part]}}]} for part in parts])
    return body["choices"][0]["message"]["tool_calls"]


THOUGHT = {"<think>": 0, "5?": -9, "</": 0, "think>": 0, "\n\n": 0}


@pytest.mark.parametrize(
    ("text", "reasoning", "tokens", "expected"),
    [
        ("It is 4", None, {"It": -1, " is": -2, " 4": -6}, -3),
        ("<think>5?</think>\n\nIt 4", None, {**THOUGHT, "It": -1, " 4": -2}, -1.5),
        ("4", "5?", {**THOUGHT, "4": -1}, -1),
        ("4", "4 or 5?", {"4 or": -9, " 5?": -9, "<|final|>": 0, "4": -1}, -1),
        ("4", "5?", {"4": -1}, -1),
        ("<think>5?", None, {"<think>": 0, "5?": -9}, None),
        (None, "5?", {"5?": -9}, None),
        ("4", None, {"4": None}, None),
        ("4", None, {"4": float("nan")}, None),
        ("4", None, None, None),
    ],
)
def test_logprob_is_the_mean_over_the_answer_and_not_the_thinking(text, reasoning, tokens, expected):
    assert read(text, tokens=tokens, reasoning=reasoning).logprob == expected


def test_a_stream_keeps_its_logprobs():
    tokens = {"It": -1, " is": -2, " 4": -6}
    chunks = [
        {"choices": [{"delta": {"content": t}, "logprobs": logprobs({t: v})}]} for t, v in tokens.items()
    ]
    assert read_completion(join_chunks(chunks), CHAT, 0.0).logprob == -3


@pytest.mark.parametrize(
    ("reason", "refusal", "refused"),
    [
        ("stop", "I cannot.", True),
        ("content_filter", None, True),
        ("content_filter: RECITATION", None, True),
        ("SAFETY", None, True),
        ("stop", None, False),
    ],
)
def test_a_refusal_is_marked_and_is_no_failed_call(reason, refusal, refused):
    reply = read(None, reason, refusal=refusal)
    assert (reply.refused, reply.failed) == (refused, False)


@given(
    st.dictionaries(st.text(max_size=3), st.text('{}"\\a', max_size=4) | st.just({"a": [True]})), st.data()
)
def test_a_tool_call_is_cut_wherever_its_arguments_stop_short(arguments, data):
    text = json.dumps(arguments)
    end = data.draw(st.integers(1, len(text)))
    reply = read(None, "tool_calls", tool_calls=[call("{}"), call(text[:end])])
    assert reply.finish_reason == ("length" if end < len(text) else "tool_calls")


@pytest.mark.parametrize(
    ("arguments", "tokens", "reason"),
    [("", 64, "length"), ("", 5, "tool_calls"), ("{a: 1}", 5, "tool_calls")],
)
def test_empty_or_malformed_arguments_under_the_cap_are_not_cut(arguments, tokens, reason):
    assert read(None, "tool_calls", (10, tokens), tool_calls=[call(arguments)]).finish_reason == reason


@pytest.mark.parametrize(
    "marks",
    [[{"id": "a"}, {"id": "b"}], [{"id": ""}] * 2, [{"id": "a", "index": 0}, {"id": "b", "index": 0}]],
)
def test_geminis_parallel_calls_stay_apart_and_keep_their_signature(marks):
    signature = {"google": {"thought_signature": "abc"}}
    calls = streamed_calls(call('{"a":1}', extra_content=signature, **marks[0]), call('{"a":2}', **marks[1]))
    assert calls == [
        call('{"a":1}', extra_content=signature, id=marks[0]["id"]),
        call('{"a":2}', id=marks[1]["id"]),
    ]


def test_interleaved_calls_are_joined_by_index():
    rest = [{"index": index, "function": {"arguments": f"{index}}}"}} for index in (1, 2)]
    calls = streamed_calls(call('{"a":', id="a", index=1), call('{"b":', "g", id="b", index=2), *rest)
    assert calls == [call('{"a":1}', id="a"), call('{"b":2}', "g", id="b")]


def joined(*deltas):
    return join_chunks([{"choices": [{"delta": delta}]} for delta in deltas])["choices"][0]["message"]


def test_a_stream_keeps_fields_that_are_not_known():
    deltas = [
        {"role": "assistant", "content": "ha", "channel": "final", "draft": "a", "sources": [{"page": 1}]},
        {"role": "assistant", "content": "ha", "channel": "final", "draft": "b", "sources": [{"page": 2}]},
        {"draft": None, "extra_content": {"google": {"thought_signature": "abc"}}},
    ]
    assert joined(*deltas) == {
        "role": "assistant",
        "content": "haha",
        "channel": "final",
        "draft": "ab",
        "sources": [{"page": 1}, {"page": 2}],
        "extra_content": {"google": {"thought_signature": "abc"}},
    }


def test_streamed_reasoning_details_come_back_as_whole_signed_blocks():
    text = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    sealed = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in ("QQ==", "Qg==")]
    pieces = [text | {"text": "I need"}, text | {"text": " it."}, text | {"signature": "c2ln"}, *sealed]
    message = joined(*({"reasoning_details": [piece]} for piece in pieces))
    assert message["reasoning_details"] == [text | {"text": "I need it.", "signature": "c2ln"}, *sealed]


@pytest.mark.parametrize("beside_signature", ["", "I need it."])
def test_streamed_thinking_blocks_come_back_as_whole_signed_blocks(beside_signature):
    pieces = [("I need", ""), (" it.", ""), (beside_signature, "one"), ("More.", ""), ("", "two")]
    blocks = [{"type": "thinking", "thinking": text, "signature": mark} for text, mark in pieces]
    message = joined(*({"thinking_blocks": [block]} for block in blocks))
    whole = [(block["thinking"], block["signature"]) for block in message["thinking_blocks"]]
    assert whole == [("I need it.", "one"), ("More.", "two")]
