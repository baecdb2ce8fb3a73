"""Sentence embeddings through ONNX Runtime (the `embed` extra)."""

import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capwise.core.arrays import Floats
from capwise.core.errors import CapwiseError, import_extra

MINILM = "Xenova/all-MiniLM-L6-v2"

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"
_MAX_TOKENS = 256  # what MiniLM is published with; it also bounds the time that a request takes
_MAX_CHARACTERS = 20 * _MAX_TOKENS  # more than those tokens span, so the rest need not be tokenised


@dataclass(frozen=True)
class Embedder:
    source: str  # a name on the Hugging Face hub, or a folder
    digest: str | None = None  # of its files: other weights would give other decisions

    @classmethod
    def of(cls, source: str | Path) -> "Embedder":
        folder = Path(source).expanduser()
        source = str(folder.resolve() if folder.exists() or str(source).startswith((".", "~")) else source)
        return cls(source, _load(source).digest)

    def require(self) -> None:
        """Load the model, and refuse one that has changed."""
        found = _load(self.source).digest
        if self.digest not in (None, found):
            raise CapwiseError(
                f"{self.source} is not the embedding model that the policy was fitted with (its digest is "
                f"{found}, not {self.digest}): restore that one, or fit again."
            )

    def embed(self, texts: Sequence[str]) -> Floats:
        """[texts, dimensions], of length 1. One by one: a quantised model's output depends on its batch."""
        self.require()
        texts = [text[:_MAX_CHARACTERS] for text in texts]
        if len(texts) == 1:
            return _embed(self.source, texts[0])[None]
        distinct = list(dict.fromkeys(texts))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            vectors = dict(
                zip(distinct, pool.map(lambda text: _embed(self.source, text), distinct), strict=True)
            )
        return np.array([vectors[text] for text in texts])


class _Model(NamedTuple):
    session: Any
    tokenizer: Any
    digest: str


def _embed(source: str, text: str) -> Floats:
    session, tokenizer, _ = _load(source)
    ids = np.array([tokenizer.encode(text).ids or [0]], np.int64)
    offered = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    output = session.run(None, {one.name: offered[one.name] for one in session.get_inputs()})[0]
    mean = output.reshape(-1, output.shape[-1]).mean(axis=0)  # over tokens, unless the model pools them
    vector: Floats = mean / max(np.linalg.norm(mean), 1e-12)
    return vector


@cache
def _load(source: str) -> _Model:
    runtime, tokenizers = (import_extra(name, "embed") for name in ("onnxruntime", "tokenizers"))
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # its own threads spin, and crawl on a busy machine
    place = (source == MINILM and os.environ.get("CAPWISE_MINILM")) or source
    try:
        weights, words = _file(place, _WEIGHTS), _file(place, [_TOKENIZER]).read_bytes()
        # Set in the file's own terms, which tokenizers 1.0 shares with the 0.x that LiteLLM requires.
        cut = {"max_length": _MAX_TOKENS, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
        settings = json.loads(words) | {"padding": None, "truncation": cut}
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(settings))
        session = runtime.InferenceSession(str(weights), options)
        if odd := {one.name for one in session.get_inputs()} - {
            "input_ids",
            "attention_mask",
            "token_type_ids",
        }:
            raise ValueError(f"it takes the input {min(odd)}")
    except CapwiseError:
        raise
    except Exception as error:  # three libraries, each with errors of its own
        offline = " Without a network, set CAPWISE_MINILM to such a folder." if source == MINILM else ""
        raise CapwiseError(
            f"Cannot load the embedding model {place} ({str(error).strip().splitlines()[0]}). It must be a "
            f"name on the Hugging Face hub, or a folder, with {_TOKENIZER} and onnx/model.onnx.{offline}"
        ) from error
    digest = hashlib.sha256(weights.read_bytes() + words).hexdigest()[:12]
    return _Model(session, tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer, digest)


def _file(place: str, names: Sequence[str]) -> Path:
    """The first of these that the folder or the hub's repository has."""
    if Path(place).is_absolute() or Path(place).exists():
        if found := [path for name in names if (path := Path(place, name)).is_file()]:
            return found[0]
        raise FileNotFoundError(
            f"it has no {names[-1]}" if Path(place).is_dir() else "there is no such folder"
        )
    hub, errors = import_extra("huggingface_hub", "embed"), []
    for name in names:
        try:
            return Path(hub.hf_hub_download(place, name))
        except hub.errors.EntryNotFoundError as error:
            errors.append(error)
    raise errors[0]
