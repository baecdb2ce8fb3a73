"""What a call used, in one shape for every server's reply and every tool's log."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Usage:
    """The fields are the outcome table's columns. A count of None was not reported.

    Input includes what the cache read and wrote, and output the reasoning. The other tokens are parts too.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    input_audio_tokens: int = 0
    cached_audio_tokens: int = 0
    output_audio_tokens: int = 0
    output_image_tokens: int = 0
    web_searches: int = 0
    file_searches: int = 0
    hosted_tool_calls: int = 0  # of other tools that the provider runs for a fee, such as a code interpreter
    service_tier: str | None = None  # None is the standard one
    cost_usd: float | None = None  # what the server says that it charged

    def columns(self) -> dict[str, Any]:
        """For a row of the outcome table: the fields that say something."""
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}


# The counts that have a rate of their own, beyond input, output and the cache.
CHARGES = (
    *("cache_write_1h_tokens", "input_audio_tokens", "cached_audio_tokens", "output_audio_tokens"),
    *("output_image_tokens", "web_searches", "file_searches", "hosted_tool_calls"),
)

# A count's name is read as a set of words: `tokens_cached`, `cachedContentTokenCount` and
# `prompt_tokens_details.cached_tokens` differ only in their order, their synonyms and words that say nothing.
_PATH = re.compile(
    r"^((attributes|body|gen_ai|llm|response|token|usage)[._])*usage(_?(metadata|details|object))?[._]"
    r"|^(usage\.|attributes\.)*llm\.token_count\.",
    re.IGNORECASE,
)
_FILLERS = {"token", "tokens", "count", "num", "n", "details", "content", "native", "ephemeral"}
_SYNONYMS = {
    **dict.fromkeys(("prompt", "in"), "input"),
    **dict.fromkeys(("completion", "out", "candidates", "generated", "response"), "output"),
    **dict.fromkeys(("thinking", "thoughts", "thought"), "reasoning"),
    **dict.fromkeys(("creation", "created", "written", "writes"), "write"),
    **dict.fromkeys(("hit", "hits", "reads"), "read"),
    **dict.fromkeys(("requests", "queries"), "calls"),
    "cached": "cache",
}
_WORDINGS = {
    "input_tokens": "input",
    "output_tokens": "output",
    "total_tokens": "total",
    "reasoning_tokens": "reasoning, output reasoning",
    "cached_input_tokens": "cache, cache input, cache read, cache read input, cache read output input",
    "cache_write_tokens": "cache write, cache write input, cache write output input",
    "cache_write_5m_tokens": "cache write 5m, cache write 5m input, 5m input",
    "cache_write_1h_tokens": "cache write 1h, cache write 1h input, 1h input",
    "input_audio_tokens": "input audio",
    "cached_audio_tokens": "cache audio, cache audio input, cache audio read, cache audio read input",
    "output_audio_tokens": "output audio",
    "output_image_tokens": "output image",
    "web_searches": "web searches, web search calls, input web search calls, search calls",
    "file_searches": "file searches, file search calls",
    "hosted_tool_calls": "hosted tool calls, code execution calls, code interpreter calls, x search calls",
}
_COUNT_OF = {frozenset(words.split()): name for name, text in _WORDINGS.items() for words in text.split(",")}
_OLLAMA = {"prompt_eval_count": "input_tokens", "eval_count": "output_tokens"}
_SERVER_TOOLS = re.compile(r"^server_(side_)?tool_us(e|age)(_details)?_")
# Without "token", a column such as `input` or `cache_hit` is no count.
_SAYS_COUNT = re.compile(r"token|(web|file)_search|hosted_tool")
# Anthropic, Bedrock and Inspect count these beside `input_tokens`. OpenTelemetry has their names, inside it.
_CACHE_BESIDE = re.compile(r"cache_(read|creation|write)_input_tokens|input_tokens_cache_(read|write)")
_OPENTELEMETRY = re.compile(r"gen_ai|cache_[a-z]+\.input")
# Items of a response's `output` that cost a fee.
_HOSTED_CALLS = {
    "web_search_call": "web_searches",
    "file_search_call": "file_searches",
    "code_interpreter_call": "hosted_tool_calls",
    "image_generation_call": "hosted_tool_calls",
}
# A batch is how a log was collected, and not how its traffic will run: `import --batch-prices` bills one.
_STANDARD_TIERS = ("", "auto", "default", "standard", "standard_only", "on_demand", "batch")
_MOST = 1e12


def read_usage(reply: Mapping[str, Any]) -> Usage:
    """From a reply's whole body, of any API. A bare usage object goes in as `{"usage": usage}`."""
    given = reply.get("usage") or reply.get("usageMetadata") or reply.get("usage_metadata")
    usage = given if isinstance(given, Mapping) else {}
    numbers = dict(_numbers(usage))
    counts = read_counts(_extracted(usage) or {f"usage.{key}": n for key, n in _whole(numbers).items()})
    counts.pop("total_tokens", None)
    items = reply.get("output")
    kinds = [str(item.get("type")) for item in items if isinstance(item, dict)] if type(items) is list else []
    called = [_HOSTED_CALLS[kind] for kind in kinds if kind in _HOSTED_CALLS]
    counts |= {name: max(called.count(name), counts.get(name, 0)) for name in called}
    tier = reply.get("service_tier") or usage.get("service_tier") or usage.get("trafficType")
    return Usage(
        **{name: int(count) for name, count in counts.items() if not math.isnan(count)},
        service_tier=service_tier(tier),
        cost_usd=_own_cost(numbers, own_key=usage.get("is_byok") is True),
    )


def service_tier(name: object) -> str | None:
    """One spelling of a tier's name, and None for the standard one."""
    word = name.strip().lower()[:50].removeprefix("on_demand_") if isinstance(name, str) else ""
    return None if word in _STANDARD_TIERS else word


@lru_cache(maxsize=4096)
def count_name(spelling: str) -> str | None:
    """The count that a column or a dotted path holds, if it can be nothing else."""
    name = _bare(spelling)
    if name in _OLLAMA or not (_PATH.match(spelling) or _SAYS_COUNT.search(name)):
        return _OLLAMA.get(name)
    words = set(_SERVER_TOOLS.sub("", name).split("_")) - _FILLERS
    return _COUNT_OF.get(frozenset(_SYNONYMS.get(word, word) for word in words))


def read_counts(spelled: Mapping[str, Any]) -> dict[str, Any]:
    """Counts under the table's names, from counts under any. Takes numbers, or columns with NaN for a gap."""
    counts: dict[str, Any] = {}
    names: dict[str, list[str]] = {}
    for spelling in spelled:
        if name := count_name(spelling):
            names.setdefault(name, []).append(spelling)
    for name, spellings in names.items():
        # OpenRouter gives its own tokenizer's counts beside the native ones, which it bills.
        for spelling in [one for one in spellings if "native" in one] or spellings:
            counts[name] = np.fmax(counts.get(name, np.nan), spelled[spelling])

    def spelt(name: str, pattern: str | re.Pattern[str]) -> bool:
        own = (one for one in names.get(name, ()) if not _OPENTELEMETRY.search(one))
        return any(re.fullmatch(pattern, _bare(one)) for one in own)

    if "cache_write_5m_tokens" in counts or "cache_write_1h_tokens" in counts:
        parts = _or_zero(counts.pop("cache_write_5m_tokens", 0)) + _or_zero(
            counts.get("cache_write_1h_tokens", 0)
        )
        counts["cache_write_tokens"] = np.fmax(counts.get("cache_write_tokens", np.nan), parts)
    if spelt("output_tokens", "candidates_token_count"):  # Gemini counts the thinking apart, and bills both
        counts["output_tokens"] = counts["output_tokens"] + _or_zero(counts.get("reasoning_tokens", 0))
    beside = spelt("cached_input_tokens", _CACHE_BESIDE) or spelt("cache_write_tokens", _CACHE_BESIDE)
    beside = beside and spelt("input_tokens", "input_tokens") and not spelt("input_tokens", "prompt_tokens")
    counts["input_tokens"], counts["output_tokens"] = whole_counts(counts, cache_beside=beside)
    return counts


def whole_counts(counts: Mapping[str, Any], *, cache_beside: bool = False) -> tuple[Any, Any]:
    """All the input and all the output. The total shows what the two counts leave out.

    `cache_beside` is what the counts' names suggest, and decides only where there is no total.
    """
    sent, written, total = (counts.get(f"{name}_tokens", np.nan) for name in ("input", "output", "total"))
    reads, writes, thinking = (
        _or_zero(counts.get(f"{name}_tokens", 0)) for name in ("cached_input", "cache_write", "reasoning")
    )
    cache, rest = reads + writes, total - sent - written
    in_total = (rest == cache) | (rest == cache + thinking)
    beside = in_total | (cache > sent) | (cache_beside & (rest != 0) & (rest != thinking))
    sent = sent + np.where((rest == writes) & (reads <= sent), writes, beside * cache)
    # Some servers count the thinking in the total alone.
    return sent, np.fmax(written, np.where((sent > 0) & (total >= sent), total - sent, np.nan))


def _or_zero(count: Any) -> Any:
    return np.fmax(count, 0)


@lru_cache(maxsize=4096)
def _bare(spelling: str) -> str:
    """In snake case, without the path that leads to the usage."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[.\s-]+", "_", _PATH.sub("", spelling[:200])).lower()


def _numbers(usage: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, float]]:
    """Each usable number in an object, by its dotted path. An export may hold them as text."""
    for key, value in usage.items():
        if isinstance(value, Mapping) and path.count(".") < 3:
            yield from _numbers(value, f"{path}{key}.")
        elif _is_number(value):
            yield f"{path}{key}", float(value)


def _is_number(value: object) -> bool:
    if isinstance(value, str):
        return re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value) is not None
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < _MOST


def _whole(numbers: dict[str, float]) -> dict[str, float]:
    """Langfuse's `input` and `output` leave out the parts listed beside them, if the total agrees."""
    if "input" not in numbers or numbers["input"] + numbers.get("output", 0) == numbers.get("total"):
        return numbers
    sides = [side for side in ("input", "output") if side in numbers]
    return numbers | {side: sum(count for key, count in numbers.items() if side in key) for side in sides}


def _extracted(usage: Mapping[str, Any]) -> dict[str, float] | None:
    """Gemini's and Bedrock's own APIs list their parts in arrays, which genai-prices knows how to read."""
    if "promptTokenCount" in usage:
        provider, body = "google", {"usageMetadata": usage}
    elif "cacheDetails" in usage:
        provider, body = "aws", {"usage": usage}
    else:
        return None
    from genai_prices.data_snapshot import get_snapshot  # 30 MiB, which chat completions never need

    try:
        _, found = get_snapshot().find_provider(None, provider, None).extract_usage(body)
    except (ValueError, TypeError):
        return None
    return dict(_numbers(vars(found)))


def _own_cost(numbers: Mapping[str, float], *, own_key: bool) -> float | None:
    """OpenRouter's, Perplexity's or xAI's. With the user's own key, OpenRouter's `cost` is only its fee."""
    if "cost_in_usd_ticks" in numbers:
        return numbers["cost_in_usd_ticks"] / 1e10
    cost = numbers.get("cost", numbers.get("cost.total_cost"))
    if cost is not None and own_key:
        upstream = numbers.get("cost_details.upstream_inference_cost")
        return None if upstream is None else cost + upstream
    return cost
