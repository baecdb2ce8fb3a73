"""What is known of a model from its name and its endpoint: the list price, and what a cap does to it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from capwise.core.finish import CapEffect
from capwise.core.price import Price, Tier

# Only their makers run these, so an endpoint that we do not know, local or not, is a proxy for the maker.
_CLOSED = re.compile(r"(^|[/.])(gpt-(?!oss|j|neo|2)|chatgpt|o[1-9]\b|claude|gemini|grok-[3-9])(?!.*distill)")
_HOST_IN_NAME = re.compile(r"(groq|together\w*|fireworks\w*|accounts|cerebras|openrouter|novita|azure)/")
_OLLAMA_TAG = re.compile(r":(latest|[a-z]?[0-9.x]+[bm]\b)")
_THINKS = re.compile(r"(?<!non-)(?<!no-)thinking|qwq")
_LEAST_THINKING_BUDGET = 1024
_LISTED_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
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
    if "claude" in name and isinstance(budget, int) and budget > 0:
        return {"min_cap": max(budget, _LEAST_THINKING_BUDGET) + 1}
    asked = body.get("reasoning_effort") or body.get("enable_thinking") or settings.get("effort")
    asked = asked or settings.get("enabled") or settings.get("type")
    thinks = endpoint.thinking or asked not in (None, False, "none", "disabled") or _THINKS.search(name)
    for names, hosts, if_thinking, effect in _CAP_EFFECTS:
        if re.search(names, name) and re.search(hosts, url) and (thinks or not if_thinking):
            return {"cap_effect": effect}
    return {}


def _items(table: object) -> Iterable[tuple[str, Any]]:
    return table.items() if isinstance(table, Mapping) else ()


def has_many_hosts(model: str) -> bool:
    """Whether the name leaves it open who ran the model, and so what it cost."""
    return not _HOST_IN_NAME.match(model.lower()) and not _CLOSED.search(model.lower())


def list_price(model: str, base_url: str | None = None) -> Price | None:
    """Today's price at the endpoint's provider or, with no endpoint, at the one that the name suggests."""
    import genai_prices

    snapshot = genai_prices.data_snapshot.get_snapshot()
    prefix, _, name = model.partition("/")
    attempts: list[tuple[str, str | None]] = (
        [(name, prefix), (model, "openrouter")] if name else [(model, None)]
    )
    url = (base_url or "").replace("api.together.ai", "api.together.xyz")
    if host := next((p.id for p in snapshot.providers if re.match(p.api_pattern, url)), None):
        attempts = [(model, host), (model.removeprefix("models/"), host)]
    elif (base_url and not _CLOSED.search(model.lower())) or _OLLAMA_TAG.search(model.lower()):
        return None
    for reference, provider_id in attempts:
        try:
            provider, info = snapshot.find_provider_model(reference, None, provider_id, None)
        except LookupError:
            continue
        if not _is_later_version(reference.lower(), info) and (
            price := _peak_price(info, f"genai-prices {genai_prices.__version__} ({provider.id}/{info.id})")
        ):
            return price
    return None


def _peak_price(info: Any, source: str) -> Price | None:
    """Where the price follows the clock, the day's dearest: a figure must not depend on when it was made."""
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    day = [info.get_prices(midnight + timedelta(minutes=minute)) for minute in range(0, 24 * 60, 30)]
    listed = max(day, key=lambda prices: _rate(getattr(prices, "output_mtok", None), 0) or 0)
    rates = [getattr(listed, key, None) for key in _LISTED_RATES]
    starts = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
    base, *tiers = ([_rate(rate, start + 1) for rate in rates] for start in (-1, *starts))
    if base[0] is None or base[1] is None:
        return None
    return Price(
        input_usd_per_mtok=base[0],
        output_usd_per_mtok=base[1],
        cached_input_usd_per_mtok=base[2],
        cache_write_usd_per_mtok=base[3],
        usd_per_call=(_rate(getattr(listed, "requests_kcount", None), 0) or 0) / 1000,
        context_window=info.context_window,
        source=source if all(prices == listed for prices in day) else f"{source}, at peak hours",
        tiers=tuple(Tier(start, *tier) for start, tier in zip(starts, tiers, strict=True)),
    )


def _rate(rate: Any, input_tokens: int) -> Any:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if input_tokens > tier.start]
    return None if rate is None else float(reached[-1] if reached else getattr(rate, "base", rate))


def _is_later_version(name: str, info: Any) -> bool:
    """An entry that matches by prefix takes in versions it has never heard of, as minimax-m2 does m2.5."""
    version = re.match(r"([.-]?)[1-9][0-9]?(?![0-9]|-[0-9]{2})", name.removeprefix(info.id.lower()))
    return (
        name.startswith(info.id.lower()) and version is not None and info.is_match(f"{info.id}{version[1]}97")
    )
