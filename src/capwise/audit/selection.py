"""Naming the arms of a comparison, where a model's name alone does not tell its runs apart."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from capwise.core.arm import Arm
from capwise.core.errors import CapwiseError
from capwise.core.request import question_id
from capwise.core.wording import some
from capwise.outcomes.log import Log
from capwise.outcomes.read import LogSource, read_log, read_rows
from capwise.outcomes.runs import by_task
from capwise.readers.requests import stored_request

_FILTER = re.compile(r"(.+),\s*(\w+)\s*=(.*)", re.DOTALL)


@dataclass(frozen=True)
class Run:
    """An arm, narrowed to the rows with certain values: `MODEL@CAP,COLUMN=VALUE,file=NAME`."""

    model: str
    cap: int | None = None
    filters: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str, models: Collection[str]) -> "Run":
        """A name that is in `models` is taken whole, even if it looks like a filter or a cap."""
        filters: list[tuple[str, str]] = []
        while Arm.parse(text, models).model not in models and (found := _FILTER.fullmatch(text)):
            text = found[1].strip()
            filters.insert(0, (found[2].lower(), found[3].strip()))
        arm = Arm.parse(text, models)
        if arm.model not in models:
            raise CapwiseError(f"The log has no model {arm.model!r}; it has {some(sorted(models), 30)}.")
        return cls(arm.model, arm.cap, tuple(filters))

    @property
    def arm(self) -> Arm:
        """The arm in a `Selection`'s log, where each filtered run is a model of its own."""
        return Arm(str(replace(self, cap=None)), self.cap)

    def where(self, column: str, value: object) -> "Run":
        return replace(self, filters=(*self.filters, (column, str(value))))

    def __str__(self) -> str:
        return str(Arm(self.model, self.cap)) + "".join(f",{name}={value}" for name, value in self.filters)


@dataclass(frozen=True)
class Selection:
    log: Log
    baseline: Run
    candidate: Run
    fallback: Run | None
    control: tuple[Run, Run] | None  # before and after
    reworded: int = 0  # question ids whose text differs between the baseline and the candidate


def select(
    source: Log | LogSource, baseline: str, candidate: str, fallback: str | None, control: Sequence[str]
) -> Selection:
    """Find the runs. One arm named twice, with two logs, means the first log against the second."""
    if len(control) > 2:
        raise CapwiseError("Give --control once, or twice for its arms before and after.")
    paths = [] if isinstance(source, Log | pd.DataFrame) else _paths(source)
    names = [baseline, candidate, *control, *([fallback] if fallback else [])]
    whole = None
    if baseline != candidate and baseline not in control and not any(map(_FILTER.fullmatch, names)):
        # Nothing needs filtering, so reply text can stay on disk.
        whole = by_task(source if isinstance(source, Log) else read_log(source))
        rows = whole.table
    else:
        rows = _rows(source, paths)
    models = set(rows["model"].unique())
    before, after = Run.parse(baseline, models), Run.parse(candidate, models)
    if before == after:
        if len(paths) != 2:
            raise CapwiseError(
                f"--baseline and --candidate are both {before}: give two logs (before, then after), "
                f"or tell the runs apart, as in {before},prompt_hash=VALUE or {before},file=NAME."
            )
        before, after = before.where("file", paths[0]), after.where("file", paths[1])
    second = Run.parse(fallback, models) if fallback else None
    steady = _control([Run.parse(name, models) for name in control], before, after, rows)
    if whole is not None:
        return Selection(whole, before, after, second, steady)
    runs = {run.arm.model: run for run in (before, after, second, *(steady or ())) if run}
    parts = {name: _matching(rows, run).assign(model=name) for name, run in runs.items()}
    log, reworded = _join(parts, before.arm.model, after.arm.model)
    return Selection(log, before, after, second, steady, reworded)


def _paths(source: str | Path | Sequence[str | Path]) -> list[Path]:
    return [Path(source)] if isinstance(source, str | Path) else [Path(one) for one in source]


def _rows(source: Log | LogSource, paths: Sequence[Path]) -> pd.DataFrame:
    if isinstance(source, Log):
        return source.frame()
    if not paths:
        return read_rows(source)
    return pd.concat([read_rows(path).assign(file=str(path)) for path in paths], ignore_index=True)


def _control(runs: Sequence[Run], before: Run, after: Run, rows: pd.DataFrame) -> tuple[Run, Run] | None:
    if len(runs) != 1:
        return (runs[0], runs[1]) if runs else None
    (run,) = runs
    if run == before:
        repeats = sorted(_matching(rows, run).get("repeat", pd.Series()).dropna().astype(int).unique())
        if len(repeats) < 2:
            raise CapwiseError(
                f"--control {run} is the baseline, and has no second `repeat` to set beside it."
            )
        return run.where("repeat", repeats[0]), run.where("repeat", repeats[1])
    if before.model == after.model != run.model and run == Run(run.model):
        # Another model, put through the same change.
        return replace(before, model=run.model), replace(after, model=run.model)
    return before, run


def _matching(rows: pd.DataFrame, run: Run) -> pd.DataFrame:
    rows = rows[rows["model"] == run.model]
    for name, wanted in run.filters:
        if name not in rows:
            raise CapwiseError(f"{run}: the log has no column {name!r}; it has {some(rows.columns, 30)}.")
        values = list(rows[name].dropna().unique())
        chosen = [value for value in values if _equal(value, wanted)]
        if name == "file" and not chosen:
            chosen = [value for value in values if _is_file(Path(str(value)), Path(wanted))]
        if not chosen or (name == "file" and len(chosen) > 1):
            problem = "is ambiguous" if chosen else "matches no row"
            raise CapwiseError(f"{run}: {name}={wanted} {problem}; it has {some(values, 10) or 'no value'}.")
        rows = rows[rows[name].isin(chosen)]
    return rows


def _equal(value: object, wanted: str) -> bool:
    if pd.api.types.is_number(value) and not pd.api.types.is_bool(value):
        return bool(value == pd.to_numeric(wanted, errors="coerce"))
    return str(value).casefold() == wanted.casefold()


def _is_file(path: Path, wanted: Path) -> bool:
    return path.parts[-len(wanted.parts) :] == wanted.parts or path.resolve() == wanted.resolve()


def _join(parts: Mapping[str, pd.DataFrame], before: str, after: str) -> tuple[Log, int]:
    rows = pd.concat(parts.values(), ignore_index=True)
    reworded = 0
    if "request" in rows and not parts[before]["request"].isin(parts[after]["request"].dropna()).any():
        # The prompt is what changed, so questions pair the runs, and the system prompt is a factor.
        asked = rows.pop("request").astype("str")
        system = asked.map(lambda text: question_id(stored_request(text).system)[:12], na_action="ignore")
        rows["prompt_hash"] = (
            rows["prompt_hash"].astype("str").fillna(system) if "prompt_hash" in rows else system
        )
    if "question_id" in rows:
        # One id must have one text to be paired. The rewording is counted, and refused later unless allowed.
        texts = rows["question"].astype("str")
        first = texts.groupby([rows["question_id"], rows["model"]]).transform("first").fillna(texts)
        common = texts.groupby(rows["question_id"]).transform("first").fillna(texts)
        reworded = rows["question_id"][(first != common) & rows["model"].isin([before, after])].nunique()
        rows["question"] = texts.mask(texts == first, common)
    try:
        return read_log(rows), reworded
    except CapwiseError as error:
        raise CapwiseError(f"In the rows of {some(parts, 5)} taken together: {error}") from error
