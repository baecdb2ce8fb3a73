"""What the page needs to answer "what if" by itself: the options, and each model's own figures."""

from capwise.audit.findings import pooled
from capwise.core.arm import Arm
from capwise.core.files import plain
from capwise.policy.objective import in_points
from capwise.report.commands import Files
from capwise.report.economics import with_interval
from capwise.report.fit import bound_in_words, calls_in_words
from capwise.report.page.chart import Json, rows
from capwise.report.terminal import percent, points
from capwise.study.fit import Fit
from capwise.study.whole import Study


def what_if(study: Study, files: Files) -> Json:
    """Its options are the points that a command holds: the policy's own, and those of `--max-drop`."""
    fit, standing, models = study.fit, study.fit.standing, list(study.policy.prices)
    options = [row for row in rows(fit.ladder) if row["chosen"]]
    options += [row for row in rows(fit.limits) if not row["chosen"]]
    options.sort(key=lambda row: -row["cost_usd"])
    others = pooled(study.evaluation.arms).groupby("model").tail(1).sort_values("accuracy", ascending=False)
    baseline = {
        "arm": standing.baseline,
        "model": Arm.parse(standing.baseline, models).model,
        "accuracy": standing.baseline_accuracy,
        "cost_usd": standing.baseline_cost_usd,
    }
    data: Json = plain(
        {
            "unit": fit.unit,
            "points": [_point(row, fit, files) for row in options],
            "baselines": [baseline, *rows(others.loc[others["arm"] != standing.baseline, list(baseline)])],
            "models": list(dict.fromkeys([*models, baseline["model"]])),
        }
    )
    return data


def _point(row: Json, fit: Fit, files: Files) -> Json:
    """Figures that nothing on the page can change come as text, spelled as everywhere else."""
    limit = fit.objective.max_drop_points if row["chosen"] else row["max_drop_points"]
    if limit is None:
        name = f"Spend at most ${fit.objective.budget_usd_per_1000:g} per 1,000"
    else:
        name = f"Lose at most {in_points(limit)}" if limit >= 0 else f"Gain at least {in_points(-limit)}"
    return {
        **{name: row[name] for name in ("chosen", "cost_usd", "accuracy", "model_cost_usd")},
        "name": name + (" (as fitted)" if row["chosen"] else ""),
        "saving": with_interval(row, "saving", percent),
        "difference": with_interval(row, "accuracy_difference", points),
        "bound": bound_in_words(row["drop_bound"], fit.objective.confidence),
        "calls": " ".join(calls_in_words(row["calls_per_request"], row["buffered_share"], fit.unit)),
        "plans": [f"{plan['share']:.0%}: {plan['description']}" for plan in row["plans"]],
        "command": files.serve(fit.policy, None if row["chosen"] else limit),
    }
