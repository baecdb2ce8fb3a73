"""Two arms compared fairly: two models, two caps, or before and after a change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from capwise.audit.change import Change, SignTest, attribution, domain_changes, kind_moves, paired_change
from capwise.audit.confounds import Factor, differing_factors, is_confounded, refusal, unverified
from capwise.audit.curves import cell_kinds
from capwise.audit.findings import log_warnings
from capwise.audit.gate import GateResult, apply_gate, read_gate
from capwise.audit.measures import gate_figures
from capwise.audit.pricing import PartlyPricedGrid, audit_prices, price_sources, unpriced_warning
from capwise.audit.sample import Sample
from capwise.audit.selection import Run, Selection, select
from capwise.audit.stages import ROLES, Tryout, arm_rows, cascade_rows, cost_per_success, try_out
from capwise.core.arm import Arm, LaterSample
from capwise.core.arrays import Bools
from capwise.core.display import Displayed
from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.core.wording import some
from capwise.outcomes.grid import Grid
from capwise.outcomes.log import Log
from capwise.outcomes.read import LogSource
from capwise.plans.check import Agrees, Finished
from capwise.plans.spec import CheckLike, as_check, prepare
from capwise.pricing.prices import Prices, known_prices, price_warnings
from capwise.replay.inputs import check_warnings, require_inputs
from capwise.replay.recorded import Recorded

_NOTABLE = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """Figures are on the questions that both arms have an outcome for. docs/compare.md describes them."""

    factors: tuple[Factor, ...]  # what differs between the arms
    confounded: bool  # true only where the refusal was overridden
    missing: float  # questions that both were asked, and that are left out
    paired: Change
    arms: pd.DataFrame  # the baseline, then the candidate
    domains: pd.DataFrame
    sign_test: SignTest | None
    moves: pd.DataFrame
    attribution: pd.DataFrame
    control: Change | None
    check: str
    fallback: str | None
    cascade: pd.DataFrame  # empty without a fallback
    prices: pd.DataFrame
    gate: GateResult | None
    warnings: tuple[str, ...] = ()
    score_name: str = "accuracy"
    unit: str = "request"  # what `questions` counts: a request, or a task


def compare(
    log: Log | LogSource,
    baseline: str | Arm,
    candidate: str | Arm,
    *,
    prices: Prices = None,
    check: CheckLike | None = None,
    fallback: str | Arm | None = None,
    control: str | Arm | Sequence[str | Arm] = (),
    gate: str | Path | None = None,
    allow_confounded: bool = False,
    seed: int = 0,
) -> Comparison:
    """Compare a candidate with a baseline, question by question.

    An arm is MODEL or MODEL@CAP, and may go on with `,COLUMN=VALUE` or `,file=NAME` to pick out one run.
    `control` is another model to put through the same change, the baseline run again, or a pair of arms.
    """
    criteria = None if gate is None else read_gate(gate)
    check = Finished() if check is None else as_check(check)
    if isinstance(check, Agrees):
        raise CapwiseError("--check agrees needs an earlier reply, and a first stage has none.")
    controls = [control] if isinstance(control, str | Arm) else control
    second = None if fallback is None else str(fallback)
    chosen = select(log, str(baseline), str(candidate), second, list(map(str, controls)))
    chosen.log.require_labels()
    require_inputs(check, chosen.log)
    prepare(check)
    runs = chosen.baseline, chosen.candidate
    priced = [*runs, *filter(None, [chosen.fallback])]
    known = _prices(priced, prices, chosen.log)
    grid = PartlyPricedGrid(chosen.log, known)
    sample, paired = Sample(grid), _paired(grid, *runs)
    factors = differing_factors(grid, chosen, paired)
    if is_confounded(factors) and not allow_confounded:
        raise refusal(factors)

    before, after = (grid.cells(run.arm) for run in runs)
    recorded, alone = Recorded(grid), _cannot_ask_again(grid, runs[0], chosen.fallback)
    tryouts = (
        try_out(recorded, runs[0], check, None if alone else chosen.fallback),
        try_out(recorded, runs[1], check, chosen.fallback),
    )
    costs = cost_per_success(grid, tryouts, seed)
    asked = _asked(grid, runs[0]) & _asked(grid, runs[1])
    missing = float(sample.total(asked & ~paired)[0])
    ruling = None
    if criteria is not None:
        figures = gate_figures(grid, sample, tryouts, costs, paired, missing, seed)
        ruling = apply_gate(criteria, figures, sample.total(asked)[0])
    domains, sign_test = domain_changes(sample, before, after)
    kinds = cell_kinds(grid, runs[0].arm.model, before), cell_kinds(grid, runs[1].arm.model, after)
    result = Comparison(
        factors=factors,
        confounded=is_confounded(factors),
        missing=missing,
        paired=_change(grid, sample, *runs),
        arms=arm_rows(grid, sample, tryouts, paired),
        domains=domains,
        sign_test=sign_test,
        moves=kind_moves(sample, *kinds),
        attribution=attribution(sample, before, after),
        control=chosen.control and _change(grid, sample, *chosen.control),
        check=check.describe(),
        fallback=str(chosen.fallback) if chosen.fallback else None,
        cascade=cascade_rows(grid, sample, tryouts, costs) if chosen.fallback else pd.DataFrame(),
        prices=price_sources(known),
        gate=ruling,
        score_name=chosen.log.score_name,
        unit=chosen.log.unit,
    )
    warnings = [*_warnings(result, tryouts), *unverified(grid, chosen, paired), *_from_log(chosen)]
    if alone:
        warnings.append(
            "The baseline is its own fallback, and has no second sample, so it is compared alone."
        )
    warnings += price_warnings(known, chosen.log)
    if chosen.fallback:
        warnings += unpriced_warning(dict.fromkeys(run.arm.model for run in priced), known)
    return replace(result, warnings=tuple(warnings))


def _prices(runs: Sequence[Run], prices: Prices, log: Log) -> dict[str, Price]:
    """A filtered run has its model's price, or failing that, one fitted to its own rows."""
    listed = audit_prices(dict.fromkeys(run.model for run in runs), prices, log)
    unlisted = [run.arm.model for run in runs if run.model not in listed and run.filters]
    found = {run.arm.model: listed[run.model] for run in runs if run.model in listed}
    return found | known_prices(unlisted, None, log)


def _cannot_ask_again(grid: Grid, run: Run, fallback: Run | None) -> bool:
    if fallback is None or fallback.arm != run.arm:
        return False
    return not grid.cells(LaterSample(run.arm.model, run.arm.cap)).present.any()


def _asked(grid: Grid, run: Run) -> Bools:
    table = grid.log.table
    return np.isin(grid.question, table["question_id"].cat.codes[table["model"] == run.arm.model])


def _paired(grid: Grid, one: Run, other: Run) -> Bools:
    paired = grid.cells(one.arm).present & grid.cells(other.arm).present
    if not paired.any():
        cause = "the questions differ, or the calls failed"
        if (_asked(grid, one) & _asked(grid, other)).any():
            cause = "the calls failed, or a cap cannot be derived without output_tokens"
        raise grid.log.lacking(f"No question has an outcome for both {one} and {other}: {cause}.")
    return paired


def _change(grid: Grid, sample: Sample, one: Run, other: Run) -> Change:
    _paired(grid, one, other)
    return paired_change(sample, (str(one), str(other)), grid.cells(one.arm), grid.cells(other.arm))


def _warnings(result: Comparison, tryouts: tuple[Tryout, Tryout]) -> Iterator[str]:
    questions, control = result.paired.questions, result.control
    if result.confounded:
        yield f"Confounded, and allowed on request: the arms differ in {some(result.factors, 6)}."
    if control is not None and control.verdict != "tie":
        yield f"The control moved too, by {control.change * 100:+.1f} points: allow for that in the change."
    elif control is not None and 0 < abs(result.paired.change) <= abs(control.change):
        yield f"The change is no larger than the control's {control.change * 100:+.1f} points."
    arms = result.arms.set_index("role").to_dict("index")
    caps_differ = any(factor.name == "cap" for factor in result.factors)
    remedy = "" if caps_differ else ", so rerun both arms at a larger cap"
    for role, rival in (ROLES, ROLES[::-1]):
        arm, other = arms[role], arms[rival]
        spared = other["finished"] - arm["finished"]
        if spared >= _NOTABLE * questions and arm["silent_failures"] < other["silent_failures"]:
            yield (
                f"The {role}'s {questions - arm['finished']:,.0f} unfinished replies flatter it: "
                f"a reply that never ends cannot fail silently{remedy}."
            )
        if arm["unknown"]:
            yield f"{arm['unknown']:,.0f} of the {role}'s replies were cut at a smaller cap: no success."
    if result.missing:
        yield f"{result.missing:,.0f} {result.unit}s are left out: one arm's call failed or is missing."
    if len(result.cascade) and (covered := result.cascade["questions"].iloc[0]) < questions:
        part = f"{covered:,.0f} of {questions:,.0f} {result.unit}s"
        yield f"The cascade covers the {part} that the fallback has."
    yield from check_warnings(tryouts[0].check_errors + tryouts[1].check_errors)


def _from_log(chosen: Selection) -> list[str]:
    """The log's warnings, less those on other models and those that renaming a run sets off."""
    runs = [
        run for run in (chosen.baseline, chosen.candidate, chosen.fallback, *(chosen.control or ())) if run
    ]
    renamed = any(run.filters for run in runs)
    warnings = log_warnings(chosen.log, {run.arm.model for run in runs})
    return [warning for warning in warnings if not (renamed and warning.startswith("The served model"))]
