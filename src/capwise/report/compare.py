"""A comparison, its gate, and a split, in the terminal."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pandas as pd
from rich.console import Group, RenderableType

from capwise.audit.change import Change
from capwise.audit.compare import Comparison
from capwise.audit.gate import GateResult, Unit
from capwise.audit.significance import ALPHA, sign_test
from capwise.audit.split import Split
from capwise.core.wording import some
from capwise.outcomes.kinds import KINDS
from capwise.outcomes.runs import BY_TASK
from capwise.report.audit import kind_titles, number, p_value, price_note, with_interval
from capwise.report.terminal import percent, points, table, text, usd

Parts = Iterator[RenderableType]

_MOST_DOMAINS = 6
_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}


def render_comparison(result: Comparison, *, full: bool = False) -> RenderableType:
    paired = result.paired
    differs = some((factor.name for factor in result.factors), 6) or "nothing that the log records"
    right = {"accuracy": "right", "agreement": "agreed"}.get(result.score_name, "passed")
    two_by_two = [
        (f"Baseline {right}", number(paired.both_right), number(paired.only_baseline)),
        (f"Baseline not {right}", number(paired.only_candidate), number(paired.neither)),
    ]
    return Group(
        text(f"Baseline:  {paired.baseline}\nCandidate: {paired.candidate}", "bold"),
        text(f"They differ in {differs}{', so this is confounded' if result.confounded else ''}.\n"),
        *([text(BY_TASK, "dim")] if result.unit == "task" else []),
        *map(text, _verdict(paired)),
        *_gate(result.gate),
        text(""),
        table(
            [f"{number(paired.questions)} {result.unit}s", f"Candidate {right}", f"Candidate not {right}"],
            two_by_two,
        ),
        *_arms(result),
        *_moves(result),
        *_domains(result, full),
        *_control(result.control),
        *_cascade(result),
    )


def _movement(change: Change) -> str:
    return (
        f"{points(change.change)} points ({points(change.change_low)} to {points(change.change_high)}), "
        f"McNemar p {p_value(change.p_value)}"
    )


def _verdict(change: Change) -> Iterator[str]:
    if change.verdict != "tie":
        yield f"The candidate is {change.verdict}: {_movement(change)}."
        return
    yield f"A tie, no detectable effect: {_movement(change)}."
    if change.change_low > 0 or change.change_high < 0:
        yield "The interval is approximate; with so few changes, the exact test decides."
    yield f"This sample could detect a difference of {change.detectable_difference * 100:.1f} points."


def _seconds(value: float) -> str:
    return f"{value:,.1f} s" if math.isfinite(value) else "n/a"


def _side_by_side(title: str, frame: pd.DataFrame, lines: Mapping[str, Callable[[Any], str]]) -> Parts:
    rows = [(label, *(show(row) for _, row in frame.iterrows())) for label, show in lines.items()]
    yield text("")
    yield table([title, "Baseline", "Candidate"], [row for row in rows if set(row[1:]) != {"n/a"}])


def _arms(result: Comparison) -> Parts:
    yield from _side_by_side(
        "Each alone",
        result.arms,
        {
            result.score_name.capitalize(): lambda row: with_interval(row, "accuracy"),
            "Truncated": lambda row: number(row["truncated"]),
            "Usable (finished and parsed)": lambda row: number(row["usable"]),
            "Silent failures": lambda row: number(row["silent_failures"]),
            "Median latency": lambda row: _seconds(row["median_latency_s"]),
            f"Cost per 1,000{price_note(result.prices)}": lambda row: usd(row["cost_usd"] * 1000),
            "Derived from another cap": lambda row: number(
                row["derived"] if result.arms["derived"].any() else None
            ),
        },
    )
    yield text(f"A reply is accepted if {result.check}.", "dim")


def _moves(result: Comparison) -> Parts:
    moves = result.moves.pivot(index="baseline", columns="candidate", values="questions")
    titles = dict(zip(KINDS, map(str.lower, kind_titles(KINDS, result.score_name)), strict=True))
    rows = [
        (titles[kind], *(number(moves.loc[kind, other]) for other in KINDS))
        for kind in KINDS
        if moves.loc[kind].any()
    ]
    yield text("")
    yield table(["Baseline to candidate", *titles.values()], rows)
    finished, cut = (row for _, row in result.attribution.iterrows())
    if not cut["questions"]:
        return
    for row, words in ((finished, "finished"), (cut, "was truncated")):
        yield text(
            f"Where the baseline {words} ({number(row['questions'])}): "
            f"{number(row['baseline_correct'])} right, then {number(row['candidate_correct'])}."
        )
    if cut["gain"] > 0 >= finished["gain"] and cut["gain"] + finished["gain"] > 0:
        yield text("The whole gain is on formerly truncated questions: an obstacle removed.")
    elif cut["gain"] > 0 and finished["gain"] > 0:
        yield text(f"{percent(cut['share_of_gain'], 0)} of the gain is on formerly truncated questions.")


def _domains(result: Comparison, full: bool) -> Parts:
    test, domains = result.sign_test, result.domains
    if test is None:
        return
    shown = domains if full else domains.loc[domains["change"].abs().nlargest(_MOST_DOMAINS).index]
    rows = [
        (
            row["domain"],
            *(percent(row[f"{role}_accuracy"]) for role in ("baseline", "candidate")),
            f"{points(row['change'])} ({points(row['change_low'])} to {points(row['change_high'])})",
            p_value(row["p_value"]),
        )
        for _, row in shown.sort_values("change", ascending=False).iterrows()
    ]
    yield text("")
    yield table(["Domain", "Baseline", "Candidate", "Points", "Holm p"], rows)
    if len(shown) < len(domains):
        yield text(f"and {len(domains) - len(shown)} that moved less: --full shows them.", "dim")
    effect: str = "no detectable effect" if test.verdict == "tie" else test.verdict
    if sign_test(len(domains), 0) >= ALPHA:
        effect = "too few domains to tell"
    yield text(
        f"{test.up} up, {test.down} down, {test.flat} flat; mean {test.mean_change * 100:+.2f}; "
        f"sign test p {p_value(test.p_value)}: {effect}."
    )


def _control(control: Change | None) -> Parts:
    if control is not None:
        yield text(f"\nControl: {control.baseline} to {control.candidate}", "bold")
        flips = control.only_baseline + control.only_candidate
        yield text(f"{_movement(control)}; {number(flips)} of {number(control.questions)} flip.")


def _cascade(result: Comparison) -> Parts:
    if result.cascade.empty:
        return
    yield from _side_by_side(
        f"Then {result.fallback}",
        result.cascade,
        {
            result.score_name.capitalize(): lambda row: with_interval(row, "accuracy"),
            "Escalation rate": lambda row: with_interval(row, "escalation_rate"),
            f"Cost per success{price_note(result.prices)}": lambda row: usd(row["cost_per_success_usd"]),
            "Silent failures": lambda row: number(row["silent_failures"]),
            "  that the fallback gets right": lambda row: number(row["silent_failures_fallback_right"]),
            "False rejections": lambda row: number(row["false_rejections"]),
            "Median latency": lambda row: _seconds(row["median_latency_s"]),
        },
    )


def _amount(value: float, unit: Unit) -> str:
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else "infinite"
    shows: dict[Unit, Callable[[float], str]] = {
        "questions": number,
        "share": percent,
        "s": _seconds,
        "usd": usd,
    }
    return shows[unit](value) if unit in shows else f"{value:.2f}x"


def _gate(gate: GateResult | None) -> Parts:
    if gate is None:
        return
    rows = []
    for rule in gate.criteria:
        found = _amount(rule.value, rule.unit)
        if rule.on_interval:
            found += f" ({_amount(rule.value_low, rule.unit)} to {_amount(rule.value_high, rule.unit)})"
        rows.append((rule.name, _amount(rule.limit, rule.unit), found, rule.verdict))
    yield text(
        f"\nGate: {gate.verdict} ({gate.file}, SHA-256 {gate.sha256[:12]})", f"bold {_COLOURS[gate.verdict]}"
    )
    yield table(["Criterion", "Limit", "Found", "Verdict"], rows)
    yield from (text(f"{rule.name}: {rule.reason}.") for rule in gate.criteria if rule.reason)


def render_split(result: Split) -> RenderableType:
    rows = [
        (
            row["domain"],
            *(number(row[name]) for name in ("questions", "new", "holdout")),
            percent(row["holdout"] / row["questions"]),
        )
        for _, row in result.domains.iterrows()
    ]
    return Group(
        table(["Domain", "Questions", "New", "Held out", "Share"], rows),
        text(f"\nWrote {result.train} and {result.holdout}."),
    )
