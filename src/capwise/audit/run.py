"""Did an evaluation measure the models, or the cap?"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from capwise.audit.caps import cap_verdicts, truncation_evidence
from capwise.audit.composite import composite_scores, domain_spread
from capwise.audit.curves import figures_at_cap, with_savings
from capwise.audit.findings import Audit, ranked_warnings
from capwise.audit.leaders import duels_at_cap, find_leaders, find_reversals, tested
from capwise.audit.loops import count_loops, loop_scores
from capwise.audit.overlap import oracle_at_cap, overlap_at_cap
from capwise.audit.patterns import find_patterns
from capwise.audit.pricing import PartlyPricedGrid, audit_prices, price_sources, unpriced_warning
from capwise.audit.sample import Sample
from capwise.core.arm import Arm
from capwise.core.errors import CapwiseError
from capwise.outcomes.caps import cap_notes
from capwise.outcomes.log import Log
from capwise.outcomes.read import LogSource, read_log
from capwise.outcomes.runs import BY_TASK, by_task
from capwise.outcomes.usage import estimated_note
from capwise.outcomes.weights import read_weights
from capwise.pricing.prices import Prices, price_warnings

Weighting = str | Path | Mapping[str, float]


def audit_log(
    log: Log | LogSource,
    prices: Prices = None,
    *,
    weights: Weighting | Sequence[Weighting] | None = None,
    caps: Sequence[int] | None = None,
    progress: Callable[[str, int, int], None] = lambda step, done, total: None,
) -> Audit:
    """Audit a log for cap effects. Only costs need prices, and only accuracy needs labels.

    `weights` is one traffic mix or several, for the composite scores; every other figure counts each
    question once. `caps` replaces the default powers of two. The log's own warnings are among
    its `warnings` and `notes`.
    """
    log = by_task(log if isinstance(log, Log) else read_log(log))
    weightings = _weightings(log, weights)
    known = audit_prices(log.models, prices, log)
    grid = PartlyPricedGrid(log, known)
    sample = Sample(grid)
    arms = grid.arms(caps=caps)
    swept = sorted({arm.cap for arm in arms if arm.cap is not None})
    # Models are ranked at each cap, and as recorded only if some model has no cap to be ranked at.
    as_recorded = bool(set(log.models) - {arm.model for arm in arms if arm.cap})

    figures, duels, oracles, overlaps = [], [], [], []
    for done, cap in enumerate([*swept, None]):
        progress("Auditing each cap", done, len(swept) + 1)
        cells = {model: grid.cells(Arm(model, cap), keep=False) for model in log.models}
        figures.append(figures_at_cap(grid, sample, cap, cells))
        if cap is not None or as_recorded:
            duels.append(duels_at_cap(sample, cap, cells))
            oracles.append(oracle_at_cap(sample, cap, cells))
            overlaps.append(overlap_at_cap(grid.weight, cap, cells))
    recorded, everything = figures[-1], pd.concat(figures, ignore_index=True)
    own = pd.DataFrame([(arm.model, arm.cap) for arm in arms], columns=["model", "cap"])
    curves = everything.merge(own.dropna().astype({"cap": "Int64"}))

    progress("Reading the truncated replies", 0, 1)
    scores = loop_scores(log)
    graded = slice(None if log.labelled else 0)
    rivals = slice(None if log.labelled and len(log.models) > 1 else 0)
    contests = tested(pd.concat(duels, ignore_index=True)[rivals])
    leaders = find_leaders(everything, contests)
    patterns, non_monotone_overlap = find_patterns(grid, log.models[graded], min(swept, default=None))
    by_domain = recorded.dropna(subset="domain")[graded]
    composites, weight_shifts = composite_scores(by_domain, weightings)
    audit = Audit(
        questions=grid.questions(),
        labelled=log.labelled,
        score_name=log.score_name,
        unit=log.unit,
        notes=(*([BY_TASK] if log.unit == "task" else []), *estimated_note(log.table)),
        models=log.counts(),
        recorded=recorded,
        curves=with_savings(curves, recorded),
        leaders=leaders,
        reversals=find_reversals(contests, everything, leaders),
        patterns=patterns,
        non_monotone_overlap=non_monotone_overlap,
        complementarity=pd.concat(oracles, ignore_index=True)[rivals],
        overlap=pd.concat(overlaps, ignore_index=True)[rivals],
        ceilings=cap_verdicts(grid, scores),
        truncations=truncation_evidence(log),
        loops=count_loops(log, scores, known),
        composites=composites,
        weight_shifts=weight_shifts,
        domains=domain_spread(by_domain),
        prices=price_sources(known),
    )
    of_prices = *cap_notes(log, known), *price_warnings(known, log), *unpriced_warning(log.models, known)
    warnings = (warning for warning in ranked_warnings(audit, log) if warning not in audit.notes)
    return replace(audit, warnings=(*warnings, *of_prices))


def _weightings(log: Log, weights: Weighting | Sequence[Weighting] | None) -> dict[str, Mapping[str, float]]:
    """The user's weightings, made up to two with the log's own mix and an equal one."""
    given = [weights] if isinstance(weights, str | Path | Mapping) else list(weights or ())
    if given and not log.labelled:
        raise CapwiseError("--weights is for composite scores, and the log has no labels to score.")
    named: dict[str, Mapping[str, float]] = {
        f"weights {number}" if len(given) > 1 else "given weights": read_weights(spec, log.domains) or {}
        for number, spec in enumerate(given, 1)
    }
    mix = log.table[["question_id", "domain"]].drop_duplicates("question_id")["domain"]
    defaults = {
        "as logged": {str(domain): share for domain, share in mix.value_counts(normalize=True).items()},
        "equal weights": dict.fromkeys(log.domains, 1 / len(log.domains)),
    }
    return named | dict(list(defaults.items())[: max(2 - len(named), 0)])
