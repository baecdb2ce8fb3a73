"""A study's three outputs, and its decision on one screen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console, ConsoleOptions, Group, RenderableType

from capwise.audit.findings import pooled
from capwise.core.errors import CapwiseError
from capwise.core.files import to_json, write_text
from capwise.core.wording import count
from capwise.plans.check import Finished
from capwise.plans.plan import Plan
from capwise.policy.store import require_replaceable
from capwise.replay.intervals import ratio
from capwise.report.economics import per_thousand
from capwise.report.page import render_page
from capwise.report.recommendation import against_oracle, condition, recommend
from capwise.report.terminal import percent, table, text, usd
from capwise.study.whole import Study

SHOWN_WARNINGS = 3
SCREEN_LINES = 24

_PAGE, _RESULTS, _POLICY = "report.html", "results.json", "policy"


def require_writable(folder: Path) -> None:
    """Asked before the work, so that none is lost to a folder that cannot take it."""
    if folder.is_file():
        raise CapwiseError(f"{folder} is a file, and a study is a folder: choose another --out.")
    require_replaceable(folder / _POLICY)


def write_study(
    study: Study, folder: str | Path, *, drop_pins: bool = False, inputs: Sequence[Path] = ()
) -> None:
    """Write report.html, results.json and policy/. Other files in the folder stay. See `Policy.save`."""
    folder = Path(folder)
    page, results = render_page(study, folder / _POLICY), to_json(study)
    require_writable(folder)
    study.policy.save(folder / _POLICY, drop_pins=drop_pins, inputs=inputs)
    write_text(folder / _RESULTS, results + "\n", inputs=inputs)
    write_text(folder / _PAGE, page, inputs=inputs)


@dataclass(frozen=True)
class Summary:
    """Printed by rich. The plans get the lines that the rest leaves of a screen."""

    study: Study
    folder: Path | None = None  # where it was written, if it was

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        study, advice = self.study, recommend(self.study, (self.folder or Path()) / _POLICY)
        hidden = len(study.warnings) - SHOWN_WARNINGS
        more = f", with {count(hidden, 'more warning')}" if hidden > 0 else ""
        headline = text(advice.headline, "bold")
        rest = Group(
            text(advice.saving),
            text(advice.quality),
            text(f"Largest risk: {advice.risk}", "yellow"),
            _figures(study),
            *([text(f"Your cascade: {_stages(study.cascade.plan)}.")] if study.cascade else []),
            text(against_oracle(study)),
            text(" ".join(study.notes), "dim"),
            *(
                [text(f"Report: {self.folder / _PAGE}{more}"), text(f"Next: {advice.command}", "bold")]
                if self.folder
                else []
            ),
        )
        room = max(SCREEN_LINES - len(console.render_lines(Group(headline, rest), options)), 1)
        lines = [f"{share:4.0%}  {_in_short(plan)}" for plan, share in advice.plans]
        if len(lines) > room:
            others = advice.plans[room - 1 :]
            lines[room - 1 :] = [
                f"{sum(share for _, share in others):4.0%}  {len(others)} plans: see the report"
            ]
        yield headline
        for line in map(text, lines):
            if len(advice.plans) > 1 or len(line) > 0.8 * room * options.max_width:
                line.truncate(options.max_width, overflow="ellipsis")
            yield line
        yield rest


def _stages(plan: Plan) -> str:
    checks = dict.fromkeys(condition(one.check) for one in plan.stages if not isinstance(one.check, Finished))
    if len(checks) != 1:
        return _in_short(plan)
    return f"{' > '.join(map(str, plan.arms))}, if {next(iter(checks))}"


def _in_short(plan: Plan) -> str:
    if plan.holds_first_reply or len(plan.stages) == 1:
        return str(plan)
    *early, last = plan.stages
    tried = (f"{one.arm} if {condition(one.check)}" for one in early)
    end = str(last.arm) + ("" if isinstance(last.check, Finished) else f" if {condition(last.check)}")
    return ", else ".join([*tried, end])


def _figures(study: Study) -> RenderableType:
    fit, standing = study.fit, study.fit.standing
    oracle = pooled(study.evaluation.baselines).set_index("baseline").loc["oracle"]

    def single(name: str, accuracy: Any, cost_usd: Any) -> tuple[str, ...]:
        return name, percent(accuracy), per_thousand(cost_usd), usd(float(ratio(cost_usd, accuracy))), "", ""

    replayed = [("This policy", fit.held_out), ("Your cascade", study.cascade)]
    rows: list[tuple[str, ...]] = [
        (
            *(name, percent(one.accuracy), per_thousand(one.cost_usd), usd(one.cost_per_success_usd)),
            *(percent(one.escalation_rate), percent(one.silent_failure_rate)),
        )
        for name, one in replayed
        if one
    ]
    rows.append(single("Baseline", standing.baseline_accuracy, standing.baseline_cost_usd))
    rows.append(single("Oracle", oracle["accuracy"], oracle["cost_usd"]))
    headers = "", fit.score_name.capitalize(), "Per 1,000", "Per success", "Escalated", "Silent failures"
    return table(headers, rows)
