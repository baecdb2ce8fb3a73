"""Results show themselves with the terminal's words and the page's charts."""

import json
import re
from dataclasses import replace

import pytest
from plotly.io.json import to_json_plotly

from capwise import CapwiseError, Policy, compare, replay_policy
from capwise.report import notebook
from capwise.report.commands import Files
from capwise.report.page import render_page
from tests.tables import PRICES, planted


@pytest.fixture(scope="module")
def results(study, tmp_path_factory):
    study.policy.save(folder := tmp_path_factory.mktemp("saved") / "policy")
    return {
        "study": study,
        "audit": study.audit,
        "cascade": study.cascade,
        "evaluation": study.evaluation,
        "policy": Policy.load(folder),
        "comparison": compare(planted(60), "small", "large", prices=PRICES),
        "replay": replay_policy(study.policy, planted(60)),
    }


@pytest.mark.parametrize(
    "name", ["study", "audit", "cascade", "evaluation", "policy", "comparison", "replay"]
)
def test_a_result_fits_a_screen_and_draws(results, name):
    lines = notebook.as_text(results[name]).splitlines()
    assert 3 <= len(lines) <= 24
    assert max(map(len, lines)) <= 100
    assert lines[0].split()[0] in notebook.as_html(results[name])
    assert len(notebook.figure(results[name]).data[0].x)


@pytest.mark.parametrize(
    ("name", "chart"),
    [("study", "frontier"), ("audit", "cap-accuracy"), ("cascade", "cascade"), ("policy", "ladder")],
)
def test_the_figure_is_the_one_on_the_page(results, name, chart):
    found = re.search(
        f'id="chart-{chart}".*?json">(.*?)</script>', render_page(results["study"], Files()), re.DOTALL
    )
    drawn = [trace["y"] for trace in json.loads(found[1])["data"]]
    assert (
        json.loads(to_json_plotly([list(trace.y) for trace in notebook.figure(results[name]).data])) == drawn
    )


def test_a_logs_text_stays_text(study):
    shown = replace(study.audit, warnings=("<script>[bold]x",))._repr_html_()
    assert "&lt;script&gt;[bold]x" in shown


def test_a_policy_without_a_forecast_says_so(study):
    policy = Policy.fixed(study.cascade.plan, study.policy.prices)
    assert "small" in notebook.as_text(policy)
    with pytest.raises(CapwiseError, match="no forecast"):
        notebook.figure(policy)


@pytest.mark.parametrize(
    "name", ["study", "audit", "cascade", "evaluation", "policy", "comparison", "replay"]
)
def test_results_use_it(results, name):
    result = results[name]
    assert (repr(result), result._repr_html_()) == (notebook.as_text(result), notebook.as_html(result))
    assert result.plot().to_json() == notebook.figure(result).to_json()
