"""The policy folder: policy.json and arrays.npz. Nothing in it is executed."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capwise.core.errors import CapwiseError
from capwise.core.files import plain, read_text, replacing, validate
from capwise.policy import schema
from capwise.policy.formats import v1, v2
from capwise.policy.limits import Pin
from capwise.policy.manifest import Manifest
from capwise.policy.parts import Parts as Parts
from capwise.policy.parts import Source

FORMAT, VERSION = "capwise-policy", 3

NO_PINS = "none"  # as a value of --pin: the user's word that earlier pins are dropped

_MANIFEST, _ARRAYS = "policy.json", "arrays.npz"
_TREES = ".ubj"  # format 1 only
# From each stored name to its field in `Parts`.
_PARTS = {
    "billing": "billing",
    "predictor": "predictor",
    "learned_check": "accept",
    "route_on": "route_on",
    "scope": "scope",
}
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


def stored_pins(folder: Path) -> tuple[Pin, ...]:
    """Those of the policy that saving there would replace, even if the rest of it is damaged."""
    try:
        return validate(
            tuple[Pin, ...], json.loads(read_text(folder / _MANIFEST))["pins"], folder / _MANIFEST
        )
    except (CapwiseError, *_DAMAGE):
        return ()


def save(folder: Path, manifest: Manifest, parts: Parts, inputs: Iterable[Path] = ()) -> None:
    """It is no more open than its `inputs`."""
    require_replaceable(folder)
    files = (
        parts.source.files if parts.source and parts.source.manifest is manifest else _files(manifest, parts)
    )
    with replacing(folder, inputs=inputs) as scratch:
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
    manifest, parts = _read(version, content, pieces, folder / _MANIFEST)
    return manifest, replace(parts, source=Source(manifest, stated, files))


def _read(
    version: int, content: dict[str, Any], pieces: Mapping[str, Any], path: Path
) -> tuple[Manifest, Parts]:
    """A policy of any format, as today's objects."""
    if version == 1:
        content = v1.manifest(content)
    if version <= 2:
        content = v2.manifest(content)
    manifest = validate(Manifest, _without_nulls(content), path)
    if version == 1:
        return manifest, v1.parts(manifest, pieces)
    stored = content["parts"]
    parts = Parts(
        **{field: schema.decode(stored[name], pieces) for name, field in _PARTS.items() if name in stored}
    )
    if version == 2:
        return v2.at_its_position(manifest, content["position"]), v2.parts(parts)
    return manifest, parts


def _without_nulls(content: Any, key: str = "") -> Any:
    """JSON has no NaN, so a forecast holds a null for a figure that the log could not give."""
    if isinstance(content, list):
        return [_without_nulls(item) for item in content]
    if not isinstance(content, dict):
        return content
    kept = (name for name, value in content.items() if value is not None or key != "forecast")
    return {name: _without_nulls(content[name], name) for name in kept}


def _encode(manifest: Manifest, parts: Parts, saving: bool = True) -> tuple[dict[str, Any], schema.Arrays]:
    arrays: schema.Arrays = {}
    stored = {
        name: schema.encode(getattr(parts, field), name, arrays, saving) for name, field in _PARTS.items()
    }
    return {**plain(manifest), "parts": stored}, arrays


def _files(manifest: Manifest, parts: Parts) -> dict[str, bytes]:
    content, arrays = _encode(manifest, parts)
    document = {"format": FORMAT, "version": VERSION, "digest": _digest(content, arrays), **content}
    np.savez_compressed(packed := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return {_MANIFEST: (json.dumps(document, indent=1) + "\n").encode(), _ARRAYS: packed.getvalue()}


def _digest(content: object, pieces: Mapping[str, Any]) -> str:
    content = json.loads(json.dumps(content), parse_int=float)  # 1 and 1.0 are one budget
    total = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name, piece in sorted(pieces.items()):
        total.update(name.encode())
        total.update(piece if isinstance(piece, bytes) else piece.tobytes())
    return total.hexdigest()
