"""A private holdout that keeps every question on its side as the log grows."""

import hashlib
import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from capwise.core.errors import CapwiseError
from capwise.core.files import to_json, validate, write_text
from capwise.core.request import content_text
from capwise.core.wording import some
from capwise.outcomes.log import Log
from capwise.outcomes.read import LogSource, log_files, read_log, write_table

SPLIT_VERSION = 1
DEFAULT_SHARE = 0.2
_RECORD, _TRAIN, _HOLDOUT = "split.json", "train.parquet", "holdout.parquet"
_UNEVEN = 0.01  # a domain's share is called uneven when chance gives one so far off this rarely


@dataclass(frozen=True)
class _Record:
    """Every question ever assigned, by its salted hash."""

    version: int
    share: float
    salt_hash: str
    balance: bool
    train: list[str]
    holdout: list[str]


@dataclass(frozen=True, eq=False)
class Split:
    train: Path
    holdout: Path
    share: float
    balance: bool
    domains: pd.DataFrame  # in distinct question texts: domain, questions, holdout, new
    warnings: tuple[str, ...]


def question_hash(question: str, salt: str = "") -> str:
    """Equal for texts that differ only in case, spacing or Unicode form. Released: never change it."""
    words = " ".join(unicodedata.normalize("NFKC", question).casefold().split())
    return hashlib.sha256(f"{salt}\n{words}".encode(errors="replace")).hexdigest()[:16]


def split_log(
    log: Log | LogSource,
    out: str | Path,
    *,
    share: float | None = None,
    salt: str = "",
    balance: bool = False,
) -> Split:
    """Write train.parquet and holdout.parquet to `out`, with each question and conversation on one side.

    A question is held out if its hash falls in the lowest `share` of all hashes. That draws the share from
    every domain, and depends on no other question. `balance` fills each domain's quota exactly instead,
    lowest hashes first, and relies on the record in `out` to leave earlier questions where they are.
    """
    out = Path(out)
    earlier = _earlier(out, share, salt)
    inputs = []
    if not isinstance(log, Log):
        _require_apart(log, out)
        inputs, log = log_files(log), read_log(log)
    balance |= earlier.balance
    row_hash = _row_hashes(log, salt, {*earlier.train, *earlier.holdout})
    questions = pd.DataFrame({"hash": row_hash, "domain": log.table["domain"]}).drop_duplicates()
    questions = questions.sort_values(["hash", "domain"])
    # Text that is in two domains goes one way, with the first of them.
    distinct = questions.drop_duplicates("hash")
    was_held = distinct["hash"].isin(earlier.holdout)
    new = ~was_held & ~distinct["hash"].isin(earlier.train)
    if balance:
        size = new.groupby(distinct["domain"]).transform("size")
        quota = np.floor(size * earlier.share + 0.5).clip(lower=1).clip(upper=size - 1)
        room = quota - was_held.groupby(distinct["domain"]).transform("sum")
        drawn = new.groupby(distinct["domain"]).cumsum() <= room
    else:
        drawn = distinct["hash"] < f"{min(int(earlier.share * 2**64), 2**64 - 1):016x}"
    holdout = [*earlier.holdout, *distinct["hash"][new & drawn]]
    train = [*earlier.train, *distinct["hash"][new & ~drawn]]
    held = row_hash.isin(holdout)
    if held.all() or not held.any():
        raise CapwiseError(
            f"With {len(distinct):,} distinct questions, one side of the split would be empty: "
            "add questions, change --holdout, or pass --balance."
        )

    frame = log.frame()
    # The record goes first: after a failure, a rerun then gives the same sides.
    record = _Record(SPLIT_VERSION, earlier.share, earlier.salt_hash, balance, sorted(train), sorted(holdout))
    write_text(out / _RECORD, to_json(record))
    write_table(frame[~held], out / _TRAIN, inputs=inputs)
    write_table(frame[held], out / _HOLDOUT, inputs=inputs)
    flags = {"questions": True, "holdout": questions["hash"].isin(holdout)}
    flags["new"] = questions["hash"].isin(distinct["hash"][new])
    domains = pd.DataFrame(flags).groupby(questions["domain"]).sum().reset_index().astype({"domain": "str"})
    warnings = () if balance else _uneven(domains, earlier.share)
    return Split(out / _TRAIN, out / _HOLDOUT, earlier.share, balance, domains, warnings)


def _row_hashes(log: Log, salt: str, assigned: set[str]) -> pd.Index:
    """A conversation goes by the turn that an earlier split assigned, or else by its shortest."""
    asked, turns = log.asked, list[tuple[bool, int, str]]()
    of_row = asked.request[log.table["question_id"].cat.codes]
    questions = log.table["question"].groupby(of_row).first().tolist()
    for request in map(asked.read, range(len(asked.conversation))):
        said = [
            content_text(message.get("content")) for message in request.messages if message["role"] == "user"
        ]
        hashed = question_hash("\n".join(said) if len(said) > 1 else questions[len(turns)], salt)
        turns.append((hashed not in assigned, len(said), hashed))
    hashes = pd.DataFrame(turns, columns=["new", "turns", "hash"]).sort_values(["new", "turns", "hash"])[
        "hash"
    ]
    chosen = hashes.groupby(pd.Series(asked.conversation)).transform("first").sort_index()
    return pd.Index(chosen.to_numpy()[of_row], dtype="str")


def _earlier(out: Path, share: float | None, salt: str) -> _Record:
    if share is not None and not 0 < share < 1:
        raise CapwiseError(f"--holdout must be above 0 and below 1, not {share:g}.")
    path, salt_hash = out / _RECORD, question_hash("", salt)
    if not path.exists():
        if (out / _TRAIN).exists() or (out / _HOLDOUT).exists():
            raise CapwiseError(f"{out} has a {_TRAIN} or {_HOLDOUT} but no {_RECORD}: choose another --out.")
        return _Record(SPLIT_VERSION, share or DEFAULT_SHARE, salt_hash, False, [], [])
    try:
        data = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise CapwiseError(f"{path} is damaged: restore it, or choose another --out.") from error
    if isinstance(data, dict) and data.get("version", SPLIT_VERSION) != SPLIT_VERSION:
        raise CapwiseError(
            f"{path} is a split of version {data['version']}, and this capwise reads version "
            f"{SPLIT_VERSION}: upgrade capwise."
        )
    record = validate(_Record, data, path)
    if record.salt_hash != salt_hash or share not in (None, record.share):
        setting = "another --salt" if record.salt_hash != salt_hash else f"--holdout {record.share:g}"
        raise CapwiseError(f"{out} was split with {setting}: use that, or start anew in another --out.")
    return record


def _require_apart(source: LogSource, out: Path) -> None:
    if isinstance(source, pd.DataFrame):
        return
    paths: Sequence[str | Path] = [source] if isinstance(source, str | Path) else source
    for path in paths:
        if any((out / name).resolve().is_relative_to(Path(path).resolve()) for name in (_TRAIN, _HOLDOUT)):
            raise CapwiseError(
                f"The split would be written over or into its input, {path}: choose another --out."
            )


def _uneven(domains: pd.DataFrame, share: float) -> tuple[str, ...]:
    held, size = domains["holdout"], domains["questions"]
    tail = np.minimum(stats.binom.cdf(held, size, share), stats.binom.sf(held - 1, size, share))
    off = domains["domain"][(held == 0) | (held == size) | (2 * tail < _UNEVEN)]
    return (
        (f"Far from the holdout's share in {some(off)}: --balance fills each domain exactly.",)
        if len(off)
        else ()
    )
