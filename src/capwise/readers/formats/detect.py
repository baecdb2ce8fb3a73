"""Telling each file's format from its content, and finding the logs in a folder."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.readers.delimited import column_name
from capwise.readers.formats import batches, inspect_ai, litellm, lm_eval, mirror, promptfoo, table, traces
from capwise.readers.formats.common import Loaded, NotALogError, ReadOptions, dig
from capwise.readers.sheets import JSON_SUFFIXES, SUFFIXES
from capwise.readers.streams import first_record, json_records, open_text, suffix


def load_files(paths: Sequence[Path], options: ReadOptions, passed: list[Path]) -> Iterator[Loaded]:
    """Each log among some files and folders, once. Other files in the folders are added to `passed`."""
    files = _files(paths)
    done = {options.leave_out.resolve()} if options.leave_out else set()
    requests, results, mirrored = [], [], []
    queue = list(files)
    for path in queue:
        if path.resolve() in done:
            continue
        done.add(path.resolve())
        head = _head(path)
        try:
            if batches.is_request(head):
                requests.append(path)
            elif batches.is_result(head):
                results.append(path)
            elif mirror.is_line(head) or (head is None and mirror.starts_file(path)):
                mirrored.append(path)
            elif lm_eval.is_results(head):
                if not (samples := lm_eval.samples_of(path)):
                    raise NotALogError(f"{path} has no samples beside it: run lm_eval with --log_samples.")
                queue += samples
            elif path.name != batches.MANIFEST or "custom_id" not in str(head):
                yield _mapped(_load(path, head, options), options)
        except NotALogError:
            if files.get(path, True):
                raise
            passed.append(path)
    yield from (_mapped(loaded, options) for loaded in mirror.read(mirrored))
    if requests and not results:
        results = _beside(requests, batches.is_result)
        if not results and files[requests[0]]:
            raise CapwiseError(f"{requests[0]} holds a batch's requests: give its output file too.")
    if results:
        found = _beside(results, batches.is_request)
        requests = list({path.resolve(): path for path in (*found, *requests)}.values())
        yield from (_mapped(loaded, options) for loaded in batches.read(results, requests))


def load_frame(frame: pd.DataFrame, options: ReadOptions) -> Loaded:
    return _mapped(table.read(frame, options), options)


def _load(path: Path, head: object, options: ReadOptions) -> Loaded:
    if path.suffix.lower() == ".eval":
        return inspect_ai.read_eval_log(path, options)
    if isinstance(head, dict) and inspect_ai.is_log(head):
        return inspect_ai.read_json_log(path, head, options)
    if lm_eval.is_samples(head):
        return lm_eval.read(path, options)
    if promptfoo.is_log(head):
        return promptfoo.read(path, head, options)
    if "question" not in options.columns and (trace := traces.from_json(path, head)):
        return trace.loaded(path, str(path))
    if litellm.is_record(dig(head, "data", 0) or head) and "question" not in options.columns:
        return litellm.read(path, str(path), json_records(path, "data"))
    if (
        suffix(path) == ".json"
        and isinstance(head, dict)
        and not options.columns
        and _is_document(path, head)
    ):
        raise NotALogError(f"{path} is neither a table with a 'question' column nor a log in a known format.")
    return table.read(path, options)


def _is_document(path: Path, head: dict[str, object]) -> bool:
    """Whether the file is some other object, such as a tool's settings, rather than rows."""
    with open_text(path) as stream:
        rows = stream.read(4096).lstrip().startswith("[")
    return not rows and {"question", "prompt", "request", "messages"}.isdisjoint(map(column_name, head))


def _mapped(loaded: Loaded, options: ReadOptions) -> Loaded:
    return dataclasses.replace(loaded, sheet=table.mapped(loaded.sheet, options))


def _files(paths: Sequence[Path]) -> dict[Path, bool]:
    """Each file, and whether the user named it."""
    files = {}
    for path in paths:
        if not path.exists():
            raise CapwiseError(f"Cannot read {path}: there is no such file or folder.")
        if not path.is_dir():
            files[path] = True
            continue
        for inner in sorted(path.rglob("*")):
            hidden = any(part.startswith((".", "__MACOSX", "~$")) for part in inner.relative_to(path).parts)
            if inner.is_file() and suffix(inner) in (*SUFFIXES, ".eval") and not hidden:
                files.setdefault(inner, False)
    return files


def _beside(paths: Sequence[Path], wanted: Callable[[object], bool]) -> list[Path]:
    found = []
    for folder in dict.fromkeys(path.parent for path in paths):
        for path in filter(Path.is_file, sorted(folder.glob("*.json*"))):
            with suppress(CapwiseError):  # a damaged file that nobody named
                found += [path] if wanted(_head(path)) else []
    return found


def _head(path: Path) -> object:
    return first_record(path) if suffix(path) in JSON_SUFFIXES else None
