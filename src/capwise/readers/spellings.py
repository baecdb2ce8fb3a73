"""The names that other tools give the table's columns."""

import re
from collections.abc import Collection, Hashable

import pandas as pd

from capwise.readers import cells
from capwise.readers.parts import CORE, TEXTS

# Only names that can mean nothing else are read. One that might, such as `cost` or `score`, is suggested.
_SPELLINGS = {
    "question": "prompt",
    "request": "messages request_body",
    "model": "model_name",
    "correct": "is_correct",
    "input_tokens": "prompt_tokens prompt_token_count input_token_count prompt_eval_count tokens_in "
    "tokens_prompt in_tokens num_input_tokens num_prompt_tokens n_input_tokens n_prompt_tokens",
    "output_tokens": "completion_tokens candidates_token_count output_token_count completion_token_count "
    "eval_count tokens_out tokens_completion out_tokens generated_tokens response_tokens num_output_tokens "
    "num_completion_tokens n_output_tokens n_completion_tokens",
    "total_tokens": "total_token_count",
    "reasoning_tokens": "thinking_tokens thoughts_token_count",
    "cached_input_tokens": "cached_tokens cached_prompt_tokens cache_read_input_tokens cache_read_tokens "
    "cached_content_token_count prompt_cache_hit_tokens",
    "cache_write_tokens": "cache_creation_input_tokens cache_creation_tokens",
    "max_tokens": "max_completion_tokens max_output_tokens max_new_tokens",
    "finish_reason": "stop_reason done_reason",
    "response": "completion reply response_text model_response output_text model_output",
    "latency_s": "latency_sec latency_seconds duration_s latency_ms duration_ms response_time_ms",
    "cost_usd": "total_cost_usd response_cost",
}
_COLUMN_OF = {spelling: name for name, text in _SPELLINGS.items() for spelling in (name, *text.split())}
KNOWN = frozenset(_COLUMN_OF)
# Flattened JSON, as in usage.prompt_tokens_details.cached_tokens and choices.0.finish_reason.
_NESTED = re.compile(r"^(response\.|gen_ai\.)?(usage(_metadata)?[._]|choices\.0\.)(\w+_details[._])?")
_LIKELY = {
    "correct": r"correct|score|pass|label|acc\b|accuracy|grade|success|match",
    "input_tokens": r"(prompt|input|in_|ctx|context).*tok|tok.*(prompt|input|_in\b)|(prompt|input)_len",
    "output_tokens": r"^(?!.*(prompt|input|in_|_in\b|max|cach|reason)).*(tok|(output|response)_len)",
    "max_tokens": r"max.*tok|tok.*(max|limit)",
    "finish_reason": r"finish|stop|end_reason",
    "response": r"^(?!.*(tok|time|len|cost|_id|format)).*(response|output|completion|generat|predict|^text$)",
    "latency_s": r"latenc|duration|elapsed|seconds|response_time",
}


def usual_columns(present: Collection[str]) -> dict[str, str]:
    """For each column of the table that is absent, the one that holds it under another name."""
    found: dict[str, str] = {}
    for theirs in present:
        name = _COLUMN_OF.get(_NESTED.sub("", theirs))
        if name is not None and name not in present:
            found.setdefault(name, theirs)
    if {"question", "request"} & {*present}:
        # Beside a question, these hold one model's own prompt, or its reply too.
        return {name: theirs for name, theirs in found.items() if name not in ("question", "request")}
    return found


def converted(sheet: pd.DataFrame, found: dict[str, str]) -> dict[str, pd.Series]:
    """The columns that `usual_columns` found, in the table's units."""
    columns = {name: sheet[theirs] for name, theirs in found.items()}
    if found.get("latency_s", "").endswith("_ms"):
        columns["latency_s"] = cells.numbers(sheet, found["latency_s"]) / 1000
    if found.get("output_tokens", "").endswith("candidates_token_count") and "reasoning_tokens" in found:
        # Gemini counts the thinking apart from the reply, and bills both.
        reply, thinking = (
            cells.numbers(sheet, found[f"{x}_tokens"], whole=True) for x in ("output", "reasoning")
        )
        columns["output_tokens"] = reply + thinking.fillna(0)
    sent = found.get("input_tokens", "input_tokens")
    if sent in sheet and sent.endswith("input_tokens"):
        # Anthropic counts the cache's tokens apart from the rest of the input.
        anthropic = ("cache_read_input_tokens", "cache_creation_input_tokens")
        if apart := [theirs for theirs in found.values() if theirs.endswith(anthropic)]:
            cached = sum(cells.numbers(sheet, theirs, whole=True).fillna(0) for theirs in apart)
            columns["input_tokens"] = cells.numbers(sheet, sent, whole=True) + cached
    return columns


def suggestions(present: Collection[Hashable]) -> list[str]:
    """A warning that names, for the columns that a log lacks, those of its own that may hold them."""
    unused = [str(name) for name in present if name not in (*CORE, *TEXTS, *KNOWN)]
    flags = [
        f"--column {name}={theirs}"
        for name, pattern in _LIKELY.items()
        if name not in present and (theirs := next((own for own in unused if re.search(pattern, own)), None))
    ]
    read = f"if so, read them with capwise import {' '.join(flags)}"
    return [f"Unused columns may hold missing ones: {read}."] if flags else []
