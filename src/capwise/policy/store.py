"""The policy folder: policy.json and arrays.npz. Nothing in it is executed."""

import hashlib
import io
import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from capwise.core.errors import CapwiseError
from capwise.core.files import plain, read_text, replacing, validate
from capwise.policy import format1, schema
from capwise.policy.manifest import Manifest
from capwise.policy.parts import Parts as Parts
from capwise.policy.parts import Source

FORMAT, VERSION = "capwise-policy", 2

_MANIFEST, _ARRAYS = "policy.json", "arrays.npz"
_TREES = ".ubj"  # format 1 only
# From each stored name to its field in `Parts`.
_PARTS = {"billing": "billing", "predictor": "predictor", "learned_check": "accept", "route_on": "route_on"}
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    OSError,
    EOFError,
    RecursionError,
    zipfile.BadZipFile,
    zlib.error,
)


def require_replaceable(folder: Path) -> None:
    """Saving replaces the whole folder, so it must hold nothing but a policy."""
    if folder.is_file():
        raise CapwiseError(f"{folder} is a file, and a policy is a folder: choose another --out.")
    names = [item.name for item in folder.iterdir()] if folder.exists() else []
    ours = [name for name in names if name in (_MANIFEST, _ARRAYS) or name.endswith(_TREES)]
    if foreign := sorted(set(names) - {".DS_Store", *(ours if _MANIFEST in names else ())}):
        raise CapwiseError(
            f"{folder} holds {foreign[0]}, which is no part of a policy: choose another --out."
        )


def save(folder: Path, manifest: Manifest, parts: Parts) -> None:
    require_replaceable(folder)
    files = (
        parts.source.files if parts.source and parts.source.manifest is manifest else _files(manifest, parts)
    )
    with replacing(folder) as scratch:
        scratch.mkdir()
        for name, content in files.items():
            (scratch / name).write_bytes(content)


def load(folder: Path) -> tuple[Manifest, Parts]:
    if folder.name == _MANIFEST and folder.is_file():
        folder = folder.parent
    if not (folder / _MANIFEST).is_file():
        hint = f" Did you mean {folder / 'policy'}?" if (folder / "policy" / _MANIFEST).is_file() else ""
        raise CapwiseError(f"{folder} is not a policy: it has no {_MANIFEST}.{hint}")
    try:
        return _load(folder)
    except _DAMAGE as error:
        raise CapwiseError(
            f"The policy in {folder} is damaged or was edited ({error}): fit it again."
        ) from error


def digest(manifest: Manifest, parts: Parts) -> str:
    if parts.source and parts.source.manifest is manifest:
        return parts.source.digest
    return _digest(*_encode(manifest, parts, saving=False))


def _load(folder: Path) -> tuple[Manifest, Parts]:
    text = read_text(folder / _MANIFEST)
    content = json.loads(text)
    if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
        raise ValueError(f"{_MANIFEST} is not capwise's")
    if (version := content.pop("version")) > VERSION:
        raise CapwiseError(
            f"{folder} has policy format {version}, newer than this capwise's {VERSION}: upgrade capwise."
        )
    trees = list(folder.glob(f"[!.]*{_TREES}")) if version == 1 else []
    files = {_MANIFEST: text.encode()} | {file.name: file.read_bytes() for file in (folder / _ARRAYS, *trees)}
    with np.load(io.BytesIO(files[_ARRAYS]), allow_pickle=False) as arrays:
        pieces = dict(arrays) | {file.stem: files[file.name] for file in trees}
    if (stated := content.pop("digest")) != _digest(content, pieces):
        raise ValueError("its files do not match their digest")
    holders = [(content, "held_out"), *((one, "forecast") for one in (content, *content.get("ladder", ())))]
    for holder, name in holders:  # JSON has no NaN
        holder[name] = holder[name] and {k: math.nan if v is None else v for k, v in holder[name].items()}
    if version == 1:
        manifest = validate(Manifest, format1.manifest(content), folder / _MANIFEST)
        fitted = format1.parts(manifest, pieces)
    else:
        stored = content.pop("parts")
        fitted = {
            field: schema.decode(stored[name], pieces) for name, field in _PARTS.items() if name in stored
        }
        manifest = validate(Manifest, content, folder / _MANIFEST)
    return manifest, Parts(**fitted, source=Source(manifest, version, stated, files))


def _encode(manifest: Manifest, parts: Parts, saving: bool = True) -> tuple[dict[str, Any], schema.Arrays]:
    arrays: schema.Arrays = {}
    stored = {
        name: schema.encode(getattr(parts, field), name, arrays, saving) for name, field in _PARTS.items()
    }
    return {**plain(manifest), "parts": stored}, arrays


def _files(manifest: Manifest, parts: Parts) -> dict[str, bytes]:
    content, arrays = _encode(manifest, parts)
    document = {"format": FORMAT, "version": VERSION, "digest": _digest(content, arrays), **content}
    # As np.savez_compressed, but at the lowest level: a higher one takes twice as long to save 6%.
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, values, allow_pickle=False)
    return {_MANIFEST: (json.dumps(document, indent=1) + "\n").encode(), _ARRAYS: packed.getvalue()}


def _digest(content: object, pieces: Mapping[str, Any]) -> str:
    content = json.loads(json.dumps(content), parse_int=float)  # 1 and 1.0 are one budget
    total = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name, piece in sorted(pieces.items()):
        total.update(name.encode())
        total.update(piece if isinstance(piece, bytes) else piece.tobytes())
    return total.hexdigest()
