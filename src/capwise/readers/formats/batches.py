"""OpenAI's and Anthropic's batches. Results come in any order, with no prompt, so each joins its request."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from capwise.core.errors import CapwiseError
from capwise.core.names import same_model
from capwise.core.wording import count
from capwise.readers.formats import chat
from capwise.readers.formats.common import Loaded, dig, dig_dict, number, own_columns
from capwise.readers.sheets import records_sheet
from capwise.readers.streams import json_records, stem

# `collect` writes this beside its request files: the table's columns for each custom_id.
MANIFEST = "manifest.jsonl"
MANIFEST_VERSION = 1

_ById = dict[str, dict[str, Any]]


def is_request(record: object) -> bool:
    record = dig(record, "requests", 0) or record  # the body that creates a batch at Anthropic
    return isinstance(record, dict) and "custom_id" in record and bool(_request(record))


def is_result(record: object) -> bool:
    if not isinstance(record, dict) or "custom_id" not in record or "question" in record:
        return False
    return any(isinstance(record.get(key), dict) for key in ("response", "error", "result"))


def read(result_files: Sequence[Path], request_files: Sequence[Path]) -> Iterator[Loaded]:
    requests = {path: _by_id(path) for path in request_files}
    manifests = {folder: _manifest(folder / MANIFEST) for folder in {path.parent for path in request_files}}
    unanswered: dict[Path, set[str]] = {}
    for path in result_files:
        results = dict(json_records(path))
        ranks = {file: _fit(path, list(results.values()), file, asked) for file, asked in requests.items()}
        rows = []
        for line, result in results.items():
            key = str(result.get("custom_id"))
            files = sorted((file for file in requests if key in requests[file]), key=ranks.__getitem__)[::-1]
            if not files:
                raise CapwiseError(
                    f"{path}, line {line}: no request has the custom_id {key!r}. Results hold no prompts, "
                    "so give the batch's input file too."
                )
            request = _request(requests[files[0]][key])
            for rival in files[1:]:
                if ranks[rival] == ranks[files[0]] and _request(requests[rival][key]) != request:
                    raise CapwiseError(
                        f"{path} could answer {files[0]} or {rival}, which share custom_ids: "
                        "put each batch in a folder of its own."
                    )
            unanswered.setdefault(files[0], set(requests[files[0]])).discard(key)
            known = manifests[files[0].parent].get(key, {})
            rows += [(line, row | known) for row in _rows(request, result)]
        name = "Anthropic batch" if any("result" in result for result in results.values()) else "OpenAI Batch"
        lacks = "latency" if any("reference" in row for _, row in rows) else "labels, references or latency"
        warnings = [f"{name} records no {lacks}."]
        if path == result_files[-1] and (missing := sum(map(len, unanswered.values()))):
            warnings.append(f"No result for {count(missing, 'request')}: give the batch's error file too.")
        yield Loaded(path, name, records_sheet(rows, str(path), "line"), warnings)


def _by_id(path: Path) -> _ById:
    records: _ById = {}
    for line, record in json_records(path, "requests"):
        key = str(record.pop("custom_id", None))
        if records.setdefault(key, record) != record:
            raise CapwiseError(f"{path}, line {line}: the custom_id {key!r} is used twice.")
    return records


def _manifest(path: Path) -> _ById:
    records = _by_id(path) if path.is_file() else {}
    for record in records.values():
        if (version := record.pop("capwise_manifest", MANIFEST_VERSION)) != MANIFEST_VERSION:
            raise CapwiseError(f"{path} is of version {version}, which this capwise cannot read: upgrade it.")
    return records


def _fit(path: Path, results: list[dict[str, Any]], file: Path, requests: _ById) -> tuple[int, ...]:
    """How well a request file explains some results. Batches for several models often reuse their ids."""
    pairs = [
        (_request(requests[key]).get("model"), _reply(result).get("model"))
        for result in results
        if (key := str(result.get("custom_id"))) in requests
    ]
    models = sum(same_model(str(asked), str(served)) for asked, served in pairs)
    twin = stem(path).replace("output", "input").replace("error", "input").replace("result", "request")
    return file.parent.resolve() == path.parent.resolve(), stem(file) == twin, models, len(pairs)


def _request(record: dict[str, Any]) -> dict[str, Any]:
    return dig_dict(record, "body") or dig_dict(record, "params")


def _reply(result: dict[str, Any]) -> dict[str, Any]:
    return dig_dict(result, "response", "body") or dig_dict(result, "result", "message")


def _rows(request: dict[str, Any], result: dict[str, Any]) -> list[dict[str, Any]]:
    body, status = _reply(result), dig(result, "response", "status_code")
    problem = result.get("error") or body.get("error") or dig(result, "result", "error")
    if not problem and number(status) not in (200, None):
        problem = f"Status {status}, with no reply."
    if not problem and not body and (ended := dig(result, "result", "type")):
        problem = f"The request was not run: {ended}."
    asked = chat.request_columns(request) | dict.fromkeys(("model", "model_id"), request.get("model"))
    # Metadata often names the run, and in the request it would part one model's rows from another's.
    asked = own_columns(dig_dict(request, "metadata")) | asked | {"served_model": body.get("model")}
    return [asked | reply for reply in chat.reply_rows(body, asked["max_tokens"], problem)]
