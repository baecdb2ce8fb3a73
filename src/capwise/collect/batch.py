"""Request files for OpenAI's Batch API."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import pandas as pd

from capwise.collect.calls import Call
from capwise.collect.job import Job, settings_row
from capwise.core.errors import CapwiseError
from capwise.core.files import plain, replacing
from capwise.readers.formats.batches import MANIFEST, MANIFEST_VERSION

# The API takes one model in a file, and at most this much.
MAX_REQUESTS = 50_000
MAX_BYTES = 200_000_000


@dataclass(frozen=True)
class BatchFiles:
    """`files` has the columns file, model, requests and bytes."""

    folder: Path
    requests: int
    files: pd.DataFrame
    warnings: tuple[str, ...]


def write_batch(job: Job, folder: Path) -> BatchFiles:
    """Write request files, and a manifest that gives each `custom_id` its question's columns and settings."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CapwiseError(f"{folder} is not an empty folder: results need the requests that they answer.")
    calls = job.calls(block=len(job.questions.chats))
    files: list[dict[str, object]] = []
    with replacing(folder, inputs=job.questions.files) as scratch:
        scratch.mkdir()
        for name, own in groupby(calls, lambda call: call.name):
            for lines in _parts(map(_line, own)):
                file = f"requests-{len(files) + 1:03}-{re.sub(r'[^A-Za-z0-9._-]+', '-', name)[:80]}.jsonl"
                size = (scratch / file).write_bytes(b"".join(lines))
                files.append({"file": file, "model": name, "requests": len(lines), "bytes": size})
        manifest = job.with_questions([{"custom_id": call.key, **settings_row(call)} for call in calls])
        with (scratch / MANIFEST).open("w", encoding="utf-8") as stream:
            for row in plain(manifest.dropna(axis="columns", how="all")):
                print(json.dumps({"capwise_manifest": MANIFEST_VERSION, **row}, default=str), file=stream)
    return BatchFiles(folder, len(calls), pd.DataFrame(files), job.warnings)


def _line(call: Call) -> bytes:
    body = call.request()
    if call.model.is_openai and call.model.cap_field is None:
        # A batch cannot switch after a refusal, and all of OpenAI's models take the newer name.
        body["max_completion_tokens"] = body.pop("max_tokens")
    request = {"custom_id": call.key, "method": "POST", "url": "/v1/chat/completions", "body": body}
    line = (json.dumps(request) + "\n").encode()
    if len(line) > MAX_BYTES:
        raise CapwiseError(f"Question {call.question_id!r} is over a batch file's {MAX_BYTES:,} bytes.")
    return line


def _parts(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    part: list[bytes] = []
    size = 0
    for line in lines:
        if len(part) == MAX_REQUESTS or size + len(line) > MAX_BYTES:
            yield part
            part, size = [], 0
        part.append(line)
        size += len(line)
    yield part
