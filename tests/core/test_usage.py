import random

import numpy as np
import pytest

from capwise.core.files import plain, validate
from capwise.core.price import Price, Tier
from capwise.core.usage import Usage, count_name, read_counts, read_usage

# One call, as each writer spells it: 500 plain, 8,000 read from the cache, 1,000 written to it, and 50 out.
CHAT = {"prompt_tokens": 9500, "completion_tokens": 50}
ANTHROPIC = {"cache_read_input_tokens": 8000, "cache_creation_input_tokens": 1000}
SPELLINGS = [
    CHAT | {"prompt_tokens_details": {"cached_tokens": 8000, "cache_write_tokens": 1000}},
    CHAT | ANTHROPIC,
    CHAT | ANTHROPIC | {"total_tokens": 9550, "prompt_tokens_details": {"cached_tokens": 0}},
    CHAT | ANTHROPIC | {"prompt_tokens": 500, "total_tokens": 9550},
    CHAT | ANTHROPIC | {"prompt_tokens": 500},
    CHAT | ANTHROPIC | {"prompt_tokens": 8500, "total_tokens": 9550},
    CHAT | {"prompt_cache_hit_tokens": 8000, "prompt_cache_miss_tokens": 1500, "cache_write_tokens": 1000},
    ANTHROPIC | {"input_tokens": 500, "output_tokens": 50},
    ANTHROPIC | {"input_tokens": "500", "output_tokens": "50"},
    ANTHROPIC | {"input_tokens": 9500, "output_tokens": 50, "total_tokens": 9550},
    {
        "input_tokens": 9500,
        "output_tokens": 50,
        "input_token_details": {"cache_read": 8000, "cache_creation": 1000},
    },
    {"inputTokens": 500, "outputTokens": 50, "cacheReadInputTokens": 8000, "cacheWriteInputTokens": 1000},
    {"input": 500, "output": 50, "input_cached_tokens": 8000, "input_cache_creation": 1000},
    ANTHROPIC | {"input": 500, "output": 50, "total": 9550},
    ANTHROPIC | {"input": 9500, "output": 50, "total": 9550},
    {
        "tokens_prompt": 9,
        "native_tokens_prompt": 9500,
        "tokens_completion": 90,
        "native_tokens_completion": 50,
    }
    | {"native_tokens_cached": 8000, "cache_creation_tokens": 1000},
]


@pytest.mark.parametrize("usage", SPELLINGS)
def test_every_spelling_of_the_cache_gives_one_usage(usage):
    assert read_usage({"usage": usage}) == Usage(9500, 50, None, 8000, 1000)


def test_the_total_tells_cache_from_thinking_in_numbers_and_columns_alike():
    draw = random.Random(0)
    rows, right = [], []
    for _ in range(300):
        fresh, read, written, said, thought = (draw.randrange(1, 9000) for _ in range(5))
        sent = fresh + read + written
        rows.append(
            {
                "prompt_tokens": draw.choice([fresh, sent]),
                "completion_tokens": draw.choice([said, said + thought]),
                "reasoning_tokens": thought,
                "cache_read_tokens": read,
                "cache_creation_tokens": written,
                "total_tokens": sent + said + thought,
            }
        )
        right.append((sent, said + thought))
    one_by_one = [read_usage({"usage": row}) for row in rows]
    assert [(usage.input_tokens, usage.output_tokens) for usage in one_by_one] == right
    columns = read_counts({name: np.array([row[name] for row in rows], float) for name in rows[0]})
    assert list(zip(columns["input_tokens"], columns["output_tokens"], strict=True)) == right


def test_gemini_and_bedrock_list_their_parts():
    gemini = {"promptTokenCount": 500, "candidatesTokenCount": 50, "thoughtsTokenCount": 20}
    gemini["promptTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 400}]
    assert read_usage({"usageMetadata": gemini}) == Usage(500, 70, 20, input_audio_tokens=400)
    bedrock = {"inputTokens": 5, "outputTokens": 9, "cacheWriteInputTokens": 100}
    bedrock["cacheDetails"] = [{"ttl": "1h", "inputTokens": 100}]
    assert read_usage({"usage": bedrock}) == Usage(105, 9, None, 0, 100, 100)


@pytest.mark.parametrize(
    "usage", [None, [], "many", {"prompt_tokens": -1, "completion_tokens": True, "cost": "?"}]
)
def test_what_is_no_count_is_missing(usage):
    assert read_usage({"usage": usage, "service_tier": 3, "output": [1, {"type": []}]}) == Usage()


@pytest.mark.parametrize(
    "name", ["input", "cached", "cache_hit", "first_token_ms", "tokens_per_sec", "max_tokens"]
)
def test_other_columns_are_no_counts(name):
    assert count_name(name) is None


FLEX = Price(1.5, 7.5, service_tier="flex")
RATES = Price(
    3, 15, 0.3, cache_write_usd_per_mtok=3.75, input_audio_usd_per_mtok=32, output_audio_usd_per_mtok=64,
    cached_audio_usd_per_mtok=1, usd_per_web_search=0.01, service_tiers=(FLEX,), tiers=(Tier(50_000, 6, 30),),
)  # fmt: skip
TEXT = {"input_tokens": 500, "output_tokens": 250}
AUDIO = {"input_tokens_details": {"audio_tokens": 400}, "output_tokens_details": {"audio_tokens": 200}}
HEARD = {"cached_tokens": 350, "audio_tokens": 400, "cached_tokens_details": {"audio_tokens": 300}}
HOUR = {"cache_creation_input_tokens": 2200, "cache_creation": {"ephemeral_1h_input_tokens": 2000}}
SEARCHES = {"server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 2}}
BYOK = {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}


@pytest.mark.parametrize(
    ("reply", "millionths"),
    [
        ({"usage": TEXT | AUDIO}, 100 * 3 + 400 * 32 + 50 * 15 + 200 * 64),
        ({"usage": TEXT | {"input_token_details": HEARD}}, 50 * 3 + 50 * 0.3 + 100 * 32 + 300 + 3750),
        ({"usage": TEXT | HOUR}, 5250 + 200 * 3.75 + 2000 * 6),
        ({"usage": TEXT | HOUR | {"input_tokens": 60_000}}, 60_200 * 6 + 2000 * 12 + 250 * 30),
        ({"usage": TEXT | SEARCHES}, 35_250),
        ({"usage": TEXT, "output": [{"type": "web_search_call"}] * 2 + [{"type": "message"}]}, 25_250),
        ({"usage": TEXT | SEARCHES, "service_tier": "flex"}, 2625 + 30_000),
        ({"usage": TEXT, "service_tier": "default"}, 5250),
        ({"usage": TEXT | {"cost": 0.002}, "service_tier": "priority"}, 2000),
        ({"usage": TEXT | BYOK}, 21_000),
    ],
)
def test_each_charge_is_billed(reply, millionths):
    assert RATES.bill(read_usage(reply)) == pytest.approx(millionths / 1e6)
    assert RATES.unpriced(read_usage(reply), "m") is None


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        ({"usage": TEXT | AUDIO}, "audio input and audio output: add input_audio_usd_per_mtok and"),
        ({"usage": TEXT | SEARCHES}, "web searches: add usd_per_web_search"),
        ({"usage": TEXT, "output": [{"type": "code_interpreter_call"}]}, "add usd_per_hosted_tool_call"),
        ({"usage": TEXT | {"service_tier": "Priority"}}, "service tier 'priority'"),
    ],
)
def test_a_charge_with_no_rate_makes_the_cost_unknown(reply, named):
    assert Price(3, 15).bill(read_usage(reply)) is None
    assert named in Price(3, 15).unpriced(read_usage(reply), "m")


def test_new_rates_are_stored_only_where_they_are_set():
    assert validate(Price, plain(RATES), "test") == RATES
    stored = plain(Price(1, 2, tiers=(Tier(9, 2, 3),)))
    assert len(stored) == 7
    assert len(stored["tiers"][0]) == 5
