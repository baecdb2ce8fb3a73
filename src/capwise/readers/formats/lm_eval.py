"""lm-evaluation-harness: samples_TASK_DATE.jsonl, with the model's name in results_DATE.json beside it."""

import json
import re
from pathlib import Path
from typing import Any

from capwise.core.errors import CapwiseError
from capwise.core.request import content_text, question_id, question_text
from capwise.core.tokens import estimate_tokens
from capwise.readers.formats import chat
from capwise.readers.formats.common import Loaded, ReadOptions, choose_score, dig, dig_dict, dig_list, first
from capwise.readers.parquet import as_text
from capwise.readers.sheets import records_sheet
from capwise.readers.streams import json_records, read_json, stem, suffix

FORMAT = "lm-evaluation-harness"
_DEFAULT_CAP = 256
_CAP_KEYS = ("max_gen_toks", "max_tokens", "max_new_tokens", "max_completion_tokens")
_QUESTION_KEYS = ("question", "problem", "prompt", "input", "query", "instruction", "text")
_DATE = r"_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+)"
_SAMPLES_NAME = re.compile(f"samples_(?P<task>.+){_DATE}")
# Arguments under which one name is another model.
_VERSION_KEYS = (
    "revision",
    "subfolder",
    "gguf_file",
    "dtype",
    "quantization",
    "load_in_4bit",
    "load_in_8bit",
    "lora_local_path",
)


def is_samples(record: object) -> bool:
    return isinstance(record, dict) and {"doc_id", "resps"} <= record.keys()


def is_results(document: object) -> bool:
    return isinstance(document, dict) and {"results", "configs"} <= document.keys()


def samples_of(results: Path) -> list[Path]:
    """The date pairs the files, since `--output_path NAME.json` names the results NAME_DATE.json."""
    dated = re.search(_DATE, stem(results))
    ending = dated[0] if dated else stem(results).removeprefix("results")
    return sorted(path for path in results.parent.glob("samples_*") if ending in stem(path))


def _results(samples: Path, date: str) -> Any:
    beside = (path for path in sorted(samples.parent.glob(f"*_{date}*")) if suffix(path) == ".json")
    return next(
        filter(
            is_results, (read_json(path) for path in beside if not path.name.startswith(("samples_", ".")))
        ),
        {},
    )


def read(path: Path, options: ReadOptions) -> Loaded:
    named = _SAMPLES_NAME.match(stem(path))
    task = named["task"] if named else stem(path)
    results = _results(path, named["date"]) if named else {}
    arguments = _arguments(dig(results, "config", "model_args"))
    warnings = [f"{FORMAT} records no finish reason, token counts or latency."]
    model = options.values.get("model") or dig(results, "model_name")
    if not model:
        # The harness names the folder after the model.
        model = path.resolve().parent.name.replace("__", "/")
        warnings.append(
            f"With no results_*.json beside its samples, a model is named after its folder: {model}."
        )

    samples = dict(json_records(path))
    for sample in samples.values():
        if not isinstance(dig(sample, "resps", 0, 0), str | None):
            raise CapwiseError(
                f"{path}: {task} is a log-likelihood task, so nothing was generated and no cap applies; "
                "use a generate_until task."
            )
    # There is a line for each document and filter.
    scores = list(dict.fromkeys(score for sample in samples.values() for score in _scores(sample)))
    scores = scores or [("", str(dig(next(iter(samples.values())), "filter") or "none"))]
    position, choice = choose_score(scores, options.score, path)
    metric, chosen = scores[position]
    template = dig(results, "configs", task, "doc_to_text")
    version = "-".join(f"{key}={arguments[key]}" for key in _VERSION_KEYS if key in arguments)
    run = {
        "model": model,
        "revision": version.removeprefix("revision=") or None,
        "base_url": arguments.get("base_url"),
    }
    rows = {
        line: {
            **_row(sample, task, template, arguments, bool(dig(results, "chat_template"))),
            **run,
            "correct": sample.get(metric),
        }
        for line, sample in samples.items()
        if str(sample.get("filter") or "none") == chosen
    }
    if any(len(dig_list(sample, "resps", 0)) > 1 for sample in samples.values()):
        warnings.append(
            f"{task} has one score for several replies to a question: only the first reply is read."
        )
    if "max_tokens" not in options.values:
        warnings += _fill_cap(list(rows.values()), arguments.get("max_gen_toks"))
    return Loaded(path, FORMAT, records_sheet(rows.items(), str(path), "line"), warnings + choice, stem(path))


def _arguments(given: object) -> dict[str, Any]:
    """The model's arguments, from an object or from text such as "pretrained=NAME,dtype=auto"."""
    if isinstance(given, str):
        given = dict(re.findall(r"""(\w+)["']?\s*[=:]\s*["']?([^,"'{}]+)""", given))
    return {
        key: value
        for key, value in dig_dict(given).items()
        if str(value).strip().lower() not in ("", "none", "null")
    }


def _scores(sample: dict[str, Any]) -> list[tuple[str, str]]:
    """Metric and filter. Corpus metrics, such as BLEU, hold no score for a single document."""
    keys = list(sample)
    # Older versions do not list the metrics, but write them last.
    names = dig_list(sample, "metrics") or (
        keys[keys.index("target_hash") + 1 :] if "target_hash" in keys else []
    )
    scored = [str(name) for name in names if isinstance(sample.get(str(name)), int | float | str)]
    return [(name, str(sample.get("filter") or "none")) for name in scored]


def _row(
    sample: dict[str, Any], task: str, template: object, model_args: dict[str, Any], templated: bool
) -> dict[str, Any]:
    arguments = dig(sample, "arguments")
    prompt = first(dig(arguments, "gen_args_0", "arg_0"), dig(arguments, 0, 0))
    messages = _messages(prompt)
    settings = dig_dict(arguments, "gen_args_0", "arg_1") or dig_dict(arguments, 0, 1)
    question = _question(dig_dict(sample, "doc"), template) or question_text(messages)
    response, answer = dig(sample, "resps", 0, 0), dig(sample, "filtered_resps", 0)
    thinking = chat.effort(dig_dict(model_args, "chat_template_args") | model_args | settings)
    # A chat API returns the thinking apart, where the harness does not look.
    removed = "think_end_token" in model_args or (isinstance(prompt, list) and thinking is not None)
    return {
        "question_id": f"{task}/{str(sample.get('doc_hash') or question_id(question))[:16]}",
        "question": question,
        # A model's chat template is no part of what a client would send.
        "request": chat.as_chat(
            {"messages": question if templated and isinstance(prompt, str) else messages}
        ),
        "domain": task,
        "thinking": thinking,
        "thinking_removed": (removed and thinking not in ("off", "none")) or None,
        "max_tokens": first(*map(settings.get, _CAP_KEYS)),
        "temperature": settings.get("temperature"),
        "input_tokens": sum(estimate_tokens(content_text(dig(message, "content"))) for message in messages),
        "output_tokens": estimate_tokens(response) if (response or "").strip() else 0,
        "tokens_estimated": True,
        "response": response,
        "reference": sample.get("target"),
        "answer": None if answer in ("[invalid]", response) else answer,
    }


def _messages(prompt: object) -> list[Any]:
    """A chat API's messages are logged as JSON inside a list; any other prompt is plain text."""
    if isinstance(prompt, list):
        try:
            return dig_list(json.loads(prompt[0]))
        except (IndexError, TypeError, ValueError, RecursionError):
            pass
    return [{"role": "user", "content": prompt}]


def _question(doc: dict[str, Any], template: object) -> str:
    """The document's fields that the task shows, without the examples and chat template around them."""
    template = template if isinstance(template, str) else ""
    code = " ".join(re.findall(r"\{[{%][^{}]*[}%]\}|\[['\"]\w+['\"]\]", template))
    names = [name for name in dict.fromkeys([template, *re.findall(r"\w+", code)]) if name in doc]
    names = names or [name for name in _QUESTION_KEYS if name in doc][:1]
    return "\n".join(content_text(doc[name]) or as_text(doc[name]) for name in names)


def _fill_cap(rows: list[dict[str, Any]], given: object) -> list[str]:
    """Where the task sets no cap, the model's arguments do, or else the harness's default."""
    rows = [row for row in rows if row["max_tokens"] is None]
    # Some backends have another default, which shows in replies far longer than an estimate could be off by.
    if not rows or (not given and max(row["output_tokens"] for row in rows) > 2 * _DEFAULT_CAP):
        return []
    for row in rows:
        row["max_tokens"] = given or _DEFAULT_CAP
    assumed = f"No cap is recorded, so {FORMAT}'s default of {_DEFAULT_CAP} is assumed"
    return [] if given else [f"{assumed}; capwise import --set max_tokens=N changes it."]
