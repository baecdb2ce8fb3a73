"""A study's files, and its decision on one screen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table

from capwise.audit.findings import pooled
from capwise.core.errors import CapwiseError
from capwise.core.files import to_json, write_text
from capwise.core.wording import count
from capwise.plans.plan import Plan
from capwise.policy.store import require_replaceable
from capwise.replay.intervals import ratio
from capwise.report.commands import MODELS_FILE, Files, models_to_fill_in
from capwise.report.economics import per_thousand
from capwise.report.page import render_page
from capwise.report.recommendation import against_oracle, cascade_verdict, recommend
from capwise.report.terminal import percent, table, text, usd
from capwise.study.whole import Study

SHOWN_WARNINGS = 3
SCREEN_LINES = 24

_PAGE, _RESULTS, _POLICY = "report.html", "results.json", "policy"
_FEWEST_PLANS = 3


def require_writable(folder: Path) -> None:
    """Asked before the work, so that none is lost to a folder that cannot take it."""
    if folder.is_file():
        raise CapwiseError(f"{folder} is a file, and a study is a folder: choose another --out.")
    require_replaceable(folder / _POLICY)


def write_study(
    study: Study,
    folder: str | Path,
    *,
    drop_pins: bool = False,
    inputs: Sequence[Path] = (),
    config: str | Path | None = None,
) -> None:
    """Write report.html, results.json and policy/. Other files in the folder stay. See `Policy.save`.

    The page's commands name `config`. Without one they name the folder's models.toml, which is written for
    you to fill in, unless it exists. No file is more open than the log's, or than those in `inputs`.
    """
    folder = Path(folder)
    files = _files(folder, config, inputs)
    page, results = render_page(study, files), to_json(study)
    require_writable(folder)
    inputs = [*inputs, *(source.path for source in study.sources if source.path)]
    study.policy.save(files.policy, drop_pins=drop_pins, inputs=inputs)
    write_text(folder / _RESULTS, results + "\n", inputs=inputs)
    write_text(folder / _PAGE, page, inputs=inputs)
    if config is None and not files.config.exists():
        write_text(files.config, models_to_fill_in(study.policy), inputs=inputs)


def _files(folder: Path, config: str | Path | None, logs: Sequence[Path] = ()) -> Files:
    return Files(folder / _POLICY, Path(config or folder / MODELS_FILE), [Path(log) for log in logs])


@dataclass(frozen=True)
class Summary:
    """Printed by rich. The plans get the lines that the rest leaves of a screen."""

    study: Study
    folder: Path | None = None  # where it was written, if it was
    config: Path | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        study, advice = self.study, recommend(self.study)
        decision = Group(
            text(advice.headline, "bold"),
            text(f"{advice.saving} {advice.quality}"),
            *([text(f"Risk: {advice.risk}", "yellow")] if advice.risk else []),
            text(advice.running),
        )
        rest = Group(
            _figures(study),
            *([text(cascade_verdict(study.cascade))] if study.cascade else []),
            text(against_oracle(study)),
            text(" ".join(study.notes), "dim"),
            *self._next_steps(),
        )
        room = SCREEN_LINES - len(console.render_lines(Group(decision, rest), options))
        yield Group(decision, _plans(advice.plans, max(room, _FEWEST_PLANS)), rest)

    def _next_steps(self) -> Iterator[RenderableType]:
        if self.folder is None:
            return
        files, hidden = _files(self.folder, self.config), len(self.study.warnings) - SHOWN_WARNINGS
        more = f", with {count(hidden, 'more warning')}" if hidden > 0 else ""
        yield text(f"Report: {self.folder / _PAGE}{more}")
        yield text("Next:" if self.config else f"Next, give your endpoints in {files.config}, and run:")
        # One unbroken line can be pasted, however narrow the terminal.
        yield Segments([Segment(f"  {text(files.serve(self.study.policy))}\n", Style(bold=True))])


def _plans(plans: Sequence[tuple[Plan, float]], most: int) -> RenderableType:
    """By the models that they ask. Their checks are on the page."""
    shares = Counter[str]()
    for plan, share in plans:
        shares.update({" > ".join(map(str, plan.arms)): share})
    rows = [row for row in shares.most_common() if row[1]]
    if len(rows) > most:
        others = rows[most - 1 :]
        rows[most - 1 :] = [(f"{len(others)} more: see the report", sum(share for _, share in others))]
    listed = Table.grid("", "", padding=(0, 2, 0, 0))
    listed.columns[1].overflow = "fold"
    for arms, share in rows:
        listed.add_row(f"{share:5.0%}", text(arms))
    return listed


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
