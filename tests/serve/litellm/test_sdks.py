"""The makers' own SDKs run a tool loop through a policy, over the Responses and Messages APIs."""

import json

import anthropic
import pytest

from tests import makers
from tests.serve.litellm.conftest import records, reply

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
LONG_ID = "chatcmpl-tool-5f0c7e1ab94d4c6c8e2f03d7a1b6c9e4"


def calling(arguments):
    call = {"id": LONG_ID, "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return reply(None, "tool_calls", tool_calls=[call])


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["first stage", "escalated"])
def loop(request, proxy):
    """A tool call, and then an answer from a model that refuses the call's id as it is."""
    script = [calling("{}")] * request.param + [calling('{"city": "Oslo"}'), reply("It", "length", (10, 8))]
    proxy.upstream.script.extend(script)
    usual, proxy.upstream.respond = proxy.upstream.respond, makers.strict
    yield proxy
    proxy.upstream.respond = usual


def assert_one_conversation(proxy):
    first, second = records(proxy, 2)
    assert (first["conversation_id"], second["model"]) == (second["conversation_id"], "medium")
    sent = proxy.upstream.requests[-1].body
    assert [message["role"] for message in sent["messages"]] == ["system", "user", "assistant", "tool"]
    assert "Rain" in json.dumps(sent["messages"][-1])
    assert sent["tools"][0]["function"]["parameters"] == SCHEMA


def test_the_openai_sdk_over_responses(loop, stream):
    def ask(items):
        tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
        asked = {"model": "capwise", "instructions": "Be brief.", "input": items, "tools": tools}
        if not stream:
            return loop.client.responses.create(**asked)
        with loop.client.responses.stream(**asked) as events:
            return events.get_final_response()

    items = [{"role": "user", "content": "Weather in Oslo?"}]
    output = ask(items).output
    (call,) = (item for item in output if item.type == "function_call")
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Oslo"})
    items += [*output, {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}]
    assert ask(items).output_text == "At noon."
    assert_one_conversation(loop)


def test_the_anthropic_sdk_over_messages(loop, stream):
    def ask(messages):
        tools = [{"name": "weather", "input_schema": SCHEMA}]
        asked = {"model": "capwise", "system": "Be brief.", "messages": messages, "tools": tools}
        root = str(loop.client.base_url).removesuffix("v1/")
        with anthropic.Anthropic(base_url=root, api_key=loop.client.api_key, max_retries=0) as client:
            if not stream:
                return client.messages.create(max_tokens=100, **asked)
            with client.messages.stream(max_tokens=100, **asked) as events:
                return events.get_final_message()

    messages = [{"role": "user", "content": "Weather in Oslo?"}]
    first = ask(messages)
    (call,) = (block for block in first.content if block.type == "tool_use")
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "weather", {"city": "Oslo"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Rain"}
    messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = ask(messages)
    assert (second.stop_reason, [block.text for block in second.content]) == ("end_turn", ["At noon."])
    assert_one_conversation(loop)
