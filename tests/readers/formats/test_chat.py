import pytest

from capwise.core.request import Request
from capwise.readers.formats.chat import as_chat, reply_rows

SCHEMA = {"type": "object"}
CALL = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 2}'}}
PICTURE = "data:image/png;base64,AA=="
CHAT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Sum?"},
                {"type": "image_url", "image_url": {"url": PICTURE}},
            ],
        },
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c", "content": "4"},
    ],
    "tools": [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}],
    "tool_choice": "required",
}
TOOL_USE = {"type": "tool_use", "id": "c", "name": "add", "input": {"a": 2}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
ANTHROPIC = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Sum?"}, IMAGE]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, TOOL_USE]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "4"}]},
    ],
    "tools": [{"name": "add", "input_schema": SCHEMA}],
    "tool_choice": {"type": "any"},
}
FUNCTION_CALL = {"type": "function_call", "call_id": "c", "name": "add", "arguments": '{"a": 2}'}
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        {
            "role": "user",
            "content": [
                {"type": "input_text", "text": "Sum?"},
                {"type": "input_image", "image_url": PICTURE},
            ],
        },
        FUNCTION_CALL,
        {"type": "function_call_output", "call_id": "c", "output": "4"},
    ],
    "tools": [{"type": "function", "name": "add", "parameters": SCHEMA}],
    "tool_choice": "required",
}


@pytest.mark.parametrize("body", [CHAT, ANTHROPIC, RESPONSES])
def test_one_request_is_the_same_in_every_api(body):
    request = Request.of(as_chat(body))
    assert (request.id, request.question) == (Request.of(CHAT).id, "Sum?")


@pytest.mark.parametrize(
    "body",
    [
        {
            "choices": [{"message": {"tool_calls": [CALL]}}],
            "usage": {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60}},
        },
        {
            "output": [FUNCTION_CALL],
            "usage": {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60}},
        },
        {
            "content": [TOOL_USE],
            "usage": {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30},
        },
    ],
)
def test_one_reply_is_the_same_in_every_api(body):
    (row,) = reply_rows(body, None)
    assert (row["tool_calls"], row["input_tokens"], row["cached_input_tokens"]) == ([CALL], 100, 60)
