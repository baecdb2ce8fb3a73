"""An audit in the terminal: one screen, or every table."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import pandas as pd
from rich.console import Group, RenderableType

from capwise.audit.caps import RERUN, kept_replies
from capwise.audit.findings import Audit, pooled, sensitivity
from capwise.core.wording import count, some
from capwise.report.terminal import percent, points, table, text, usd

_MOST_MODELS = 20
_MOST_CAPS = 5
_NOTABLE_CUT = 0.005


def render_summary(audit: Audit, *, weighted: bool = False, hidden_warnings: int = 0) -> RenderableType:
    """`weighted` adds the composite scores, for a user who gave weights."""
    parts: list[RenderableType] = [heading(audit), text(_verdict(audit)), text(""), _kinds(audit)]
    if len(audit.models) > _MOST_MODELS:
        parts.append(text(f"and {len(audit.models) - _MOST_MODELS} more models"))
    if len(audit.leaders):
        parts += [text(""), _leaders(audit)]
    elif len(audit.curves) and audit.ceilings["doubt"].isna().all():
        parts += _savings(audit)
    parts += [text(""), *map(text, findings(audit))]
    if weighted:
        parts += [text(""), *composites(audit)]
    more = f" and {count(hidden_warnings, 'more warning')}" if hidden_warnings else ""
    return Group(*parts, text(f"--full shows every table{more}; --domain NAME, one domain.", "dim"))


def heading(audit: Audit) -> RenderableType:
    notes = [count(audit.questions, audit.unit), count(len(audit.models), "model")]
    notes += [count(len(audit.domains), "domain")] if len(audit.domains) else []
    notes += [f"{audit.score_name}, not accuracy"] if audit.score_name != "accuracy" else []
    return Group(text(", ".join(notes), "bold"), *(text(note, "dim") for note in audit.notes))


def _verdict(audit: Audit) -> str:
    names, models = short_names(audit), audit.ceilings.sort_values("share_at_ceiling", ascending=False)
    if len(held := models["model"][models["cap_matters"]]):
        return f"The cap may hold back {some((names[model] for model in held), 2)}: {RERUN}."
    if len(unsure := models.dropna(subset="doubt")):
        first, more = unsure.iloc[0], f" (and {len(unsure) - 1} more)" if len(unsure) > 1 else ""
        return f"The cap's effect is unknown for {names[first['model']]}{more}: {first['doubt']}."
    if pooled(audit.recorded)["output_tokens"].isna().all():
        return "The log has no output tokens, so no other cap can be tried."
    kept = kept_replies(True, audit.score_name) if audit.labelled else "replies"
    return f"At its largest cap, no model loses over 1% of its {kept} to unfinished work."


def short_names(audit: Audit) -> dict[str, str]:
    """Models without the provider in front, where that leaves them distinct."""
    tails = {model: model.rpartition("/")[2] for model in audit.models["model"]}
    uses = Counter(tails.values())
    return {model: tail if tail and uses[tail] == 1 else model for model, tail in tails.items()}


def kind_titles(kinds: Iterable[str], score_name: str) -> list[str]:
    """A vote or a judge does not show that a reply is correct."""
    words = {"agreement": ("agrees", "differs"), "judge score": ("passed", "not passed")}.get(score_name, ())
    renamed = dict(zip(("correct", "wrong"), words, strict=False))
    return [renamed.get(kind, kind).capitalize() for kind in kinds]


def number(value: Any) -> str:
    """A count, which repeats can make fractional."""
    return "n/a" if pd.isna(value) else f"{value:,.1f}".removesuffix(".0")


def cap_name(cap: Any) -> str:
    return "as recorded" if pd.isna(cap) else f"{cap:,}"


def by_accuracy(audit: Audit) -> pd.DataFrame:
    models = pooled(audit.recorded).merge(audit.ceilings, on="model")
    return models.sort_values("accuracy", ascending=False, kind="stable")


def _kinds(audit: Audit) -> RenderableType:
    names = short_names(audit)
    kinds = ["correct", "wrong", "unparsed", "truncated"] if audit.labelled else ["truncated"]
    models = by_accuracy(audit).head(_MOST_MODELS)
    models["truncated"] = models["truncated"].mask(models["model"].isin(audit.truncation_unseen()))
    counts = ["failed"] if audit.models["failed"].any() else []
    rows = [
        (
            names[row["model"]],
            *(percent(row[kind] / row["questions"] if row["questions"] else None) for kind in kinds),
            *(number(row[kind]) for kind in counts),
            "rerun" if row["cap_matters"] else number(row["sufficient_cap"]),
        )
        for _, row in models.iterrows()
    ]
    return table(["Model at its largest cap", *kind_titles(kinds + counts, audit.score_name), "Cap*"], rows)


def _leaders(audit: Audit) -> RenderableType:
    names, rows = short_names(audit), []
    leaders = (row for _, row in pooled(audit.leaders).iterrows())
    # Ties in a row make one line, as do the caps at which one model leads alone.
    for _, run in groupby(leaders, lambda row: (row["accuracy"] > 0, row["tie"] or row["leader"])):
        first, *rest = run
        last = (rest or [first])[-1]
        gaps = sorted(row["gap"] for row in (first, *rest))
        verdict, margin = names[last["leader"]], " to ".join(dict.fromkeys(map(points, (gaps[0], gaps[-1]))))
        if last["accuracy"] == 0:
            verdict, margin = "no model gets any right", ""
        elif last["tie"]:
            tied = some(names[model] for model in (last["leader"], *last["tied_with"]))
            verdict, margin = f"tie: {tied} ({sensitivity(last['detectable_difference'])})", ""
        rows.append(
            (cap_name(first["cap"]) + (f" to {cap_name(last['cap'])}" if rest else ""), verdict, margin)
        )
    result = table(["Cap", f"Leader{_derived_note(audit)}", "Points ahead"], rows, labels=2)
    result.columns[0].no_wrap = result.columns[2].no_wrap = True
    return result


def _derived_note(audit: Audit) -> str:
    if not pooled(audit.curves)["derived"].any():
        return ""
    return " (some caps derived)" if audit.patterns["measured"].any() else " (derived caps)"


def _savings(audit: Audit) -> Iterator[RenderableType]:
    names, curves = short_names(audit), pooled(audit.curves)
    # The largest caps that still cut something are the ones worth weighing.
    rates = curves.groupby("cap")["truncation_rate"].mean()
    caps = list(rates.index[: max((rates >= _NOTABLE_CUT).sum(), 1)][-_MOST_CAPS:])
    priced = curves["cost_saved"].notna().all()
    saved = curves["cost_saved" if priced else "output_tokens_saved"]
    cells = {
        (model, cap): f"{percent(cut, 0)}/{percent(saving, 0)}"
        for model, cap, cut, saving in zip(
            curves["model"], curves["cap"], curves["truncation_rate"], saved, strict=True
        )
    }
    models = by_accuracy(audit)["model"].head(_MOST_MODELS)
    rows = [(names[model], *(cells.get((model, cap), "") for cap in caps)) for model in models]
    measure = f"cost saved{price_note(audit.prices)}" if priced else "output tokens saved"
    yield text(f"\nAt each cap: replies cut / {measure}")
    yield table([f"Model{_derived_note(audit)}", *map(cap_name, caps)], rows)


def findings(audit: Audit) -> Iterator[str]:
    kept = kept_replies(audit.labelled, audit.score_name)
    yield f"* The smallest cap that keeps 99% of the model's {kept}."
    yield from truncation_lines(audit)
    if len(audit.leaders) and len(audit.curves):
        last = audit.complementarity.iloc[-1]
        reversals = len(pooled(audit.reversals))
        yield f"Significant rank reversals: {reversals}. Oracle gap: {points(last['oracle_gap'])} points."
    if len(audit.patterns):
        yield pattern_line(audit)


def truncation_lines(audit: Audit) -> Iterator[str]:
    cuts, loops = (frame.drop(columns="model").sum() for frame in (audit.truncations, audit.loops))
    if cuts["truncated"]:
        signs = {
            "by finish reason": "by_finish_reason",
            "by tokens": "by_tokens",
            "at a ceiling": "by_ceiling",
        }
        how = ", ".join(f"{cuts[name]:,} {words}" for words, name in signs.items() if cuts[name])
        yield f"Truncated rows: {cuts['truncated']:,} ({how})."
        spend = audit.loops["loop_cost_usd"][audit.loops["loops"] > 0]
        least = "at least " if spend.hasnans else ""
        cost = f" ({least}{usd(spend.sum())}{price_note(audit.prices)})" if spend.notna().any() else ""
        unread = f", {number(loops['unread'])} without text" if loops["unread"] else ""
        looping, unfinished = count(int(loops["loops"]), "loop"), number(loops["unfinished"])
        yield f"  Of those: {looping}{cost}, {unfinished} unfinished{unread}."
    if 0 < cuts["no_finish_reason"] < (audit.models["n"] - audit.models["failed"]).sum():
        unexplained, over = cuts["no_finish_reason"], cuts["over_cap"]
        yield f"Rows without a finish reason: {unexplained:,}. Over their cap: {over:,}."


def price_note(prices: pd.DataFrame) -> str:
    illustrative = prices["source"].astype("str").str.contains("illustrative", case=False).any()
    return " at illustrative prices" if illustrative else ""


def pattern_line(audit: Audit) -> str:
    measured = audit.patterns[audit.patterns["measured"]]
    if measured.empty:
        return "Right-to-wrong flips cannot be measured: no reply was recorded at two caps."
    cut, uncut, noise = (
        measured[name].mean() for name in ("non_monotone", "non_monotone_finished", "repeat_flip_rate")
    )
    floor = "no repeats" if pd.isna(noise) else f"repeats flip {percent(noise)}"
    return f"Non-monotone: {percent(cut)}, or {percent(uncut)} without truncated replies; {floor}."


def composites(audit: Audit) -> Iterator[RenderableType]:
    if audit.composites.empty:
        yield text("Composite scores need two or more domains.")
        return
    names, weightings = short_names(audit), list(audit.composites["weighting"].unique())
    cells = {
        (row["model"], row["weighting"]): f"{with_interval(row, 'score')} #{number(row['rank'])}"
        for _, row in audit.composites.dropna(subset="score").iterrows()
    }
    rows = [
        (names[model], *(cells.get((model, weighting), "n/a") for weighting in weightings))
        for model in audit.composites["model"].unique()
    ]
    yield table(["Composite score", *weightings], rows)
    for _, row in audit.weight_shifts.iterrows():
        lead = f"{row['weighting'].capitalize()}: {names[row['leader']]} leads"
        if pd.isna(row["challenger"]):
            yield text(f"{lead}, and no change of weights puts another ahead.")
        else:
            yield text(
                f"{lead}; moving {percent(row['weight_shift'])} of the weight to {row['towards']} "
                f"brings {names[row['challenger']]} level."
            )


def with_interval(row: Any, name: str) -> str:
    """A share and its 95% interval, rounded outwards, as in "83.6% (82-85)"."""
    if pd.isna(row[name]):
        return "n/a"
    low, high = (round(row[f"{name}_{end}"] * 100, 6) for end in ("low", "high"))
    return f"{percent(row[name])} ({math.floor(low)}-{math.ceil(high)})"


def p_value(value: float) -> str:
    return "<0.0001" if value < 0.0001 else f"{value:.2g}"
