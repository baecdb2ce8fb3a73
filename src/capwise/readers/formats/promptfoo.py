"""promptfoo: what `promptfoo eval --output` writes, as JSON or as JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from capwise.core.errors import CapwiseError
from capwise.core.usage import read_usage
from capwise.core.wording import count, some
from capwise.readers.formats import chat
from capwise.readers.formats.common import (
    Loaded,
    NotALogError,
    ReadOptions,
    choose_score,
    dig,
    dig_dict,
    dig_list,
    first,
    number,
    own_columns,
)
from capwise.readers.parquet import as_text
from capwise.readers.sheets import records_sheet
from capwise.readers.streams import json_records, open_text, suffix

FORMAT = "promptfoo"
_ERROR = 2  # `failureReason`; 1 is an assertion that failed, whose reason is in `error` too
_JUDGED = re.compile(
    r"rubric|model-graded|factuality|g-eval|relevance|faithfulness|context-recall|select-best"
)
_ROUTE = re.compile(r"^([\w-]+):(?:(?:chat|messages|responses|completion):)?")
_CONTENT = ("tools", "tool_choice", "response_format")
# The providers that get a cap when the config sets none, and the models of theirs that do not.
_DEFAULT_CAP, _DEFAULT_THINKING_CAP = 1024, 2048
_CAPPED = re.compile(
    r"(openai|azure|azureopenai|anthropic):(?!assistant|image|realtime|embedding|claude-(code|agent))"
)
_REASONS = re.compile(r"[:/](o\d|gpt-([5-9]|oss)|codex|claude-[a-z]+-[5-9])|reason|deepseek-r")
# Claude's thinking ends in its signature. Any other's ends at a blank line.
_SIGNED = re.compile(
    r"\s*(?:Thinking: (.*?)\nSignature: \S*|Redacted Thinking: \S*)(?:\n\n|\s*\Z)", re.DOTALL
)
_CSV_HEADER = re.compile(r"\[[^]\n]{1,200}\].*\bstatus\W+score\W+named.?scores\b", re.IGNORECASE | re.DOTALL)

_Json = dict[str, Any]


def is_log(document: object) -> bool:
    result = first(dig(document, "results", "results", 0), dig(document, "results", 0), document)
    return isinstance(result, dict) and {"provider", "prompt", "success"} <= result.keys()


def refuse_csv(path: Path) -> None:
    if suffix(path) in (".csv", ".tsv"):
        with open_text(path) as stream:
            start = stream.read(2**14)
        if "named" in start.lower() and _CSV_HEADER.search(start):
            raise NotALogError(
                f"{path} is promptfoo's CSV, which has no tokens or finish reasons: "
                "export JSON, with promptfoo eval --output results.json."
            )


def read(path: Path, head: object, options: ReadOptions) -> Loaded:
    listed = dig_list(head, "results", "results") or dig_list(head, "results")
    results = dict(enumerate(listed, 1) if listed else json_records(path))
    named = dict.fromkeys(name for result in results.values() for name in dig_dict(result, "namedScores"))
    scores = ["success", "score", *named]
    score = scores[choose_score([(name,) for name in scores], options.score, path)[0]]
    providers = _providers(results.values(), dig(head, "config", "providers"))
    configs = [config for _, config in providers.values()]
    # Tools that only some providers have belong to those models, and not to the request.
    shared = {
        key: configs[0].get(key)
        for key in _CONTENT
        if all(c.get(key) == configs[0].get(key) for c in configs)
    }
    rows, cached = [], 0
    uncapped: dict[tuple[str, int], list[_Json]] = {}
    for place, result in results.items():
        model, config = providers[_column(result)]
        own = dig_dict(result, "prompt", "config")
        body = config | dict.fromkeys(_CONTENT) | shared | own | dig_dict(config, "passthrough")
        body = {key: value for key, value in body.items() if not str(value).startswith("file://")}
        asked = chat.request_columns(body | _prompt(result))
        if asked["request"] is None and number(result.get("failureReason")) == _ERROR:
            continue  # the prompt could not be rendered
        cached += bool(dig(result, "response", "cached"))
        row = {
            **own_columns(dig_dict(result, "testCase", "metadata"), keep=("domain",)),
            **asked,
            "model": model,
            "model_id": _ROUTE.sub(r"\1/", str(dig(result, "provider", "id") or model)),
            "base_url": config.get("apiBaseUrl"),
            **_reply(result, asked["max_tokens"]),
        }
        rows.append((place, row := row | ({} if row.get("error") else _label(result, score))))
        # JSON Lines has no config, so there the cap is unknown.
        if listed and asked["max_tokens"] is None and (cap := _default_cap(result, body)):
            uncapped.setdefault((model, cap), []).append(row)
    if not rows:
        raise CapwiseError(f"{path} holds no results.")
    warnings = _assume_caps(uncapped)
    if cached:
        warnings.append(
            f"promptfoo's cache gave {count(cached, 'reply')} with no tokens or cost: use --no-cache."
        )
    return Loaded(path, FORMAT, records_sheet(rows, str(path), "result"), warnings)


def _default_cap(result: _Json, config: _Json) -> int | None:
    provider = str(dig(result, "provider", "id")).lower()
    if not _CAPPED.match(provider) or config.get("omitDefaults"):
        return None
    thinks = dig(config, "thinking", "type") in ("enabled", "adaptive")
    if provider.startswith("anthropic") and thinks:
        return _DEFAULT_THINKING_CAP
    return None if _REASONS.search(provider) or config.get("isReasoningModel") else _DEFAULT_CAP


def _assume_caps(uncapped: dict[tuple[str, int], list[_Json]]) -> list[str]:
    """An environment variable can raise the default, as a longer reply shows."""
    assumed = []
    for (model, cap), rows in uncapped.items():
        if all((row.get("output_tokens") or 0) <= cap for row in rows):
            assumed.append(f"{cap:,} for {model}")
            for row in rows:
                row["max_tokens"] = cap
    said = f"The config sets no max_tokens, so promptfoo's default is assumed: {some(assumed)}."
    return [said] if assumed else []


def _column(result: _Json) -> tuple[str, str, str]:
    """A provider with a prompt, which is a column of promptfoo's own table."""
    name = dig(result, "provider", "label") or dig(result, "provider", "id") or result.get("provider")
    prompt = first(result.get("promptId"), dig(result, "prompt", "label"))
    return str(name), str(prompt), str(result.get("promptIdx")).zfill(9)


def _providers(results: Iterable[_Json], listed: object) -> dict[tuple[str, str, str], tuple[str, _Json]]:
    """Each column's model and config. Providers of one name are one model only if just their caps differ."""
    configs: dict[str, list[_Json]] = {}
    for name, config in _configured(listed if isinstance(listed, list) else [listed]):
        configs.setdefault(name, []).append(config)
    columns = sorted(set(map(_column, results)))
    found = {}
    for column in columns:
        name, namesakes = column[0], [other for other in columns if other[:2] == column[:2]]
        at, known = namesakes.index(column), configs.get(name, [])
        uncapped = {as_text({key: c[key] for key in sorted(c) if key not in chat.CAP_KEYS}) for c in known}
        config = known[min(at, len(known) - 1)] if known else {}
        efforts = {chat.effort(other) for other in known}
        apart = len(namesakes) > 1 and len(uncapped) != 1 and len(efforts) < len(namesakes)
        found[column] = f"{name}#{at + 1}" if apart else name, config
    return found


def _configured(providers: Sequence[Any]) -> Iterator[tuple[str, _Json]]:
    """A provider is an id, an object with one, or an object under its id."""
    for provider in providers:
        pairs = dig_dict(provider).items() if dig(provider, "id") is None else [(provider["id"], provider)]
        for name, options in [(provider, None)] if isinstance(provider, str) else pairs:
            yield str(dig(options, "label") or name), dig_dict(options, "config")


def _prompt(result: _Json) -> _Json:
    """A chat is rendered as JSON."""
    raw = dig(result, "prompt", "raw")
    try:
        parsed = json.loads(raw)
    except (TypeError, ValueError, RecursionError):
        parsed = None
    return {"messages": parsed if dig(parsed, 0, "role") else raw}


def _reply(result: _Json, cap: object) -> _Json:
    response = dig_dict(result, "response")
    output = response.get("output")
    # Old versions have no `failureReason`. There, only a failed call has no output.
    if number(result.get("failureReason", _ERROR if output is None else 0)) == _ERROR:
        return chat.error_columns(result.get("error") or response.get("error") or "The call failed.", cap)
    calls = output if dig(output, 0, "function") else dig(output, "tool_calls")
    text = dig(output, "content") if calls else output
    logprobs = [value for value in dig_list(response, "logProbs") if isinstance(value, int | float)]
    thinking, text = _split_thinking(text, response) if isinstance(text, str) else (None, text)
    row = {
        "response": "" if text is None else text,
        "reasoning": thinking,
        "reply_media": chat.media({"type": key} for key in response if response[key]),
        "tool_calls": calls,
        "finish_reason": response.get("finishReason"),
        "refused": bool(response.get("isRefusal")) or None,
        "logprob": fmean(logprobs) if logprobs else None,
    }
    if response.get("cached"):
        return row
    latency_ms = number(result.get("latencyMs"))
    return row | {
        **read_usage({"usage": response.get("tokenUsage")}).columns(),
        "cost_usd": first(response.get("cost"), result.get("cost") or None),
        "latency_s": latency_ms and latency_ms / 1000,
    }


def _split_thinking(output: str, response: _Json) -> tuple[str | None, str]:
    """The thinking that promptfoo puts before a reply, and the reply."""
    thoughts, end = [], 0
    while signed := _SIGNED.match(output, end):
        thoughts.append(signed[1] or "")
        end = signed.end()
    if thoughts or not output.startswith("Thinking: "):
        return "\n".join(thoughts) or None, output[end:]
    # Both may have paragraphs. The server's count of the thinking's tokens tells which blank line parts them.
    text = output.removeprefix("Thinking: ")
    blanks = [found.start() for found in re.finditer("\n\n", text)] or [len(text)]
    usage = read_usage({"usage": response.get("tokenUsage")})
    share = (
        usage.reasoning_tokens / usage.output_tokens if usage.reasoning_tokens and usage.output_tokens else 0
    )
    end = min(blanks, key=lambda blank: abs(blank - share * len(text)))
    return text[:end], text[end + 2 :]


def _label(result: _Json, score: str) -> _Json:
    """promptfoo passes a reply that nothing checked."""
    if dig(result, "gradingResult", "reason") == "No assertions":
        return {}
    kinds = [
        str(dig(part, "assertion", "type")) for part in dig_list(result, "gradingResult", "componentResults")
    ]
    return {
        "correct": result.get(score) if score in ("success", "score") else dig(result, "namedScores", score),
        "grader": "judge" if any(map(_JUDGED.search, kinds)) else None,
    }
