"""The outcome table itself, and any other table through a mapping of its columns."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.core.request import question_text
from capwise.core.usage import read_usage
from capwise.core.wording import some
from capwise.readers import cells
from capwise.readers.delimited import column_name
from capwise.readers.formats import chat, litellm, promptfoo, routellm, routerbench, traces
from capwise.readers.formats.common import Loaded, NotALogError, ReadOptions, dig, dig_dict, parsed
from capwise.readers.parts import CORE, LABELS, TEXTS
from capwise.readers.sheets import (
    PARQUET_SUFFIXES,
    read_parquet_sheet,
    read_sheet,
    require_columns,
    sheet_records,
)
from capwise.readers.spellings import KNOWN, converted, converted_counts, usual_columns, usual_counts
from capwise.readers.streams import suffix
from capwise.readers.totals import without_totals

FORMAT = "table"
# Columns that may hold a call's usage as an object.
_USAGES = ("usage", "usage_metadata", "usage_details", "token_usage", "gen_ai", "attributes")


def read(source: Path | pd.DataFrame, options: ReadOptions) -> Loaded:
    path = source if isinstance(source, Path) else None
    if path is not None and suffix(path) in PARQUET_SUFFIXES and not options.columns:
        sheet = read_parquet_sheet(path, only=(*CORE, "logprob"), compact=LABELS)
        headers, ours = sheet.attrs["headers"], sheet.attrs["version"] is not None
        if all(name in sheet for name in _required(sheet)) and (
            ours or not (usual_columns(headers) or usual_counts(headers) or headers.keys() & _USAGES)
        ):
            return Loaded(path, FORMAT, sheet)
    expected = {*CORE, *TEXTS, *KNOWN, "trace_id", "start_time", *map(column_name, options.columns.values())}
    if path is not None:
        promptfoo.refuse_csv(path)
    sheet = read_sheet(source, expected)
    warnings: list[str] = []
    if not sheet.attrs.get("version"):
        key = options.columns.get("model") or usual_columns(sheet.columns).get("model", "model")
        sheet, warnings = without_totals(sheet, column_name(key))
    loaded = _by_columns(path, sheet, options)
    return replace(loaded, warnings=[*warnings, *loaded.warnings])


def _by_columns(path: Path | None, sheet: pd.DataFrame, options: ReadOptions) -> Loaded:
    if litellm.is_record(dict.fromkeys(sheet.columns)) and "question" not in options.columns:
        return litellm.read(path, sheet.attrs["source"], sheet_records(sheet).items())
    if "question" not in options.columns and (trace := traces.from_sheet(sheet)):
        return trace.loaded(path, sheet.attrs["source"])
    if routerbench.is_table(sheet):
        return routerbench.read(path, sheet)
    if {"model", "correct"}.isdisjoint([*options.columns, *options.values]) and routellm.is_table(sheet):
        return routellm.read(path, sheet)
    return Loaded(path, FORMAT, _respelled(_unpacked(sheet), options))


def _unpacked(sheet: pd.DataFrame) -> pd.DataFrame:
    """With columns for what the API's own objects hold, where a row has a reply's body or its `usage`."""
    found = []
    if "response" in sheet and sheet["response"].dtype == object:
        whole = sheet["response"].map(chat.is_reply)
        if whole.any():
            rows = [{"response": None} | chat.reply_rows(body, None)[0] for body in sheet["response"][whole]]
            replies = pd.DataFrame(rows, sheet.index[whole], dtype=object)
            sheet = sheet.assign(response=sheet["response"].mask(whole, replies["response"]))
            found.append(replies)
    for name in [name for name in _USAGES if name in sheet]:
        usages = [parsed(cell) for cell in sheet[name]]
        if any(isinstance(usage, dict) for usage in usages):
            outputs = sheet["output"] if "output" in sheet else [None] * len(sheet)
            bodies = (
                {"usage": _usage_in(name, usage), "output": output}
                for usage, output in zip(usages, outputs, strict=True)
            )
            found.append(
                pd.DataFrame([read_usage(body).columns() for body in bodies], sheet.index, dtype=object)
            )
    for frame in found:
        added = {str(name): frame[name] for name in frame if name not in sheet and frame[name].notna().any()}
        sheet = sheet.assign(**added)
        sheet.attrs["headers"] |= {name: name for name in added}
    return sheet


def _usage_in(column: str, cell: object) -> object:
    if column == "attributes":  # a span's, or the user's own, whose `cost` or `total` is something else
        return {key: value for key, value in dig_dict(cell).items() if "." in str(key)}
    return {column: cell} if column == "gen_ai" else cell


def _respelled(sheet: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """With the table's columns that the file has under another usual name, unless the user maps them."""
    used = [column_name(theirs) for theirs in options.columns.values()]
    present = [*(name for name in sheet.columns if name not in used), *options.columns, *options.values]
    counts = {
        theirs: name
        for theirs, name in usual_counts(present).items()
        if theirs in sheet and cells.mostly_numbers(sheet, theirs)
    }
    counted = converted_counts(sheet, counts)
    found = usual_columns(present)
    found = {name: theirs for name, theirs in found.items() if theirs in sheet and name not in sheet}
    # A label or a reply left under its old name would be open to checks, whatever the cap.
    moved = [found[name] for name in ("correct", "response") if name in found]
    result = sheet.assign(**converted(sheet, found), **counted).drop(columns=moved)
    origins = {name: theirs for theirs, name in counts.items() if name in counted} | found
    headers = sheet.attrs["headers"] | {name: name for name in counted if name not in sheet}
    headers |= {name: sheet.attrs["headers"][theirs] for name, theirs in origins.items()}
    result.attrs["headers"] = {name: header for name, header in headers.items() if name not in moved}
    if found.get("request") == "messages" and sheet["messages"].dtype == object:
        result["request"] = pd.Series(map(_asked, sheet.to_dict("records")), sheet.index, dtype=object)
    return result


def _asked(row: dict[Any, Any]) -> Any:
    """A row that is itself a chat body. A last message of the assistant's is the reply."""
    messages = row["messages"]
    if dig(messages, -1, "role") == "assistant":
        messages = messages[:-1]
    body = {key: value for key, value in row.items() if isinstance(value, str | list | dict)}
    return body | {"messages": messages} if isinstance(messages, list) else messages


def mapped(sheet: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """The sheet with the user's columns under the table's names, if it holds outcomes."""
    found = {name: _column(sheet, theirs) for name, theirs in options.columns.items()}
    # A label left under its old name would be open to checks.
    moved = [name for name in map(column_name, options.columns.values()) if name not in (*CORE, *TEXTS)]
    result = sheet.drop(columns=moved, errors="ignore").assign(**found, **options.values)
    headers = {name: header for name, header in sheet.attrs["headers"].items() if name not in moved}
    headers = {name: name for name in result.columns} | headers | dict(options.columns)
    result.attrs = {**sheet.attrs, "headers": headers | {name: f"--set {name}" for name in options.values}}
    try:
        require_columns(result, _required(result), ": name yours with capwise import --column NAME=YOURS")
    except CapwiseError as error:
        raise NotALogError(str(error)) from error
    if "question" in result and result["question"].dtype == object:
        asked = result["question"]
        chats = asked.map(lambda cell: dig(cell, 0, "role") is not None)
        if chats.any() and "request" not in result:
            result["request"] = asked.where(chats)
        result["question"] = asked.mask(chats, asked[chats].map(question_text)).replace("", None)
    return result


def _required(sheet: pd.DataFrame) -> tuple[str, str]:
    return "request" if "request" in sheet else "question", "model"


def _column(sheet: pd.DataFrame, theirs: str) -> pd.Series:
    """A column, or a dotted path into one that holds JSON, as in choices.0.finish_reason."""
    if column_name(theirs) in sheet:
        return sheet[column_name(theirs)]
    top, *rest = theirs.split(".")
    if rest and column_name(top) in sheet:
        keys = [int(key) if key.removeprefix("-").isdecimal() else key for key in rest]
        values = [dig(cell, *keys) for cell in sheet[column_name(top)]]
        if any(value is not None for value in values):
            return pd.Series(values, index=sheet.index, dtype=object)
    present = some(sheet.attrs["headers"].values(), 20)
    raise NotALogError(f"{sheet.attrs['source']} has no column {theirs!r} for --column (it has: {present}).")
