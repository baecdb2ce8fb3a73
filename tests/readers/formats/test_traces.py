import copy
import json

import pandas as pd
import pytest

from capwise.core.errors import CapwiseError
from capwise.outcomes.importing import import_logs
from capwise.outcomes.read import read_log
from capwise.pricing.charges import row_costs
from capwise.pricing.prices import find_prices
from capwise.readers.formats.traces import read_calls
from tests.outcomes.logs import FAULTS, warned, write_jsonl

SPANS, GENERATIONS = FAULTS / "otel-spans.jsonl", FAULTS / "langfuse-generations.jsonl"
RECORDED = FAULTS.with_name("traces")
TOKENS = ["input_tokens", "cached_input_tokens", "output_tokens"]


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def first_span(batch):
    return batch["resourceSpans"][0]["scopeSpans"][0]["spans"][0]


@pytest.mark.parametrize(
    ("path", "calls", "cap", "tokens", "cost"),
    [(SPANS, 4, 200, [4900, 2304, 60], 0.0013648), (GENERATIONS, 5, 800, [5300, 2304, 262], 0.0013306)],
)
def test_each_call_is_a_row_and_the_bill_adds_up(path, calls, cap, tokens, cost, tmp_path):
    import_logs([path], tmp_path / "table.parquet")
    for log in (read_log(path), read_log(tmp_path / "table.parquet")):
        assert log.table["max_tokens"].tolist() == [cap] * calls
        assert log.table[TOKENS].sum().tolist() == tokens
        assert len(set(log.asked.conversation)) == 2
        assert log.table["time"].is_monotonic_increasing
        assert log.calls_tools.sum() == 1
        (price,) = find_prices(log.models, None, log).values()
        assert row_costs(price, log.table).sum() == pytest.approx(cost)


def test_spans_give_whole_requests_in_the_order_of_time(tmp_path):
    last = read_calls(write_jsonl(tmp_path / "spans.json", records(SPANS)[::-1] * 2))[3:]
    (body,) = (call.body for call in last)
    assert [message["role"] for message in body["messages"]] == ["system", "user", "assistant", "tool"]
    assert body["messages"][2]["tool_calls"][0]["function"] == {
        "name": "next_sailing",
        "arguments": '{"pier": "north"}',
    }
    assert body["messages"][3] == {
        "role": "tool",
        "tool_call_id": "call_n1",
        "content": '{"leaves": "14:20"}',
    }
    assert [tool["function"]["name"] for tool in body["tools"]] == ["next_sailing"]
    assert read_calls(FAULTS / "audio.jsonl") is read_calls(FAULTS / "prices.csv") is None


def test_what_the_real_instrumentation_wrote():
    table = read_log(RECORDED / "genai.openai.jsonl").frame()
    assert table["finish_reason"].tolist() == ["tool_calls", "stop", "length", "error"]
    assert table["conversation_id"].fillna("").tolist() == ["s1", "s1", "", ""]
    assert table.loc[1, [*TOKENS, "reasoning_tokens", "response"]].tolist() == [
        1200,
        1024,
        30,
        20,
        "At noon.",
    ]
    assert table.loc[2, "billed_tier"] == "flex"
    body = read_calls(RECORDED / "genai.openai.jsonl")[2].body
    assert body["messages"][0]["content"][1]["image_url"] == {"url": "data:image/png;base64,UklGRg=="}
    assert (body["temperature"], body["response_format"]) == (0.5, {"type": "json_object"})
    # This one records no message that has a picture.
    older = read_log(RECORDED / "openai_v2.jsonl")
    assert older.table["finish_reason"].tolist() == ["tool_calls", "stop", "error"]
    assert warned(older, "Left out 1 call with no messages")


@pytest.mark.parametrize("operation", ["chat", "invoke_agent"])
def test_a_span_around_a_call_is_not_billed_again(operation, tmp_path):
    batch = records(SPANS)[0]
    outer = copy.deepcopy(first_span(batch)) | {
        "spanId": first_span(batch)["parentSpanId"],
        "parentSpanId": "",
    }
    outer["attributes"][0]["value"]["stringValue"] = operation
    outer["attributes"].append({"key": "gen_ai.conversation.id", "value": {"stringValue": "c7"}})
    batch["resourceSpans"][0]["scopeSpans"][1]["spans"] = [outer]
    assert [call.conversation_id for call in read_calls(write_jsonl(tmp_path / "spans.jsonl", [batch]))] == [
        "c7"
    ]


def test_spans_without_messages_say_how_to_record_them(tmp_path):
    batch = records(SPANS)[0]
    del first_span(batch)["attributes"][-2:]
    with pytest.raises(CapwiseError, match="CAPTURE_MESSAGE_CONTENT"):
        read_log(write_jsonl(tmp_path / "spans.jsonl", [batch]))


@pytest.mark.parametrize("form", ["api.json", "export.csv", "export.parquet"])
def test_langfuses_other_exports_read_alike(form, tmp_path):
    def camel(name):
        return name[0] + name.title().replace("_", "")[1:]

    given = [
        {camel(key.replace("provided_model_name", "model")): value for key, value in record.items()}
        for record in records(GENERATIONS)
    ]
    flat = pd.DataFrame(given).map(lambda cell: json.dumps(cell) if isinstance(cell, dict | list) else cell)
    (tmp_path / "api.json").write_text(json.dumps({"data": given[::-1], "meta": {"page": 1}}, indent=1))
    flat.to_csv(tmp_path / "export.csv", index=False)
    flat.to_parquet(tmp_path / "export.parquet")
    assert read_log(tmp_path / form).digest == read_log(GENERATIONS).digest
    assert [call.body for call in read_calls(tmp_path / form)] == [
        call.body for call in read_calls(GENERATIONS)
    ]


def test_langfuse_gives_the_parameters_that_were_sent(tmp_path):
    parameters = {"temperature": 1, "top_p": "0.9", "max_tokens": "Infinity", "reasoning_effort": "low"}
    metadata = {"response_format": {"type": "json_object"}, "finish_reason": "length", "correct": 0}
    changed = records(GENERATIONS)[0] | {"model_parameters": json.dumps(parameters), "metadata": metadata}
    (call,) = read_calls(path := write_jsonl(tmp_path / "one.jsonl", [changed]))
    del call.body["messages"]
    assert call.body == {"top_p": 0.9, "reasoning_effort": "low", "response_format": {"type": "json_object"}}
    assert (call.max_tokens, call.conversation_id, call.usage.output_tokens) == (None, "fares-1", 74)
    assert read_log(path).table.loc[0, ["truncated", "correct", "thinking"]].tolist() == [True, 0, "low"]


@pytest.mark.parametrize(
    ("output", "reply"),
    [
        ("Half.", "Half."),
        ('"Half."', "Half."),
        ('{"fare": 2}', '{"fare": 2}'),
        ([{"type": "text", "text": "Half."}], "Half."),
        (
            [
                {"type": "reasoning"},
                {"type": "message", "content": [{"type": "output_text", "text": "Half."}]},
            ],
            "Half.",
        ),
        (
            [
                {
                    "role": "assistant",
                    "parts": [{"type": "reasoning", "content": "Hm."}, {"type": "text", "content": "Half."}],
                }
            ],
            "Half.",
        ),
        ({"choices": [{"message": {"content": "Half."}}]}, "Half."),
    ],
)
def test_langfuse_holds_replies_in_many_shapes(output, reply, tmp_path):
    log = read_log(write_jsonl(tmp_path / "one.jsonl", [records(GENERATIONS)[0] | {"output": output}]))
    assert log.column("response").tolist() == [reply]


def test_a_stored_table_of_version_3_keeps_its_charges():
    log = read_log(FAULTS.with_name("v3") / "outcomes.parquet")
    kept = log.table[["input_audio_tokens", "cache_write_1h_tokens", "web_searches"]].sum().tolist()
    assert kept == [1200, 40_000, 6]
    assert (log.table["billed_tier"].count(), log.table["time"].count()) == (3, 5)
