"""Inspect: a .json log, or a .eval log, which is a zip with a member for each sample."""

import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import Any

from capwise.core.errors import CapwiseError
from capwise.core.request import Request, content_text, question_id, question_text
from capwise.core.usage import read_usage
from capwise.core.wording import count
from capwise.readers.formats import chat
from capwise.readers.formats.common import (
    Loaded,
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
from capwise.readers.streams import MAX_DOCUMENT_CHARS, parse_json

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

FORMAT = "Inspect"
_COUNT = re.compile(r"[0-9]{1,15}")
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}


def is_log(document: object) -> bool:
    return dig(document, "eval", "task") is not None


def read_json_log(path: Path, document: dict[str, Any], options: ReadOptions) -> Loaded:
    return _read(path, document, dig_list(document, "samples"), options)


def read_eval_log(path: Path, options: ReadOptions) -> Loaded:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename: member for member in archive.infolist()}  # the last of a name wins

            def load(name: str) -> Any:
                if members[name].file_size > MAX_DOCUMENT_CHARS:
                    raise CapwiseError(f"{path}, {name} is over the limit of {MAX_DOCUMENT_CHARS >> 30} GiB.")
                return parse_json(archive.read(members[name]).decode("utf-8-sig"), f"{path}, {name}")

            # A run that was interrupted has only its journal.
            headers = [name for name in ("header.json", "_journal/start.json") if name in members]
            if not headers:
                raise CapwiseError(f"{path} is not an Inspect log: it has no header.json.")
            names = [name for name in members if name.startswith("samples/") and name.endswith(".json")]
            return _read(path, load(headers[0]), map(load, names), options)
    except (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, UnicodeDecodeError, RuntimeError) as error:
        raise CapwiseError(f"{path} is damaged or not an Inspect log: {error}.") from error
    except OSError as error:
        raise CapwiseError(f"Cannot read {path}: {error.strerror}.") from error


def _read(path: Path, header: Any, samples: Iterable[Any], options: ReadOptions) -> Loaded:
    rows, scores, stopped, undercounted = [], [], [], 0
    for sample in samples:
        rows.append(row := _row(sample, header))
        scores.append(_scores(sample))
        undercounted += _turns(sample) > 1 and not row["agent_run"]
        stopped += [row] if _met_a_limit(sample) and not row["error"] else []
    if not rows:
        raise CapwiseError(f"{path} holds no samples: run Inspect with samples logged.")

    warnings: list[str] = []
    if names := list(dict.fromkeys(name for sample in scores for name in sample)):
        position, warnings = choose_score(names, options.score, path)
        for row, sample in zip(rows, scores, strict=True):
            row["correct"], row["answer"] = sample.get(names[position], (None, None))
            row["grader"] = "judge" if names[position][0].startswith("model_graded") else None
    # Work that a limit stopped is unfinished, unless the scorer found it done.
    if stopped := [row for row in stopped if row.get("correct") in (0, None)]:
        for row in stopped:
            row["finish_reason"] = "length"
        warnings.append(
            f"A limit stopped {count(len(stopped), 'sample')} in {path.name}: counted as truncated."
        )
    if undercounted:
        warnings.append(
            f"{path.name} has {count(undercounted, 'sample')} of several calls: only the last is counted."
        )
    if dig(header, "status") != "success":
        warnings.append(f"The run in {path.name} did not finish, so samples may be missing.")

    # Inspect numbers samples by position, which shuffling changes, so runs are joined on their input.
    seen: Counter[tuple[str, object]] = Counter()
    for row in sorted(rows, key=lambda row: row["sample_id"]):
        key = f"{row['domain']}/{row['question_id']}"
        seen[key, row["repeat"]] += 1
        row["question_id"] = key if seen[key, row["repeat"]] == 1 else f"{key}-{seen[key, row['repeat']]}"
    run = str(dig(header, "eval", "task_id") or path)
    return Loaded(path, FORMAT, records_sheet(enumerate(rows, 1), str(path), "sample"), warnings, run)


def _turns(sample: Any) -> int:
    return sum(dig(message, "source") == "generate" for message in dig_list(sample, "messages"))


def _met_a_limit(sample: Any) -> bool:
    events = dig_list(sample, "events")
    return bool(dig(sample, "limit")) or any(dig(event, "event") == "sample_limit" for event in events)


def _row(sample: Any, header: Any) -> dict[str, Any]:
    output, model = dig_dict(sample, "output"), dig(header, "eval", "model")
    message, reason = dig_dict(output, "choices", 0, "message"), dig(output, "choices", 0, "stop_reason")
    content = _resolved(message.get("content"), sample)
    error = first(dig(sample, "error", "message"), output.get("error"))
    if reason == "model_length" and not dig(output, "usage", "output_tokens"):
        error = "The prompt does not fit the model's context."
    elif content is None and not _met_a_limit(sample):
        error = error or "The model was not called."
    calls = _calls(sample, model)
    target, epoch = dig(sample, "target"), as_text(dig(sample, "epoch"))
    thoughts = [part["reasoning"] for part in dig_list(content) if isinstance(dig(part, "reasoning"), str)]
    return own_columns(dig_dict(sample, "metadata")) | {
        "sample_id": as_text(dig(sample, "id")),
        **_asked(sample, calls),
        "domain": dig(header, "eval", "task"),
        "model": model,
        "repeat": max(int(epoch) - 1, 0) if _COUNT.fullmatch(epoch) else 0,
        **_settings(header, calls),
        "finish_reason": "error" if error else reason,
        "error": error,
        **_spent(sample, calls),
        "served_model": output.get("model"),
        "response": None if content is None else content_text(content),
        "reply_media": chat.media(dig_list(content)),
        "time": first(dig(calls, 0, "timestamp"), dig(sample, "started_at")),
        "reasoning": "\n".join(thoughts) or None,
        "tool_calls": [chat.tool_call(call) for call in dig_list(message, "tool_calls")] or None,
        "reference": (target[0] if isinstance(target, list) and len(target) == 1 else target) or None,
    }


def _settings(header: Any, calls: list[Any]) -> dict[str, Any]:
    """A solver can set its own cap, which only the call's event records."""
    run = dig_dict(header, "eval", "model_generate_config"), dig_dict(header, "plan", "config")
    configs = (*run, dig_dict(calls, 0, "config"))
    config = {key: value for found in configs for key, value in found.items() if value is not None}
    budget = config.get("reasoning_tokens")
    return {
        "base_url": dig(header, "eval", "model_base_url"),
        "max_tokens": config.get("max_tokens"),
        "temperature": config.get("temperature"),
        "thinking": chat.effort(dig_dict(config, "extra_body") | config),
        "extra_body": as_text({"thinking": {"budget_tokens": budget}}) if budget else None,
    }


def _spent(sample: Any, calls: list[Any]) -> dict[str, Any]:
    """The tokens and time of all the solver's calls. `model_usage` would include a grader's."""
    outputs = [dig_dict(sample, "output")]
    if _turns(sample) > 1 or not outputs[0].get("choices"):
        billed = [call["output"] for call in calls if dig(call, "output", "usage")]
        # The call that passed a limit is billed, and leaves no turn.
        outputs = billed[: _turns(sample) + _met_a_limit(sample)] or outputs
    spent: dict[str, float] = {}
    for output in outputs:
        figures = read_usage(output).columns() | {"latency_s": number(output.get("time"))}
        spent |= {
            name: spent.get(name, 0) + value
            for name, value in figures.items()
            if isinstance(value, int | float)
        }
    return {**spent, "agent_run": len(outputs) > 1 or None}


def _calls(sample: Any, model: object) -> list[Any]:
    """The model's own calls, up to where the scorers begin."""
    events = takewhile(
        lambda event: dig(event, "type") not in ("scorers", "scorer"), dig_list(sample, "events")
    )
    return [event for event in events if dig(event, "event") == "model" and dig(event, "model") == model]


def _asked(sample: Any, calls: list[Any]) -> dict[str, Any]:
    """The question and its id come from the data set. The request is what the solvers made of it."""
    given = _resolved(dig(sample, "input"), sample)
    choices = [f"{chr(ord('A') + at)}) {choice}" for at, choice in enumerate(dig_list(sample, "choices"))]
    question = "\n".join([question_text(given) if isinstance(given, list) else content_text(given), *choices])
    sent = takewhile(
        lambda message: dig(message, "source") != "generate", _resolved(dig_list(sample, "messages"), sample)
    )
    messages = _messages(sent)
    if dig(messages, -1, "role") == "assistant":  # old logs name no source
        messages = messages[:-1]
    posed = _messages(dig_list(given))
    request = chat.as_chat({"messages": messages or posed or question, "tools": dig_list(calls, 0, "tools")})
    whole = Request.of(chat.as_chat({"messages": posed}) or question)
    alone = not whole.attachments and sum(message["role"] != "system" for message in whole.messages) == 1
    identity = question_id(question if alone else whole.id + question)
    return {"question": question.strip() or None, "request": request, "question_id": identity}


def _messages(logged: Iterable[Any]) -> list[dict[str, Any]]:
    messages = []
    for message in logged:
        calls = [chat.tool_call(call) for call in dig_list(message, "tool_calls")]
        kept = {
            key: message[key] for key in ("role", "content", "tool_call_id") if dig(message, key) is not None
        }
        messages.append(kept | ({"tool_calls": calls} if calls else {}))
    return messages


def _resolved(value: Any, sample: Any) -> Any:
    """With the long texts and images that the log keeps apart."""
    if isinstance(value, list):
        return [_resolved(item, sample) for item in value]
    if isinstance(value, dict):
        return {key: _resolved(item, sample) for key, item in value.items()}
    if isinstance(value, str) and value.startswith(("attachment://", "tc://")):
        key = value.partition("://")[2]
        return first(dig(sample, "attachments", key), dig(sample, "transcript", "content", key), value)
    return value


def _scores(sample: Any) -> dict[tuple[str, ...], tuple[object, object]]:
    """Each score's value and answer, by its scorer and, where a scorer gives several, its key."""
    found: dict[tuple[str, ...], tuple[object, object]] = {}
    for scorer, score in dig_dict(sample, "scores").items():
        value = dig(score, "value")
        values = (
            {(scorer, key): part for key, part in value.items()}
            if isinstance(value, dict)
            else {(scorer,): value}
        )
        for name, part in values.items():
            found[name] = _GRADES.get(part, part) if isinstance(part, str) else part, dig(score, "answer")
    return found
