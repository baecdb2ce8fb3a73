"""An evaluation in the terminal."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich.console import Group, RenderableType

from capwise.core.wording import count, some
from capwise.report.economics import per_thousand, spaced, with_interval
from capwise.report.terminal import percent, points, table, text
from capwise.study.evaluate import Evaluation
from capwise.study.held_out import ROUTER
from capwise.study.scorecard import FIXED_FRONTIER, ORACLE

_MAX_DOMAINS = 20
_FEATURES = 3
_SPLITS = {
    "folds": "in 5 folds within domains",
    "domain": "with each domain held out",
    "chosen": "in the chosen test domains",
}
_PLACES = {"folds": "within domains", "domain": "across domains", "chosen": "in the test domains"}


def render_evaluation(result: Evaluation) -> RenderableType:
    seeds = f"; mean of {len(result.seeds)} seeds" if len(result.seeds) > 1 else ""
    scope = (
        f"{count(result.questions, 'question')}, {_SPLITS[result.split]}{seeds}. 95% intervals in brackets."
    )
    if result.score_name != "accuracy":
        scope += f" Every score is {result.score_name}, not accuracy."
    return spaced(
        [
            Group(text(result.verdict, "bold"), text(scope)),
            *_methods(result),
            _gaps(result),
            _baselines(result),
            text(" ".join(_policy(result))),
            *_domains(result),
            text(" ".join(_predictions(result))),
            text(" ".join(result.notes), "dim"),
        ]
    )


def _overall(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    return frame[frame["domain"].isna()].to_dict("records")


def _bare(share: float) -> str:
    return percent(share).removesuffix("%")


def _share(row: dict[Any, Any], name: str, otherwise: str = "n/a") -> str:
    if not math.isfinite(row[name]):
        return otherwise
    return f"{percent(row[name])} ({_bare(row[f'{name}_low'])} to {_bare(row[f'{name}_high'])})"


def _gap_headers(result: Evaluation) -> list[str]:
    return [f"Gap closed\n{place}" for split, place in _PLACES.items() if split in set(result.gaps["split"])]


def _gap_cells(result: Evaluation, method: str, policy: str, domain: str | None = None) -> list[str]:
    """The gap closed, under each of `_gap_headers`."""
    gaps = result.gaps
    inside = gaps["domain"].isna() if domain is None else gaps["domain"] == domain
    own = gaps[inside & (gaps["method"] == method) & (gaps["policy"] == policy)]
    cells = {row["split"]: _share(row, "gap_closed") for row in own.to_dict("records")}
    return [cells.get(split, "n/a") for split in _PLACES if split in set(gaps["split"])]


def _gaps(result: Evaluation) -> RenderableType:
    rows = [
        (row["policy"], *_gap_cells(result, result.method, row["policy"]), _share(row, "saving", "never"))
        for row in _overall(result.scores)
        if row["policy"] not in (FIXED_FRONTIER, ORACLE)
    ]
    meaning = "Gap closed is 0% on the fixed frontier, and 100% at the oracle."
    if "domain" in set(result.gaps["split"]):
        meaning += " Across domains, a question's whole domain is left out of training."
    saving = f"Saving at -1 point\n{_PLACES[result.split]}"
    return Group(table(("", *_gap_headers(result), saving), rows), text(meaning, "dim"))


def _methods(result: Evaluation) -> Iterator[RenderableType]:
    if result.methods["method"].nunique() < 2:
        return
    for kind, methods in result.methods.groupby("policy", sort=False):
        rows = [
            (
                row["method"],
                *_gap_cells(result, row["method"], row["policy"]),
                with_interval(row, "gap_closed_difference", points)
                if row["method"] != result.method and math.isfinite(row["gap_closed_difference"])
                else "",
            )
            for row in methods.to_dict("records")
        ]
        paired = f"Less {result.method},\n{_PLACES[result.split]}"
        yield table((f"As a {kind}", *_gap_headers(result), paired), rows)
    yield text(f"The first line, and all that follows, describes {result.method}.", "dim")


def _baselines(result: Evaluation) -> RenderableType:
    arms = _overall(result.arms)
    largest = {arm["model"]: arm["arm"] for arm in arms}.values()
    shown = [arm for arm in arms if arm["on_frontier"] or arm["arm"] in largest]
    named = [
        ("the chosen policy", _overall(result.policy)[0]),
        *((row["baseline"], row) for row in _overall(result.baselines)),
        *(
            (arm["arm"] + (" *" if arm["on_frontier"] else ""), arm)
            for arm in sorted(shown, key=lambda arm: -arm["cost_usd"])
        ),
    ]
    rows = [
        (
            name,
            _share(row, "accuracy"),
            percent(row["truncation_rate"], 0) if "truncation_rate" in row else "",
            per_thousand(row["cost_usd"]),
        )
        for name, row in named
    ]
    rest = f"; {count(len(arms) - len(shown), 'more arm')} in --json" if len(arms) > len(shown) else ""
    return Group(
        table(("", result.score_name.capitalize(), "Cut", "Per 1,000"), rows),
        text(f"* On the fixed frontier{rest}.", "dim"),
    )


def _policy(result: Evaluation) -> Iterator[str]:
    row = _overall(result.policy)[0]
    yield f"The chosen policy is {result.objective.describe()}."
    yield f"Against {result.baseline} it saves {_share(row, 'saving')},"
    yield f"at {with_interval(row, 'accuracy_difference', points)} points."
    yield "Against fixed arms chosen in training, at the same spend:"
    yield f"{with_interval(row, 'trained_arm_gain', points)} points."


def _domains(result: Evaluation) -> Iterator[RenderableType]:
    domains = result.policy.dropna(subset="domain")
    if domains.empty:
        return
    shown = domains.nlargest(_MAX_DOMAINS, "questions").sort_index().to_dict("records")
    gaps = [(row["domain"], *_gap_cells(result, result.method, ROUTER, row["domain"])) for row in shown]
    yield table(("The router, in", *_gap_headers(result)), gaps)
    rows = [
        (
            row["domain"],
            f"{row['questions']:,}",
            _share(row, "saving"),
            with_interval(row, "accuracy_difference", points),
        )
        for row in shown
    ]
    rest = len(domains) - len(rows)
    yield Group(
        table(("The chosen policy, in", "Questions", "Saving", "Points"), rows),
        *([text(f"and {rest} smaller domains: see --json", "dim")] if rest else []),
    )


def _predictions(result: Evaluation) -> Iterator[str]:
    row, bins = _overall(result.predictions)[0], result.calibration
    yield (
        f"Brier score {row['brier']:.3f}; {row['brier_without_cap']:.3f} without the cap, and "
        f"{row['brier_without_question']:.3f} without the question."
    )
    error = (bins["share"] * (bins["predicted"] - bins["observed"]).abs()).sum()
    yield f"Calibration error {100 * error:.1f} points."
    if "apgr" in row:
        yield f"APGR {with_interval(row, 'apgr', lambda value: f'{value:.3f}')};"
        yield f"CPT(50%) {percent(row['cpt_50'])}, CPT(80%) {percent(row['cpt_80'])}."
    for part, features in result.importance[result.importance["importance"] > 0].groupby("part"):
        yield f'What matters most for "{part}": {some(features["feature"].head(_FEATURES))}.'
