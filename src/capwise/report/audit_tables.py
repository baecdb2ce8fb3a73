"""Every table of an audit, for the terminal."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich.console import Group, RenderableType
from rich.table import Table

from capwise.audit.findings import Audit, pooled
from capwise.core.errors import CapwiseError
from capwise.core.wording import some
from capwise.outcomes.kinds import KINDS
from capwise.report.audit import (
    by_accuracy,
    cap_name,
    composites,
    heading,
    kind_titles,
    number,
    p_value,
    pattern_line,
    price_note,
    short_names,
    truncation_lines,
    with_interval,
)
from capwise.report.terminal import percent, points, table, text, usd

Parts = Iterator[RenderableType]


def render_full(audit: Audit) -> RenderableType:
    names = short_names(audit)
    counts = [(names[row["model"]], *(number(row[kind]) for kind in KINDS)) for row in _rows(audit.models)]
    return Group(
        heading(audit),
        *_scope(audit, None),
        _title("Rows as recorded"),
        table(["Model", *kind_titles(KINDS, audit.score_name)], counts),
        *_caps(audit),
        *_patterns(audit),
        *_complementarity(audit),
        *_domains(audit),
        _title(f"Prices{price_note(audit.prices) and ' (illustrative)'}"),
        *(text(f"{names[row['model']]}: {row['source']}") for row in _rows(audit.prices)),
    )


def render_domain(audit: Audit, domain: str) -> RenderableType:
    domains = list(audit.recorded["domain"].dropna().unique())
    if domain not in domains:
        known = f"its domains are {some(domains, 30)}" if domains else "it has a single domain"
        raise CapwiseError(f"--domain: the log has no separate domain {domain!r}; {known}.")
    return Group(text(f"Domain {domain}", "bold"), *_scope(audit, domain))


def _title(words: str) -> RenderableType:
    return text(f"\n{words}", "bold")


def _rows(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    return frame.to_dict("records")


def _scope(audit: Audit, domain: str | None) -> Parts:
    names, score = short_names(audit), audit.score_name.capitalize()

    def within(frame: pd.DataFrame) -> pd.DataFrame:
        return pooled(frame) if domain is None else frame[frame["domain"] == domain]

    recorded = within(audit.recorded).sort_values("accuracy", ascending=False, kind="stable")
    if audit.labelled:
        views = ("accuracy", "finished_accuracy", "common_accuracy")
        yield _title(f"{score} in three views, with 95% intervals")
        yield table(
            ["Model", "All items", "Finished only", f"All finished\n({number(recorded['common'].iloc[0])})"],
            [(names[row["model"]], *(with_interval(row, view) for view in views)) for row in _rows(recorded)],
        )
    curves = within(audit.curves)
    for model in recorded["model"]:
        own = curves[curves["model"] == model]
        yield _title(f"{model} by cap")
        yield _curve(own if len(own) else recorded[recorded["model"] == model], score)
    yield text(f"* Derived from a longer run. Tokens, cost and latency are means{price_note(audit.prices)}.")
    if len(leaders := within(audit.leaders)):
        yield _title("Leader at each cap (exact McNemar, Holm-corrected)")
        yield _leaders(leaders, names, score)
        yield _title(f"Significant rank reversals: {len(within(audit.reversals))}")
    if len(reversals := within(audit.reversals)):
        rows = [
            (
                *(names[row[side]] for side in ("ahead", "overtaker")),
                f"{points(row['gap'])} at {row['cap']:,}",
                f"{points(-row['later_gap'])} at {row['later_cap']:,}{'*' * bool(row['unknown'])}",
            )
            for row in _rows(reversals)
        ]
        yield _names_fold(table(["Ahead at first", "Overtaken by", "Points", "Later"], rows, labels=2), 2)
        if reversals["unknown"].any():
            yield text("* The first model had replies cut below this cap, which count as no success.")


def _leaders(leaders: pd.DataFrame, names: dict[str, str], score: str) -> RenderableType:
    rows = [
        (
            cap_name(row["cap"]),
            ("tie: " if row["tie"] else "")
            + some(names[model] for model in (row["leader"], *row["tied_with"])),
            percent(row["accuracy"]),
            points(row["gap"]),
            p_value(row["p_value"]),
            f"{row['detectable_difference'] * 100:.1f}",
        )
        for row in _rows(leaders)
    ]
    return _names_fold(
        table(["Cap", "Leader", score, "Points\nahead", "p", "Could\ndetect"], rows, labels=2), 2
    )


def _names_fold(result: Table, labels: int = 1) -> RenderableType:
    """Keep figures on one line, so that only names give way in a narrow terminal."""
    for column in result.columns[labels:]:
        column.no_wrap = True
    return result


def _curve(curve: pd.DataFrame, score: str) -> RenderableType:
    columns = {
        "Cap": [f"{cap_name(row['cap'])}{'*' * bool(row['derived'])}" for row in _rows(curve)],
        score: [with_interval(row, "accuracy") for row in _rows(curve)],
        "Truncated": [with_interval(row, "truncation_rate") for row in _rows(curve)],
        "Tokens": [number(tokens) for tokens in curve["output_tokens"].round()],
        "$/1,000": [usd(cost * 1000) for cost in curve["cost_usd"]],
        "Saved": [percent(row.get("cost_saved"), 0) for row in _rows(curve)],
        "Latency": ["n/a" if pd.isna(seconds) else f"{seconds:,.1f} s" for seconds in curve["latency_s"]],
    }
    known = {name: cells for name, cells in columns.items() if set(cells) != {"n/a"}}
    return table(list(known), zip(*known.values(), strict=True))


def _caps(audit: Audit) -> Parts:
    names = short_names(audit)
    marks = {"inferred": " inferred", "probable": " probable"}
    rows = [
        (
            names[row["model"]],
            number(row["ceiling"]) + marks.get(row["ceiling_source"], ""),
            percent(row["share_at_ceiling"]),
            number(row["longest_finished_tokens"]),
            number(row["runaways"]),
        )
        for row in _rows(by_accuracy(audit))
    ]
    yield _title("Does the cap matter? (each model at its largest cap)")
    yield _names_fold(table(["Model", "Ceiling", "At it", "Longest\nfinished", "Runaways"], rows))
    for row in _rows(by_accuracy(audit)):
        yield text(f"{names[row['model']]}: {row['advice']}.")
    yield _title("Truncations")
    yield from map(text, list(truncation_lines(audit)) or ["None."])
    loops = [
        (
            names[row["model"]],
            *(number(row[name]) for name in ("loops", "unfinished", "unread")),
            usd(row["loop_cost_usd"]),
            percent(row["loop_cost_share"]),
        )
        for row in _rows(audit.loops)
        if row["truncated"]
    ]
    if loops:
        yield table(["Model", "Loops", "Unfinished", "No text", "Loop\nspend", "Of all\nspend"], loops)


def _patterns(audit: Audit) -> Parts:
    if audit.patterns.empty:
        return
    names = short_names(audit)
    columns = {"always_right": "Always\nright", "always_wrong": "Always\nwrong", "improving": "Improving"}
    if audit.patterns["measured"].any():
        columns |= {"non_monotone": "Non-\nmonotone", "non_monotone_finished": "Same,\nuncut"}
    if audit.patterns["repeated"].any():
        columns["repeat_flip_rate"] = "Repeat\nflips"
    rows = [(names[row["model"]], *(percent(row[name]) for name in columns)) for row in _rows(audit.patterns)]
    yield _title("Each question across caps")
    yield table(["Model", *columns.values()], rows)
    yield text(pattern_line(audit))
    if audit.non_monotone_overlap["jaccard"].notna().any():
        shared = audit.non_monotone_overlap["jaccard"].mean()
        yield text(f"Mean Jaccard overlap of the models' non-monotone questions: {shared:.2f}.")


def _complementarity(audit: Audit) -> Parts:
    if audit.complementarity.empty:
        return
    overlap = audit.overlap.groupby("cap", dropna=False, as_index=False)[["jaccard"]].mean()
    rows = [
        (
            cap_name(row["cap"]),
            *(percent(row[name]) for name in ("best_accuracy", "oracle_accuracy")),
            with_interval(row, "oracle_gap"),
            "n/a" if pd.isna(row["jaccard"]) else f"{row['jaccard']:.2f}",
        )
        for row in _rows(audit.complementarity.merge(overlap, on="cap"))
    ]
    yield _title("Complementarity")
    yield table(["Cap", "Best model", "Oracle", "Oracle gap", "Mean Jaccard"], rows)


def _domains(audit: Audit) -> Parts:
    if audit.domains.empty:
        return
    rows = [
        (
            row["domain"],
            number(row["questions"]),
            *(percent(row[name]) for name in ("worst_accuracy", "best_accuracy")),
            "saturated" * row["saturated"],
        )
        for row in _rows(audit.domains)
    ]
    yield _title("Domains")
    yield table(["Domain", f"{audit.unit.capitalize()}s", "Worst model", "Best model", ""], rows)
    yield text("")
    yield from composites(audit)
