"""What `collect` and `grade` print."""

import pandas as pd
from rich.console import Group, RenderableType

from capwise.collect.batch import BatchFiles
from capwise.collect.dry_run import DryRun
from capwise.collect.regrade import Graded
from capwise.collect.run import Collected
from capwise.collect.tally import COUNTS
from capwise.collect.verify import Verification
from capwise.core.wording import count, some
from capwise.readers.formats.batches import MANIFEST
from capwise.report.audit import kind_titles
from capwise.report.terminal import percent, table, text, usd


def render_collected(result: Collected) -> RenderableType:
    parts: list[RenderableType] = [
        *_arms(result.arms, result.score_name),
        *_verification(result.verification),
    ]
    spend = "at an unknown cost" if result.spend_usd is None else f"for {usd(result.spend_usd)}"
    sources = f" (prices: {some(result.price_sources)})" if result.price_sources else ""
    reused = f"; reused {count(result.reused, 'saved reply')}" if result.reused else ""
    parts.append(text(f"Made {count(result.calls_made, 'call')} {spend}{sources}{reused}."))
    if result.out:
        beside = f", beside the {result.kept:,} of other models" if result.kept else ""
        parts.append(text(f"Wrote {count(result.rows, 'outcome')} to {result.out}{beside}."))
    if result.missing:
        parts.append(text(f"Still to make: {count(result.missing, 'call')}. Run again to go on from here."))
    return Group(*parts)


def render_dry_run(result: DryRun) -> RenderableType:
    if result.models.empty:
        return text("No call to make.")
    rows = [
        (
            row["model"],
            row["price_source"] or "none",
            row["basis"],
            f"{row['saved']:,}",
            f"{row['calls']:,}",
            usd(row["expected_cost_usd"]),
            usd(row["worst_cost_usd"]),
        )
        for row in result.models.fillna({"price_source": ""}).to_dict("records")
    ]
    titles = ["model", "prices", "reply length from", "saved", "calls", "expected", "at most"]
    lines = [f"{count(result.calls, 'call')} to make, {_planned_cost(result)}"]
    if result.called_caps:
        derived = f"; derived: {some(result.derived_caps, 12)}" if result.derived_caps else ""
        lines.insert(0, f"Caps called: {some(result.called_caps, 12)}{derived}.")
    return Group(table(titles, rows, labels=3), text(""), *map(text, lines))


def _planned_cost(result: DryRun) -> str:
    if result.worst_cost_usd is None:
        return "at an unknown cost."
    ceiling = f"At most {usd(result.worst_cost_usd)}, if every reply fills its cap, retries aside."
    if result.expected_cost_usd is None:
        remedy = "For the expected cost, first collect a small --sample into the same --out."
        return f"with no earlier reply to go by. {ceiling} {remedy}"
    return f"expected to cost {usd(result.expected_cost_usd)}. {ceiling}"


def render_batch(result: BatchFiles) -> RenderableType:
    rows = [
        (row["file"], f"{row['requests']:,}", f"{row['bytes'] / 1e6:.1f}")
        for row in result.files.to_dict("records")
    ]
    return Group(
        table(["file", "requests", "MB"], rows),
        text(f"\nWrote {count(result.requests, 'request')} to {result.folder}."),
        text(f"Submit each file, save the results beside {MANIFEST}, and import the folder."),
    )


def render_graded(result: Graded) -> RenderableType:
    parts = _arms(result.arms, result.score_name)
    if result.compared:
        same = 1 - (result.now_correct + result.now_wrong) / result.compared
        parts.append(
            text(
                f"Agrees with {percent(same)} of {count(result.compared, 'earlier label')}: "
                f"{result.now_correct:,} now pass, {result.now_wrong:,} no longer."
            )
        )
    if result.calls_made:
        spend = "at an unknown cost" if result.spend_usd is None else f"for {usd(result.spend_usd)}"
        parts.append(text(f"The judge made {count(result.calls_made, 'call')} {spend}."))
    if result.out:
        graders = some(sorted(set(result.graders.values())))
        parts.append(text(f"Wrote {count(result.rows, 'outcome')} to {result.out}, graded by {graders}."))
    else:
        parts.append(text("No table was written. Run again to go on from the saved verdicts."))
    return Group(*parts)


def _arms(arms: pd.DataFrame, score_name: str) -> list[RenderableType]:
    if arms.empty:
        return []
    labelled = arms[["correct", "wrong", "unparsed"]].to_numpy().any()
    counts = list(COUNTS if labelled else COUNTS[3:])
    if not arms["ungraded"].any():
        counts.remove("ungraded")
    rows = []
    for arm in arms.to_dict("records"):
        cap = "" if pd.isna(arm["max_tokens"]) else f"@{arm['max_tokens']}{'*' if arm['derived'] else ''}"
        rows.append((f"{arm['model']}{cap}", *(f"{arm[name]:,}" for name in counts)))
    note = "* derived from the reply at the largest cap\n" if arms["derived"].any() else ""
    if score_name == "agreement":
        note += "Agreement is not accuracy: a mistake that most of the models share counts as right.\n"
    return [table(["arm", *map(str.lower, kind_titles(counts, score_name))], rows), text(note, "dim")]


def _verification(checked: Verification | None) -> list[RenderableType]:
    if checked is None:
        return []
    rows = [
        ("real call at the cap", checked.real_same_outcome, checked.real_same_text),
        ("same-cap repeat (noise floor)", checked.repeat_same_outcome, checked.repeat_same_text),
    ]
    compared = table([f"Of {count(checked.cells, 'derived cell')}", "same outcome", "same text"], rows)
    refused = (
        f"The server refused {count(checked.refused, 'call')} at a small cap.\n" if checked.refused else ""
    )
    return [*([compared] if checked.cells else []), text(refused)]
