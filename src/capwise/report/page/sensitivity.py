"""What would change the saving: a price, the mix of domains, or a checker."""

from dataclasses import dataclass

import pandas as pd

from capwise.report.page.chart import BLUE, Chart, hover, label, titled
from capwise.report.terminal import percent, points
from capwise.study.economics import Economics


@dataclass(frozen=True)
class Sensitivity:
    prices: pd.DataFrame
    mix: pd.DataFrame
    checker: Chart | None

    @classmethod
    def of(cls, economics: Economics, name: str) -> "Sensitivity":
        return cls(_price_swings(economics), _mix_swings(economics), _checker_chart(economics, name))


def _price_swings(economics: Economics) -> pd.DataFrame:
    """The prices that move the saving most come first."""
    prices = economics.price_sensitivity
    if prices.empty:
        return prices
    swing = (prices["saving_if_doubled"] - prices["saving_if_halved"]).abs()
    return prices.loc[swing.sort_values(ascending=False, kind="stable").index]


def _mix_swings(economics: Economics) -> pd.DataFrame:
    """A row a domain, with columns such as `saving_halved`. Those that save least come first."""
    if economics.mix_sensitivity.empty:
        return economics.mix_sensitivity
    mix = economics.mix_sensitivity.pivot(index="domain", columns="change")
    mix.columns = pd.Index(["_".join(column) for column in mix.columns])
    return mix.sort_values("saving_alone", kind="stable").reset_index()


def _checker_chart(economics: Economics, name: str) -> Chart | None:
    if economics.checker_sweep.empty:
        return None
    sweep = [
        same.to_dict("records") for _, same in economics.checker_sweep.groupby("false_rejection_rate")
    ]  # [false-rejection rates][catch rates]
    trace = {
        "type": "heatmap",
        "x": [label(percent(cell["catch_rate"], 0)) for cell in sweep[0]],
        "y": [label(percent(row[0]["false_rejection_rate"], 0)) for row in sweep],
        "z": [[int(cell["pays"]) for cell in row] for row in sweep],
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, "#eceff2"], [1, BLUE]],
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
        "text": [[f"{100 * cell['saving']:.0f}" if cell["pays"] else "" for cell in row] for row in sweep],
        "texttemplate": "%{text}",
        "textfont": {"size": 11, "color": "white"},
        "hoverinfo": "text",
        "hovertext": [
            [
                hover(
                    "Pays" if cell["pays"] else "Does not pay",
                    f"Saving {percent(cell['saving'])}",
                    f"{points(cell['accuracy_difference'])} points",
                    f"Escalation rate {percent(cell['escalation_rate'])}",
                )
                for cell in row
            ]
            for row in sweep
        ],
    }
    axis = {"type": "category", "showgrid": False}
    layout = {
        "xaxis": titled("Wrong replies that it catches", **axis),
        "yaxis": titled("Correct replies that it rejects", **axis),
    }
    return Chart(f"{name}-checker", "Saving, in percent, where the checker pays", [trace], layout, 290)
