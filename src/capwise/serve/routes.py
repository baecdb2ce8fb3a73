"""A policy's decisions for requests that have not been asked yet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from capwise.core.errors import CapwiseError
from capwise.core.files import plain, read_text
from capwise.core.request import Request, RequestLike
from capwise.plans.plan import Stage
from capwise.policy.explain import Explanation
from capwise.policy.ladder import budget_warnings
from capwise.policy.limits import NoModel, left_out
from capwise.policy.policy import Policy
from capwise.readers.streams import parse_json

if TYPE_CHECKING:  # routing one request must not load pandas, nor the readers that do
    import pandas as pd

_CHAT = re.compile(r'\ufeff?\s*(\{.*"messages"\s*:|\[\s*\{.*"role"\s*:)', re.DOTALL)


@dataclass(frozen=True)
class Route:
    """`model` and `max_tokens` are the first stage's."""

    question_id: str
    question: str
    model: str
    max_tokens: int | None
    plan: str
    description: str
    stages: tuple[Stage, ...]
    predicted_success: float
    predicted_cost_usd: float
    familiar: bool
    note: str
    explanation: Explanation | None


@dataclass(frozen=True)
class Routes:
    policy_id: str
    routes: tuple[Route, ...]
    warnings: tuple[str, ...]

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame(map(vars, self.routes)).drop(columns=["description", "stages", "explanation"])
        return frame.astype({"max_tokens": "Int64"})


def route_one(
    policy: Policy,
    question: RequestLike,
    *,
    cap: int | None = None,
    budget: float | None = None,
    explained: bool = False,
    known_as: str | None = None,
) -> Route:
    request = _typed(question) if isinstance(question, str) else Request.of(question)
    decision = policy.route(request, cap=cap, budget=budget)
    return Route(
        question_id=known_as or request.id,
        question=request.question,
        model=decision.stages[0].model,
        max_tokens=decision.stages[0].max_tokens,
        plan=str(decision),
        description=decision.describe(),
        stages=decision.stages,
        predicted_success=decision.predicted_success,
        predicted_cost_usd=decision.predicted_cost_usd,
        familiar=decision.familiar,
        note=decision.note,
        explanation=policy.explain(request, cap=cap, budget=budget) if explained else None,
    )


def route_file(
    policy: Policy,
    path: Path,
    *,
    cap: int | None = None,
    budget: float | None = None,
    explained: bool = False,
) -> Routes:
    """A .txt file has a question a line. Any other is read as `collect` reads its questions."""
    asked: list[tuple[str | None, RequestLike]]
    if path.suffix.lower() == ".txt":
        asked, warnings = [(None, line.strip()) for line in read_text(path).split("\n") if line.strip()], []
        if not asked:
            raise CapwiseError(f"{path} has no questions.")
    else:
        from capwise.collect.questions import read_questions

        questions = read_questions(path)
        asked, warnings = _requests(questions.table, policy.metadata_keys), list(questions.warnings)
    routes, refusals = [], []
    for name, one in asked:
        try:
            routes.append(route_one(policy, one, cap=cap, budget=budget, explained=explained, known_as=name))
        except NoModel as error:
            refusals.append(error)
    if refusals:
        warnings.append(left_out(len(refusals), refusals[0], of=len(asked)))
    return Routes(policy.id, tuple(routes), (*budget_warnings(policy.ladder, budget), *warnings))


def _typed(text: str) -> Request:
    """A question, or the JSON of a chat body or of its messages."""
    if not text.strip():
        raise CapwiseError("The question is empty.")
    return Request.of(parse_json(text.lstrip("\ufeff"), "The request") if _CHAT.match(text) else text)


def _requests(table: "pd.DataFrame", keys: Sequence[str]) -> list[tuple[str | None, RequestLike]]:
    """Columns that the policy decides by go into each request's metadata, as in a replay."""
    from capwise.readers.delimited import column_name
    from capwise.readers.requests import stored_request

    columns = {key: column_name(key) for key in keys if column_name(key) in table}
    return [
        (
            row["question_id"],
            stored_request(row["request"]).with_metadata(
                {key: row[column] for key, column in columns.items() if row[column] is not None}
            ),
        )
        for row in plain(table[list({"question_id", "request", *columns.values()})])
    ]
