"""Reading settings, and writing results so that a failure leaves earlier output intact."""

import dataclasses
import json
import math
import os
import shutil
import stat
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from capwise.core.errors import CapwiseError

T = TypeVar("T")

MAX_SETTINGS_BYTES = 16 * 2**20
_WORK_PREFIX = ".capwise-writing-"


def read_text(path: Path) -> str:
    """A small UTF-8 file, such as TOML or a JSON Schema."""
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise CapwiseError(f"{path} is over the limit of {MAX_SETTINGS_BYTES >> 20} MiB for settings.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise CapwiseError(f"{path} is not UTF-8 (byte {error.start}): save it as UTF-8.") from error
    except OSError as error:
        raise CapwiseError(f"Cannot read {path}: {error.strerror}.") from error


def validate(shape: type[T], data: object, source: object) -> T:
    """Check parsed settings against a pydantic model or dataclass; an error names `source` and the key."""
    try:
        return TypeAdapter(shape).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"])
        message = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise CapwiseError(f"{source}: {key + ': ' if key else ''}{message}.") from error


def read_toml(path: Path, shape: type[T]) -> T:
    try:
        return validate(shape, tomllib.loads(read_text(path)), path)
    except tomllib.TOMLDecodeError as error:
        raise CapwiseError(f"{path} is not valid TOML: {error}.") from error
    except RecursionError as error:
        raise CapwiseError(f"{path} is nested too deeply.") from error


class WriteError(CapwiseError, OSError):
    """A result could not be written. Earlier output is intact."""


@contextmanager
def replacing(path: Path, *, inputs: Iterable[str | Path] = ()) -> Iterator[Path]:
    """Yield a scratch path beside `path`. The file or folder made there replaces `path` on success.

    It is no more open than the `inputs` that it was made from, nor than what it replaces.
    """
    from filelock import FileLock

    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _sweep(target.parent)
        work = Path(tempfile.mkdtemp(prefix=_WORK_PREFIX, dir=target.parent))
        try:
            with FileLock(work / "lock"):
                (work / "new").mkdir()
                yield (scratch := work / "new" / target.name)
                restrict(scratch, [*inputs, target])
                if scratch.is_dir() and target.is_dir():
                    # A rename cannot replace a folder that has files in it.
                    (work / "previous").mkdir()
                    target.rename(work / "previous" / target.name)
                scratch.replace(target)
        finally:
            _clear(work)
    except WriteError:
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error).rstrip(".")
        if isinstance(error, FileExistsError | NotADirectoryError):
            cause = "a file is where a folder should be"
        raise WriteError(f"Cannot write {path}: {cause}.") from error


def restrict(path: Path, inputs: Iterable[str | Path]) -> None:
    """Close `path`, and all that is in it, to anyone who may not read all of `inputs`, files or folders."""
    sources = [found.stat() for source in inputs for found in _with_contents(Path(source))]
    closed = [source for source in sources if not source.st_mode & stat.S_IROTH]
    for output in _with_contents(path) if closed else ():
        own = output.stat()
        group_reads = all(source.st_mode & stat.S_IRGRP and source.st_gid == own.st_gid for source in closed)
        allowed = stat.S_IRWXU | (stat.S_IRWXG if group_reads else 0)
        if own.st_mode & (stat.S_IRWXG | stat.S_IRWXO) & ~allowed:
            output.chmod(own.st_mode & allowed)


def _with_contents(path: Path) -> list[Path]:
    return [found for found in (path, *path.rglob("*")) if found.exists()]


def _sweep(folder: Path) -> None:
    """Clear what killed writers left. A live one holds its lock from its first moment."""
    from filelock import FileLock

    for work in folder.glob(f"{_WORK_PREFIX}*"):
        with suppress(OSError):  # which includes the lock's Timeout
            if (work / "new").exists() or time.time() - work.stat().st_mtime > 1:
                with FileLock(work / "lock", blocking=False):
                    pass
                _clear(work)


def _clear(work: Path) -> None:
    """Remove a scratch folder, first putting back output that was moved aside and not replaced."""
    for previous in work.glob("previous/*"):
        if not (work.parent / previous.name).exists():
            previous.rename(work.parent / previous.name)
    shutil.rmtree(work, ignore_errors=True)


def write_text(path: Path, text: str, *, inputs: Iterable[str | Path] = ()) -> None:
    with replacing(path, inputs=inputs) as scratch:
        scratch.write_text(text, encoding="utf-8")


# A dataclass field with this metadata is left out at its default, so that adding it changes no stored id.
OPTIONAL = {"optional": True}


def plain(value: Any) -> Any:
    """A result as JSON's own types. Frames become lists of rows; NaN and infinity become null.

    Dataclass fields declared with `repr=False` are working data, and are left out.
    """
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {
            f.name: plain(getattr(value, f.name))
            for f in dataclasses.fields(value)
            if f.repr and not (f.metadata.get("optional") and getattr(value, f.name) == f.default)
        }
    pandas = sys.modules.get("pandas")  # a deployment never loads it
    if pandas and isinstance(value, pandas.DataFrame):
        return plain(value.to_dict("records"))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Enum):
        return value.name.lower()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if (pandas and value is pandas.NA) or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value


def to_json(result: object) -> str:
    return json.dumps(plain(result), indent=2, allow_nan=False)
