"""A deployment's economics in the terminal, from a replay or from the closed form."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType

from capwise.report.terminal import percent, points, table, text, usd

if TYPE_CHECKING:  # `route` uses the helpers here, and must not load pandas
    from capwise.study.economics import Economics
    from capwise.study.estimate import Estimate

_MAX_ROWS = 8
_SHORTEST_TIME_S = 1e-6


def per_thousand(cost_usd: float) -> str:
    return usd(1000 * cost_usd)


def seconds(time_s: float) -> str:
    if not math.isfinite(time_s):
        return "n/a"
    return f"{time_s * 1000:.3f} ms" if 0 < time_s < 0.01 else f"{time_s:,.2f} s"


def with_interval(values: Mapping[Any, Any], name: str, show: Callable[[float], str]) -> str:
    if not math.isfinite(values[name]):
        return "n/a"
    return f"{show(values[name])} ({show(values[f'{name}_low'])} to {show(values[f'{name}_high'])})"


def spaced(parts: Iterable[RenderableType]) -> RenderableType:
    return Group(*[piece for part in parts for piece in ("", part)][1:])


def render_economics(result: "Economics") -> RenderableType:
    values = vars(result)
    months = [
        (label, *(usd(values[name + end]) for end in ("", "_low", "_high")))
        for label, name in (
            ("Spend", "monthly_spend_usd"),
            (f"{result.baseline} alone", "baseline_monthly_spend_usd"),
            ("Saving", "monthly_saving_usd"),
        )
    ]
    rows = [(label, amount, f"{low} to {high}") for label, amount, low, high in months]
    parts = [table((f"At {result.assumptions.volume:,} {result.unit}s a month", "", "95% interval"), rows)]
    words = " ".join(sentences(result))
    return spaced([*parts, *([text(words)] if words else []), *_tables(result)])


def sentences(result: "Economics") -> list[str]:
    """Where the cascade breaks even, and what its checks cost."""
    return [*_break_even(vars(result), result.escalation_rate), *_check(result)]


def render_estimate(result: "Estimate") -> RenderableType:
    rows = [
        ("Accuracy", percent(result.accuracy), percent(result.baseline_accuracy)),
        ("Escalation rate", percent(result.escalation_rate), ""),
        ("Cost per 1,000", per_thousand(result.cost_usd), per_thousand(result.baseline_cost_usd)),
        ("Cost per success", usd(result.cost_per_success_usd), usd(result.baseline_cost_per_success_usd)),
        (
            f"{result.volume:,} requests a month",
            usd(result.monthly_spend_usd),
            usd(result.baseline_monthly_spend_usd),
        ),
    ]
    if math.isfinite(result.mean_latency_s):
        rows.append(("Mean latency", seconds(result.mean_latency_s), ""))
    change = (
        f"costs {percent(-result.saving)} more" if result.saving < 0 else f"saves {percent(result.saving)}"
    )
    if not math.isfinite(result.saving):
        change = "cannot beat a free model on cost"
    goal = f"To cost less and stay within {_points(result.max_drop)} of the second model"
    needed = (
        f"{goal}, the check must catch at least {percent(result.catch_rate_needed)} of wrong replies"
        if math.isfinite(result.catch_rate_needed)
        else f"{goal}, no catch rate is enough"
    )
    words = [*_break_even(vars(result), result.escalation_rate), f"{needed}; this one catches"]
    return spaced(
        [
            text(f"The cascade {change}; accuracy {points(result.accuracy_difference)} points.", "bold"),
            table(("Estimated", "Cascade", "Second model alone"), rows),
            text(f"{' '.join(words)} {percent(result.catch_rate)}."),
        ]
    )


def _break_even(values: Mapping[str, Any], escalation_rate: float) -> Iterator[str]:
    name = "break_even_escalation_rate"
    past = " past the second stage" if values.get("holds_first_reply") else ""
    if values[name] <= 0:
        yield "No escalation rate breaks even: what every request pays already matches the baseline."
    elif values[name] >= 1:
        yield f"It would be cheaper than the baseline even if every request escalated{past}."
    elif math.isfinite(values[name]):
        rate = with_interval(values, name, percent) if f"{name}_low" in values else percent(values[name])
        yield f"It breaks even if {rate} of requests escalate{past}; {percent(escalation_rate)} do."


def _check(result: "Economics") -> Iterator[str]:
    if not result.checks_per_question:
        return
    stated = result.assumptions
    yield f"Checks run {result.checks_per_question:.2f} times a request."
    if stated.check_cost_usd or stated.check_latency_s:
        yield (
            f"Every figure includes a stated {usd(stated.check_cost_usd)} and "
            f"{seconds(stated.check_latency_s)} for each ({usd(result.monthly_check_spend_usd)} a month)."
        )
    # A check that was answered for all replies at once gives no time for one.
    if result.measured_check_time_s >= _SHORTEST_TIME_S:
        yield f"One took {seconds(result.measured_check_time_s)} here."
    if result.break_even_check_cost_usd > 0:
        yield f"At {usd(result.break_even_check_cost_usd)} each they would use up the saving."


def _tables(result: "Economics") -> Iterator[RenderableType]:
    if len(prices := result.price_sensitivity):
        swing = (prices["saving_if_doubled"] - prices["saving_if_halved"]).abs().fillna(0)
        yield table(
            ("Saving if this price is", "Halved", "Doubled", "Break-even at"),
            [
                (
                    "check" if row["price"] == "check" else f"{row['model']} {row['price']}",
                    percent(row["saving_if_halved"]),
                    percent(row["saving_if_doubled"]),
                    f"{row['break_even_factor']:,.2f}x"
                    if math.isfinite(row["break_even_factor"])
                    else "never",
                )
                for row in prices.loc[swing.nlargest(_MAX_ROWS).index].to_dict("records")
            ],
        )
    if len(result.mix_sensitivity):
        mix = result.mix_sensitivity.pivot(index="domain", columns="change")
        order = mix["saving"]["alone"].sort_values().index
        yield table(
            ("Saving (points) if traffic in", "Halves", "Doubles", "Is all there is"),
            [
                (domain, *(_gain(mix.loc[domain], change) for change in ("halved", "doubled", "alone")))
                for domain in order[:_MAX_ROWS]
            ],
        )
        if len(order) > _MAX_ROWS:
            yield text(
                f"These are the {_MAX_ROWS} of {len(order)} domains that save least: see --json.", "dim"
            )
    if len(result.checker_needed):
        needed = result.checker_needed
        yield Group(
            text(
                "A checker not yet written pays if the cascade then costs less than the baseline and stays "
                f"within {_points(result.assumptions.max_drop)} of it:"
            ),
            table(
                (
                    "If it rejects of correct replies",
                    *(percent(rate, 0) for rate in needed["false_rejection_rate"]),
                ),
                [
                    ("it must catch of wrong ones", *(_or_never(rate) for rate in needed["catch_rate"])),
                    ("and then saves", *(_or_never(saving, "") for saving in needed["saving"])),
                ],
            ),
        )


def _gain(figures: Any, change: str) -> str:
    difference = figures["accuracy_difference", change]
    return percent(figures["saving", change]) + (
        f" ({points(difference)})" if math.isfinite(difference) else ""
    )


def _or_never(share: float, otherwise: str = "never") -> str:
    return percent(share, 0) if math.isfinite(share) else otherwise


def _points(max_drop: float) -> str:
    return f"{max_drop:g} point{'' if max_drop == 1 else 's'}"
