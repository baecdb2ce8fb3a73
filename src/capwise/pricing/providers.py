"""What is known of a model from its name and its endpoint: the list price, and what a cap does to it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

from capwise.core.finish import CapEffect
from capwise.core.price import RATES, Price, Tier
from capwise.core.usage import service_tier

# Only their makers run these, so an endpoint that we do not know, local or not, is a proxy for the maker.
_CLOSED = re.compile(r"(^|[/.:])(gpt-(?!oss|j|neo|2)|chatgpt|o[1-9]\b|claude|gemini|grok-[3-9])(?!.*distill)")
_HOST_IN_NAME = re.compile(
    r"(groq|together\w*|fireworks\w*|accounts|cerebras|openrouter|novita|azure|bedrock)[/:]"
)
_BEDROCK_ID = re.compile(
    r"([a-z-]{2,6}\.)?(anthropic|amazon|meta|mistral|cohere|deepseek|openai|qwen|ai21)\.[a-z]"
)
# As in openai/gpt-4.1, models/gemini-2.5-flash and anthropic:messages:claude-sonnet-4-5, but not llama3:8b.
_PREFIX = re.compile(r"([\w.-]+)/(.+)|([a-z_-]+):([a-z].*[-\d].*)")
# Prefixes that name an API or a proxy, and no host.
_ROUTES = ("models", "chat", "messages", "responses", "converse", "litellm", "litellm_proxy")
_PROVIDER_IDS = {"bedrock_converse": "aws", "bedrock": "aws", "azure_openai": "azure", "azureopenai": "azure"}
_OLLAMA_TAG = re.compile(r":(latest|[a-z]?[0-9.x]+[bm]\b)")
_THINKS = re.compile(r"(?<!non-)(?<!no-)thinking|qwq")
_LEAST_THINKING_BUDGET = 1024
_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[.-](\d)(?!\d))?")
_ONLY_ADAPTIVE_FROM = (4, 7)
# genai-prices' names for our rates. Its fees are for a thousand.
_LISTED_RATES = dict(
    zip(
        RATES,
        ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok"),
        strict=True,
    )
)
_LISTED_MEDIA = {
    "input_audio_usd_per_mtok": "input_audio_mtok",
    "cached_audio_usd_per_mtok": "cache_audio_read_mtok",
    "output_audio_usd_per_mtok": "output_audio_mtok",
    "output_image_usd_per_mtok": "output_image_mtok",
}
_LISTED_FEES = {
    "usd_per_call": "requests_kcount",
    "usd_per_web_search": "web_searches_kcount",
    "usd_per_file_search": "storage_searches_kcount",
}
# Patterns for the model's name and for the endpoint, whether the row needs the model to be thinking, and the
# effect. The first row that matches holds, and a cap otherwise cuts. docs/prices.md has the sources.
_CAP_EFFECTS: tuple[tuple[str, str, bool, CapEffect], ...] = (
    (r"gemini-([3-9]|(pro|flash)-latest)", "", False, "ends_thinking"),
    (r"claude", "", True, "sets_thinking"),
    (r"grok-(3-mini|[4-9]|code)(?!.*non-reasoning)", "", False, "visible_only"),
    (r"^(dashscope|alibaba)/", "", True, "visible_only"),
    ("", r"\.aliyuncs\.com", True, "visible_only"),
)


@dataclass(frozen=True)
class Endpoint:
    """How a model is called, as far as a models' file or a log says. `model` is the provider's id for it."""

    model: str
    base_url: str | None = None
    thinking: bool | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    price: Price | None = None
    limits: Mapping[str, Any] = field(default_factory=dict)  # fields of `Price`, as the user stated them


def cap_limits(endpoint: Endpoint) -> dict[str, Any]:
    """`Price.cap_effect` and `min_cap`, where the provider's cap does other than cut."""
    name, url, body = endpoint.model.lower(), endpoint.base_url or "", endpoint.extra_body
    settings = {key: value for part in ("thinking", "reasoning") for key, value in _items(body.get(part))}
    budget = settings.get("budget_tokens", settings.get("max_tokens"))
    if "claude" in name and (settings.get("type") == "adaptive" or _version(name) >= _ONLY_ADAPTIVE_FROM):
        return {}  # adaptive thinking has no budget, and the model is not told of the cap
    if "claude" in name and isinstance(budget, int) and budget > 0:
        return {"min_cap": max(budget, _LEAST_THINKING_BUDGET) + 1}
    asked = body.get("reasoning_effort") or body.get("enable_thinking") or settings.get("effort")
    asked = asked or settings.get("enabled") or settings.get("type")
    thinks = endpoint.thinking or asked not in (None, False, "none", "disabled") or _THINKS.search(name)
    for names, hosts, if_thinking, effect in _CAP_EFFECTS:
        if re.search(names, name) and re.search(hosts, url) and (thinks or not if_thinking):
            return {"cap_effect": effect}
    return {}


def _version(claude: str) -> tuple[int, int]:
    found = _CLAUDE_VERSION.search(claude)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def _items(table: object) -> Iterable[tuple[str, Any]]:
    return table.items() if isinstance(table, Mapping) else ()


def has_many_hosts(model: str) -> bool:
    """Whether the name leaves it open who ran the model, and so what it cost."""
    name = model.lower()
    return not (_HOST_IN_NAME.match(name) or _BEDROCK_ID.match(name) or _CLOSED.search(name))


def bare_names(model: str) -> list[str]:
    """The name, and what is left of it after each prefix."""
    names = [model]
    while len(names[-1]) < 300 and (found := _PREFIX.fullmatch(names[-1])):
        names.append(found[2] or found[4])
    return names


def list_price(model: str, base_url: str | None = None) -> Price | None:
    """Today's price at the endpoint's provider or, with no endpoint, at the one that the name suggests."""
    import genai_prices

    snapshot = genai_prices.data_snapshot.get_snapshot()
    model, url = model.lower(), (base_url or "").replace("api.together.ai", "api.together.xyz")
    if host := next((p.id for p in snapshot.providers if re.match(p.api_pattern, url)), None):
        attempts: list[tuple[str, str | None]] = [(name, host) for name in bare_names(model)]
    elif (base_url and not _CLOSED.search(model)) or _OLLAMA_TAG.search(model):
        return None
    else:
        attempts = _hosts_in_name(model)
    for reference, provider_id in attempts:
        try:
            provider, info = snapshot.find_provider_model(reference, None, provider_id, None)
        except LookupError:
            continue
        if not _is_later_version(reference, info) and (
            price := _peak_price(info, f"genai-prices {genai_prices.__version__} ({provider.id}/{info.id})")
        ):
            return price
    return None


def _hosts_in_name(model: str) -> list[tuple[str, str | None]]:
    """Each name to look up, with its provider, the likeliest first. None leaves the provider to the name."""
    names = bare_names(model)
    prefixes = [whole[: -len(rest) - 1] for whole, rest in pairwise(names)]
    named = [at for at, prefix in enumerate(prefixes) if prefix not in _ROUTES]
    closed = _CLOSED.search(model)
    attempts: list[tuple[str, str | None]] = []
    # Only the first prefix is an open model's host: in hosted_vllm/mistralai/..., the second is its maker.
    for at in named if closed else named[:1]:
        attempts += [(name, _PROVIDER_IDS.get(prefixes[at], prefixes[at])) for name in names[at + 1 :]]
        attempts.append((names[at], "openrouter"))
    if closed or not named:
        attempts.append((names[-1], "aws" if _BEDROCK_ID.match(names[-1]) else None))
    return attempts


def _peak_price(info: Any, source: str) -> Price | None:
    """Where the price follows the clock, the day's dearest: a figure must not depend on when it was made."""
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    times = (midnight + timedelta(minutes=minute) for minute in range(0, 24 * 60, 30))
    day = {time: info.get_prices(time) for time in times}
    peak = max(day, key=lambda time: _rate(getattr(day[time], "output_mtok", None), 0) or 0)
    if (standard := _token_rates(day[peak])) is None:
        return None
    offered = dict.fromkeys(variant.when.get("service_tier") for variant in info.price_variants or ())
    services = {
        name: _token_rates(info.get_prices(peak, {"service_tier": name}))
        for name in filter(service_tier, offered)
    }
    fees = {ours: _rate(getattr(day[peak], theirs, None), 0) for ours, theirs in _LISTED_FEES.items()}
    return replace(
        standard,
        **{name: fee / 1000 for name, fee in fees.items() if fee is not None},
        context_window=info.context_window,
        source=source if all(prices == day[peak] for prices in day.values()) else f"{source}, at peak hours",
        service_tiers=tuple(replace(rates, service_tier=name) for name, rates in services.items() if rates),
    )


def _token_rates(listed: Any) -> Price | None:
    def at(names: Mapping[str, str], input_tokens: int) -> dict[str, Any]:
        return {ours: _rate(getattr(listed, theirs, None), input_tokens) for ours, theirs in names.items()}

    base = at(_LISTED_RATES | _LISTED_MEDIA, 0)
    if base["input_usd_per_mtok"] is None or base["output_usd_per_mtok"] is None:
        return None
    rates = (getattr(listed, name, None) for name in _LISTED_RATES.values())
    starts = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
    return Price(**base, tiers=tuple(Tier(start, **at(_LISTED_RATES, start + 1)) for start in starts))


def _rate(rate: Any, input_tokens: int) -> Any:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if input_tokens > tier.start]
    return None if rate is None else float(reached[-1] if reached else getattr(rate, "base", rate))


def _is_later_version(name: str, info: Any) -> bool:
    """An entry that matches by prefix takes in versions it has never heard of, as minimax-m2 does m2.5."""
    version = re.match(r"([.-]?)[1-9][0-9]?(?![0-9]|-[0-9]{2})", name.removeprefix(info.id.lower()))
    return (
        name.startswith(info.id.lower()) and version is not None and info.is_match(f"{info.id}{version[1]}97")
    )
