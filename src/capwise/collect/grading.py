"""Grading an outcome table, with a grader for each domain."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.answers.extract import extract_answer
from capwise.answers.graders import Grade, contains, has_same_letters
from capwise.answers.specs import Grader, Row, make_grader
from capwise.answers.thinking import visible
from capwise.collect import pins
from capwise.collect.calls import Call, Caller, Progress
from capwise.collect.consensus import grade_by_consensus
from capwise.collect.judge import NAME, judge_call, next_try, read_tool_calls, read_verdict
from capwise.core.completion import Completion
from capwise.core.errors import CapwiseError
from capwise.core.wording import count, some
from capwise.endpoints.config import Config

JUDGE, CONSENSUS = "judge", "consensus"
_EVERY_DOMAIN = "*"
_NEAR_MISS_SHARE = 0.1
_TELLING_REPLIES = 5
_LETTERS = re.compile(r"\s*[A-Z]{2,}\s*")


class Grading:
    """The graders for `table`'s domains, checked against its columns before anything is paid for.

    `specs` are "NAME" or "DOMAIN=NAME", and win over the config's. A domain left without one gets `auto`
    where `default_auto` is set and there are references; otherwise its labels stay as they are.
    """

    def __init__(
        self, specs: Sequence[str], config: Config, table: pd.DataFrame, *, default_auto: bool
    ) -> None:
        domains = [str(domain) for domain in table["domain"].unique()]
        flags = dict(_split(spec, domains) for spec in specs)
        self._judge = config.judge
        self.specs: dict[str, str] = {}
        has_reference = table["reference"].notna() if "reference" in table else pd.Series(False, table.index)
        for domain in domains:
            referenced = bool(has_reference[table["domain"] == domain].any())
            choices = [
                source.get(key) for source in (flags, config.graders) for key in (domain, _EVERY_DOMAIN)
            ]
            if spec := next(filter(None, choices), "auto" if default_auto and referenced else None):
                self.specs[domain] = spec
        uses_judge = JUDGE in self.specs.values()
        self.models = {NAME: self._judge} if uses_judge and self._judge else {}
        self._questions = {row["question_id"]: row for row in _rows(table)} if self.models else {}
        self._pinned = pins.read_pins(table["question_id"], table) if self.models else {}
        self._judge_names = config.judge_names
        if uses_judge and self._judge is None:
            raise CapwiseError("The judge grader needs a [judge] table in --config, or --judge-model.")
        self._graders: dict[str, Grader] = {
            s: make_grader(s) for s in set(self.specs.values()) - {JUDGE, CONSENSUS}
        }
        offered = {*table.columns, "response", "model", "finish_reason", "output_tokens", "tool_calls"}
        for spec, grader in self._graders.items():
            for column in sorted(set(grader.needs) - offered):
                raise CapwiseError(f"The grader {spec} needs a {column!r} column, and there is none.")
        unknown = sorted(set(config.graders) - {*domains, _EVERY_DOMAIN})
        self.warnings = [f"[graders] names the domain {name!r}, which has no questions." for name in unknown]

    def judge_call_at_most(self, call: Call, reply: Completion | None) -> Call | None:
        """The judge's call for `reply`, if it needs one. For a reply still to come, the dearest it can be."""
        row = self._questions.get(call.question_id)
        if not row or not self._judge or self.specs.get(row["domain"]) != JUDGE:
            return None
        if not pins.allows(self._pinned, call.question_id, self._judge_names):
            return None
        if reply is None:
            return replace(judge_call(self._judge, row), unwritten_tokens=call.cap)
        needless = reply.truncated(call.cap) or not (visible(reply.text) or reply.tool_calls)
        row = {**row, "response": reply.text, "tool_calls": reply.tool_calls}
        return None if needless else judge_call(self._judge, row)

    def judge_calls(
        self, table: pd.DataFrame, truncated: NDArray[np.bool_], failed: NDArray[np.bool_]
    ) -> list[Call]:
        """Those that `apply` would need."""
        unfinished = truncated | failed
        rows = (row for row, skip in zip(_rows(table), unfinished, strict=True) if not skip)
        judged = (row for row in rows if self.specs.get(row["domain"]) == JUDGE and not self._unjudged(row))
        return [judge_call(self._judge, row) for row in judged] if self._judge else []

    def _unjudged(self, row: Row) -> Grade | None:
        """The grade of a finished reply that the judge is not asked about."""
        if unread := _unreadable(row):
            return unread
        if not (visible(row["response"]) or read_tool_calls(row.get("tool_calls"))):
            return Grade(0.0)
        if not pins.allows(self._pinned, str(row["question_id"]), self._judge_names):
            return Grade(None, note=f"the request's {pins.COLUMN} leave out the judge")
        return None

    def apply(
        self,
        table: pd.DataFrame,
        truncated: NDArray[np.bool_],
        failed: NDArray[np.bool_],
        caller: Caller | None,
        progress: Progress | None = None,
    ) -> tuple[pd.DataFrame, list[str]]:
        """`table` with `correct`, `answer` and `grader` set, and warnings. `caller` calls the judge."""
        rows = _rows(table)
        grades: dict[int, Grade] = {}
        judged, voting = {}, []
        with_text = table.filter(["response", "tool_calls"]).notna().any(axis="columns").to_numpy()
        for position, row in enumerate(rows):
            if progress and position % 500 == 0:
                progress("Grading", position, len(rows))
            spec = self.specs.get(row["domain"])
            if spec is None:
                continue
            if failed[position]:
                grades[position] = Grade(None)
            elif truncated[position]:
                grades[position] = Grade(0.0)  # even if its last number happens to be the reference
            elif not with_text[position] and not (spec == CONSENSUS and row.get("answer")):
                grades[position] = Grade(None, note="the reply's text was not recorded")
            elif row.get("reply_media") and not row["response"]:
                grades[position] = Grade(None, note="the reply is a picture or audio, with no text")
            elif spec in self._graders:
                grades[position] = _grade(self._graders[spec], row)
            elif settled := _unreadable(row) if spec == CONSENSUS else self._unjudged(row):
                grades[position] = settled
            elif spec == CONSENSUS:
                voting.append(position)
            elif caller and self._judge:
                judged[position] = next_try(judge_call(self._judge, row), caller.journal)
        if caller and judged:
            caller.run(list(judged.values()), "Judging")
            for position, call in judged.items():
                verdict = read_verdict(call, caller.journal.reply(call.key))
                grades[position] = replace(verdict, answer=extract_answer(rows[position]["response"]))
        voted, said = grade_by_consensus([rows[position] for position in voting])
        grades |= zip(voting, voted, strict=True)
        if not grades:
            return table, list(self.warnings)
        labels = [(row.get("correct"), row.get("answer"), row.get("grader")) for row in rows]
        for position, grade in grades.items():
            grader = None if grade.score is None else _name(self.specs[rows[position]["domain"]])
            labels[position] = grade.score, grade.answer, grader
        correct, answers, graders = zip(*labels, strict=True)
        graded = table.assign(
            correct=np.array(correct, dtype=float),
            answer=pd.array([a and a.encode(errors="replace").decode() for a in answers], dtype="str"),
            grader=pd.array(list(graders), dtype="str"),
        )
        notes = Counter(grade.note for grade in grades.values() if grade.note)
        warnings = [f"Left {count(number, 'reply')} ungraded: {note}." for note, number in notes.items()]
        finished = graded[~truncated & ~failed & graded["domain"].isin(self.specs)]
        return graded, [*self.warnings, *warnings, *said, *self._misfits(finished)]

    def _misfits(self, finished: pd.DataFrame) -> list[str]:
        """Signs of an unfit grader. The log itself warns of a model that scores nothing anywhere."""
        warnings = []
        for model, rows in finished.groupby("model", observed=True):
            scores = rows.groupby("domain", observed=True)["correct"].agg(["max", "count"])
            zeros = list(scores.index[(scores["max"] == 0) & (scores["count"] >= _TELLING_REPLIES)])
            if zeros and scores["max"].max() > 0:
                warnings.append(f"Exactly 0% correct for {model} on {some(zeros)}: the grader may not fit.")
        strict = [domain for domain, spec in self.specs.items() if spec in ("auto", "exact")]
        rows = finished[finished["domain"].isin(strict)]
        unread = _rows(rows[(rows["correct"] == 0) & rows["answer"].isna()])
        near = sum(bool(contains(row["response"], row["reference"]).score) for row in unread)
        if near > _NEAR_MISS_SHARE * len(rows):
            warnings.append(
                f"The reference is inside {count(near, 'reply')} that an exact match marks wrong: "
                "try the contains grader, or a judge."
            )
        wrong = (
            row for row in _rows(rows[rows["correct"] == 0]) if _LETTERS.fullmatch(str(row["reference"]))
        )
        if reordered := sum(has_same_letters(row["response"], row["reference"]) for row in wrong):
            warnings.append(
                f"The reference's letters are in another order or spelling in {count(reordered, 'reply')} "
                "marked wrong: if they are options, use the choice grader."
            )
        return warnings


def _split(spec: str, domains: Collection[str]) -> tuple[str, str]:
    for domain in sorted(domains, key=len, reverse=True):
        if spec.startswith(f"{domain}="):
            return domain, spec.removeprefix(f"{domain}=")
    name, equals, _ = spec.partition("=")
    if equals and ":" not in name:
        raise CapwiseError(
            f"--grader names the domain {name!r}; the domains are: {', '.join(sorted(domains))}."
        )
    return _EVERY_DOMAIN, spec


def _name(spec: str) -> str:
    """Without its pattern or its folder, which are no part of what a label is."""
    return Path(spec.rpartition(":")[0]).name if ".py:" in spec else spec.partition(":")[0]


def _unreadable(row: Row) -> Grade | None:
    if row.get("finish_reason") == "tool_calls" and not read_tool_calls(row.get("tool_calls")):
        return Grade(None, note="the tool call was not recorded")
    return None


def _grade(grader: Grader, row: Row) -> Grade:
    if "reference" in grader.needs and row["reference"] is None:
        return Grade(None, note="the question has no reference")
    return grader.grade(row)


def _rows(table: pd.DataFrame) -> list[Mapping[Any, Any]]:
    """Rows as plain Python values, with None for whatever is missing."""
    filled = table.assign(response=table["response"].fillna("") if "response" in table else "")
    return list(filled.astype(object).where(filled.notna(), None).to_dict("records"))
