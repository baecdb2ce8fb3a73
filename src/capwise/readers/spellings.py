"""The names that other tools give the table's columns."""

import re
from collections.abc import Collection, Hashable

import pandas as pd

from capwise.core.usage import count_name, read_counts
from capwise.readers import cells
from capwise.readers.parts import CORE, COUNTS, TEXTS

# Only names that can mean nothing else are read. One that might, such as `cost` or `score`, is suggested.
# Counts of tokens are in `core.usage`.
_SPELLINGS = {
    "question": "prompt",
    "request": "messages request_body",
    "model": "model_name",
    "correct": "is_correct",
    "max_tokens": "max_completion_tokens max_output_tokens max_new_tokens",
    "finish_reason": "stop_reason done_reason",
    "response": "completion reply response_text model_response output_text model_output",
    "latency_s": "latency_sec latency_seconds duration_s latency_ms duration_ms response_time_ms",
    "cost_usd": "total_cost_usd response_cost usage.cost usage_cost response.usage.cost gen_ai.usage.cost",
    "service_tier": "response.service_tier openai.response.service_tier gen_ai.openai.response.service_tier",
}
_COLUMN_OF = {spelling: name for name, text in _SPELLINGS.items() for spelling in (name, *text.split())}
KNOWN = frozenset((*_COLUMN_OF, "prompt_tokens", "completion_tokens"))
# Flattened JSON, as in choices.0.finish_reason.
_NESTED = re.compile(r"^(response\.|gen_ai\.)?(usage[._]|choices\.0\.)")
_LIKELY = {
    "correct": r"correct|score|pass|label|acc\b|accuracy|grade|success|match",
    "input_tokens": r"(prompt|input|in_|ctx|context).*tok|tok.*(prompt|input|_in\b)|(prompt|input)_len",
    "output_tokens": r"^(?!.*(prompt|input|in_|_in\b|max|limit|budget|cach|reason|think|total"
    r"|audio|ctx|context)).*(tok|(output|response)_len)",
    "input_audio_tokens": r"^audio_tokens$",
    "max_tokens": r"max.*tok|tok.*(max|limit)",
    "finish_reason": r"finish|stop|end_reason",
    "response": r"^(?!.*(tok|time|len|cost|_id|format)).*(response|output|completion|generat|predict|^text$)",
    "latency_s": r"latenc|duration|elapsed|seconds|response_time",
}
# Words of a time, a rate or a price, none of which is a count, and of what is no measure of a whole call.
_NO_COUNT = re.compile(
    r"(^|[^a-z])([mun]?s|m?secs?|(milli|micro|nano)?seconds?|millis|min(ute)?s?|hours?|at|tt\w{1,2}|itl|inter"
    r"|per|rate|ratio|pct|tp\w{1,2}|usd|1st|last|ids?)($|[^a-z])|[/%$]|first|persec|tok(en)?s?(ps|ms|sec)"
    r"|time|latenc|duration|delay|elapsed|wait|speed|throughput|interval|cost|price|percent|tokenizer|prob"
)
_NO_LATENCY = re.compile(r"first|ttf|per|/")


def usual_columns(present: Collection[str]) -> dict[str, str]:
    """For each column of the table that is absent, the one that holds it under another name."""
    found: dict[str, str] = {}
    for theirs in present:
        name = _COLUMN_OF.get(theirs) or _COLUMN_OF.get(_NESTED.sub("", theirs))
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
    return columns


def usual_counts(present: Collection[str]) -> dict[str, str]:
    """The columns that hold counts, with the count of each, if any is under another name than the table's."""
    named = ((theirs, count_name(theirs)) for theirs in present)
    found = {theirs: name for theirs, name in named if name and (name == theirs or name not in present)}
    return found if any(theirs != name for theirs, name in found.items()) else {}


def converted_counts(sheet: pd.DataFrame, found: Collection[str]) -> dict[str, pd.Series]:
    """The columns that `usual_counts` found, as the table counts them."""
    spelled = {theirs: cells.numbers(sheet, theirs, whole=True).to_numpy() for theirs in found}
    counts = {name: pd.Series(values, sheet.index) for name, values in read_counts(spelled).items()}
    return {name: values for name, values in counts.items() if values.notna().any()}


def suggestions(present: Collection[Hashable]) -> list[str]:
    """A warning that names, for the columns that a log lacks, those of its own that may hold them."""
    unused = [
        name for name in map(str, present) if name not in (*CORE, *TEXTS, *KNOWN) and not count_name(name)
    ]
    flags = [
        f"--column {name}={theirs}"
        for name in _LIKELY
        if name not in present and (theirs := next((own for own in unused if _may_hold(own, name)), None))
    ]
    read = f"if so, read them with capwise import {' '.join(flags)}"
    return [f"Unused columns may hold missing ones: {read}."] if flags else []


def _may_hold(theirs: str, name: str) -> bool:
    unrelated = _NO_LATENCY if name == "latency_s" else _NO_COUNT
    measure = name in (*COUNTS, "max_tokens", "latency_s", "response", "finish_reason")
    return bool(re.search(_LIKELY[name], theirs)) and not (measure and unrelated.search(theirs))
