"""What the page needs to answer "what if" by itself: the operating points, and each model's own figures."""

from pathlib import Path

from capwise.audit.findings import pooled
from capwise.core.arm import Arm
from capwise.core.files import plain
from capwise.core.wording import rounded_up
from capwise.report.economics import per_thousand, with_interval
from capwise.report.page.chart import Json, rows
from capwise.report.recommendation import serve_command
from capwise.report.terminal import percent, points
from capwise.study.whole import Study


def what_if(study: Study, policy: Path) -> Json:
    fit, standing, command = study.fit, study.fit.standing, serve_command(study, policy)
    models = list(study.policy.prices)
    others = pooled(study.evaluation.arms).groupby("model").tail(1).sort_values("accuracy", ascending=False)
    baseline = {
        "arm": standing.baseline,
        "model": Arm.parse(standing.baseline, models).model,
        "accuracy": standing.baseline_accuracy,
        "cost_usd": standing.baseline_cost_usd,
    }
    data: Json = plain(
        {
            "points": [_point(row, command) for row in rows(fit.ladder)],
            "baselines": [baseline, *rows(others.loc[others["arm"] != standing.baseline, list(baseline)])],
            "models": list(dict.fromkeys([*models, baseline["model"]])),
        }
    )
    return data


def _point(row: Json, command: str) -> Json:
    """Figures that nothing on the page can change come as text, spelled as everywhere else."""
    budget = rounded_up(row["budget_usd_per_1000"], 4)
    return {
        **{name: row[name] for name in ("chosen", "cost_usd", "accuracy", "model_cost_usd")},
        "name": f"{per_thousand(row['cost_usd'])} per 1,000, {percent(row['accuracy'])}",
        "saving": with_interval(row, "saving", percent),
        "difference": with_interval(row, "accuracy_difference", points),
        "escalated": percent(row["escalation_rate"]),
        "plans": [f"{plan['share']:.0%}: {plan['description']}" for plan in row["plans"]],
        "command": command if row["chosen"] else f"{command} --budget {budget}",
    }
