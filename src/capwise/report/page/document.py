"""Fill the templates, and inline all that the page needs."""

import base64
import hashlib
import math
from importlib import resources

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from capwise.audit.findings import pooled
from capwise.core.wording import count
from capwise.predict.learned import Learned
from capwise.report import audit, economics, terminal
from capwise.report.cascade import counted
from capwise.report.commands import Files
from capwise.report.page import caps, domains, frontier, predictions
from capwise.report.page.chart import rows
from capwise.report.page.ladder import ladder_chart
from capwise.report.page.sensitivity import Sensitivity
from capwise.report.page.what_if import what_if
from capwise.report.recommendation import against_oracle, cascade_verdict, condition, gaps, recommend
from capwise.study.whole import Study

_PACKAGE = "capwise.report.page"


def render_page(study: Study, files: Files) -> str:
    """Write the result as UTF-8. `files` are those that the page's commands name."""
    own = (resources.files(_PACKAGE) / "templates" / name for name in ("charts.js", "what-if.js"))
    scripts = [get_plotlyjs(), *(script.read_text("utf-8") for script in own)]
    colours, score = caps.model_colours(study.audit, study.policy.models), study.fit.score_name.capitalize()
    own_economics = study.cascade.economics if study.cascade else None
    return (
        _environment()
        .get_template("page.html")
        .render(
            study=study,
            fit=study.fit,
            score=score,
            files=files,
            sample=counted(study.fit.held_out, study.fit.unit),
            advice=recommend(study),
            learned=any(
                isinstance(stage.check, Learned) for plan in study.policy.plans for stage in plan.stages
            ),
            what_if=what_if(study, files),
            ladder=ladder_chart(study.policy),
            against_oracle=against_oracle(study),
            gaps=[row for row in rows(gaps(study).reset_index()) if row["policy"] in frontier.ROUTING],
            frontier=frontier.frontier_chart(study.evaluation, study.fit),
            cascade_chart=study.cascade and frontier.cascade_chart(study.cascade),
            method_names=frontier.NAMES,
            colours=colours,
            cap_charts=caps.cap_charts(study.audit, colours),
            kinds=caps.kinds_chart(study.audit),
            by_domain=domains.domain_table(study),
            transfer=domains.transfer_chart(study),
            policy_sensitivity=Sensitivity.of(study.economics, "policy"),
            cascade_sensitivity=own_economics and Sensitivity.of(own_economics, "cascade"),
            calibration=predictions.calibration_chart(study.evaluation),
            importance=predictions.importance_charts(study.evaluation),
            scripts=scripts,
            content_policy=_content_policy(scripts),
        )
    )


def _content_policy(scripts: list[str]) -> str:
    """No network, and no script but these. Plotly styles its elements inline, and draws heatmaps as data."""
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests)
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )


def _environment() -> Environment:
    environment = Environment(loader=PackageLoader(_PACKAGE), autoescape=True, undefined=StrictUndefined)
    environment.policies |= {"json.dumps_function": to_json_plotly, "json.dumps_kwargs": {}}
    filters = (
        *(terminal.percent, terminal.points, terminal.usd, economics.per_thousand, economics.seconds),
        *(audit.number, audit.cap_name, audit.p_value, audit.by_accuracy),
        *(audit.truncation_lines, audit.pattern_line, pooled, rows, condition, terminal.dollars),
        *(cascade_verdict, economics.sentences),
    )
    environment.filters |= {function.__name__: function for function in filters} | {"counted": count}
    environment.tests["known"] = _known
    return environment


def _known(value: float | str | None) -> bool:
    return not pd.isna(value) and value not in (math.inf, -math.inf)
