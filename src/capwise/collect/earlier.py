"""The table that is already at `--out`: a collection may add to it, and may lose nothing of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from capwise.collect.job import Job
from capwise.collect.journal import Journal
from capwise.core.errors import CapwiseError
from capwise.core.request import clean_question
from capwise.core.wording import count, some
from capwise.outcomes.read import read_log
from capwise.readers.parts import DERIVED
from capwise.readers.requests import stored_request

_REPLY = ["question_id", "model", "max_tokens", "repeat", "response"]
_LABELS = ["correct", "answer", "grader"]


@dataclass(frozen=True)
class Earlier:
    """`kept` rows are other models'. The journal holds every reply among the `replaced` ones."""

    kept: pd.DataFrame
    replaced: pd.DataFrame

    def joined(self, table: pd.DataFrame) -> pd.DataFrame:
        """`table` with the kept rows. A reply that it leaves without a label keeps the one it had."""
        if "correct" in self.replaced and self.replaced["correct"].notna().any():
            labels = table[_REPLY].merge(self.replaced.reindex(columns=[*_REPLY, *_LABELS]), how="left")
            new = table.reindex(columns=_LABELS)
            taken = new["correct"].isna() & labels["correct"].notna()
            table = table.assign(**{name: labels[name].where(taken, new[name]) for name in _LABELS})
        return pd.concat([self.kept, table], ignore_index=True) if len(self.kept) else table

    def warnings(self, table: pd.DataFrame, out: Path) -> Iterator[str]:
        before, after = _graders(self.kept), _graders(table)
        shared = before.index.intersection(after.index)
        # Labels that came with the log may be any grader's.
        differs = [d for d in shared if before[d] != after[d] and (before[d], bool(after[d])) != ("?", True)]
        if differs or "consensus" in {*before[shared]}:
            yield f"The models in {out.name} are not all labelled alike: run capwise grade on it."


def read_earlier(out: Path, job: Job, journal: Journal) -> Earlier:
    """Refuses a table that writing this job's outcomes would take replies from."""
    if not out.exists() or not out.stat().st_size:
        return Earlier(pd.DataFrame(), pd.DataFrame())
    try:
        rows = read_log(out, grade=False).frame().drop(columns=[*DERIVED], errors="ignore")
    except CapwiseError as error:
        raise CapwiseError(
            f"{out} is there already and cannot be added to: give another --out. {error}"
        ) from error
    rows = rows.astype(dict.fromkeys(rows.select_dtypes("category"), "str"))
    rows["response"] = rows.get("response", pd.Series(index=rows.index, dtype="str"))
    saved = {(e.question_id, e.model, e.max_tokens, e.repeat, e.reply.text) for e in journal.entries}
    replies = rows[_REPLY].fillna({"response": ""}).itertuples(index=False, name=None)
    unsaved = pd.Series([reply not in saved for reply in replies]) & ~rows.pop("failed")

    asked = job.questions.table.set_index("question_id")
    shared = rows["question_id"].isin(asked.index)
    now = asked.reindex(rows["question_id"]).reset_index()
    reworded = now["question"].fillna("").map(clean_question) != rows["question"].map(clean_question)
    if "request" in rows:
        reworded |= rows["request"].notna() & (_request_ids(rows["request"]) != _request_ids(now["request"]))
    changed = shared & (reworded | (now["domain"] != rows["domain"]))
    own, related = rows["model"].isin(job.models), bool(shared.any())
    is_source = job.questions.path is not None and job.questions.path.samefile(out)
    if is_source and not rows["question_id"].isin(rows["question_id"][~own]).all():
        raise CapwiseError("--out is the file of questions, and would lose some: give another path.")
    if (lost := unsaved & own).any():
        cause = f"add only other models than {some(rows['model'][lost].unique())}"
    elif (lost := unsaved & changed).any():
        cause = f"keep the text, the request and the domain of question {rows['question_id'][lost].iloc[0]!r}"
    elif (lost := unsaved & (not related)).any():
        cause = "ask its questions, by giving it as QUESTIONS"
    else:
        kept = ~own & ~changed & related
        return Earlier(rows[kept], rows[own & ~changed])
    raise CapwiseError(
        f"{out} has {count(int(lost.sum()), 'outcome')} that {journal.path.name} cannot rebuild: "
        f"give another --out, or the --journal that made it, or {cause}."
    )


def _request_ids(requests: pd.Series) -> pd.Series:
    return requests.map({text: stored_request(text).id for text in requests.dropna().unique()})


def _graders(table: pd.DataFrame) -> pd.Series:
    """By domain: its grader, "?" for labels that name none, and "" for no labels."""
    rows = table.reindex(columns=["domain", "correct", "grader"])
    graders = rows["grader"].astype("str").fillna("?").where(rows["correct"].notna(), "")
    return graders.groupby(rows["domain"]).max()
