"""Commands: demo, study, fit and evaluate."""

import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from capwise.cli import fitting, plan_flags
from capwise.cli.options import AsJson, Baseline, Logs, PricesFile, Seed, Volume, Weights, given, option

if TYPE_CHECKING:
    from capwise.pricing.prices import Prices

app = typer.Typer()

_StudyFolder = Annotated[Path, option("--out", "DIR", "Where the report, the policy and a models.toml go.")]


@app.command()
def demo(out: _StudyFolder = Path("out/demo"), as_json: AsJson = False) -> None:
    """Run a study on the bundled example. Needs no key or network."""
    from importlib.metadata import distribution

    from capwise.plans.compose import compose_plan
    from capwise.plans.spec import prepare

    example = Path(str(distribution("capwise").locate_file("capwise/example")))
    plan = compose_plan(["1.7b-terse@64", "1.7b-steps"], "python:recipes.py:check")
    with chdir(example):  # so that the report names the check without this machine's path
        prepare(plan.stages[0].check)
    caps = [16, 32, 64, 128]  # its replies are short
    _study([example / "outcomes.parquet"], example / "prices.csv", out, as_json, {"caps": caps, "plan": plan})


@app.command()
def study(
    context: typer.Context,
    logs: Logs,
    out: _StudyFolder,
    prices: PricesFile = None,
    config: fitting.Config = None,
    budget: fitting.Budget = None,
    max_drop: fitting.MaxDrop = None,
    max_domain_drop: fitting.MaxDomainDrop = None,
    confidence: fitting.Confidence = None,
    max_silent: fitting.MaxSilent = None,
    max_p95: fitting.MaxP95 = None,
    max_stages: fitting.MaxStages = None,
    checks: fitting.Checks = None,
    models: fitting.Models = None,
    caps: fitting.Caps = None,
    route_on: fitting.RouteOn = None,
    pin: fitting.Pins = None,
    method: fitting.MethodName = None,
    embeddings: fitting.Embeddings = None,
    weights: Weights = None,
    baseline: Baseline = None,
    stages: plan_flags.Stages = None,
    stage_checks: plan_flags.Checks = None,
    accept_last: plan_flags.AcceptLast = False,
    plan_file: plan_flags.File = None,
    volume: Volume = None,
    no_text: Annotated[
        bool, typer.Option("--no-text", help="Quote no request or reply, so that the report can be shared.")
    ] = False,
    seed: Seed = 0,
    scheduler: fitting.Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Say what to deploy and why: audit, fit, score and report.

    A plan of your own, given by --stage or --plan, is set beside the fitted policy.
    """
    written = stages, stage_checks, accept_last, plan_file
    own = given(volume=volume, text=not no_text, plan=plan_flags.plan_of(*written) if any(written) else None)
    priced = fitting.price_source(prices, config)
    options = fitting.with_earlier_pins(fitting.fit_options(context.params), out / "policy")
    _study(logs, priced, out, as_json, {**options, **own}, config)


@app.command()
def fit(
    context: typer.Context,
    logs: Logs,
    out: Annotated[Path, option("--out", "DIR", "The policy's folder.")],
    prices: PricesFile = None,
    config: fitting.Config = None,
    budget: fitting.Budget = None,
    max_drop: fitting.MaxDrop = None,
    max_domain_drop: fitting.MaxDomainDrop = None,
    confidence: fitting.Confidence = None,
    max_silent: fitting.MaxSilent = None,
    max_p95: fitting.MaxP95 = None,
    max_stages: fitting.MaxStages = None,
    checks: fitting.Checks = None,
    models: fitting.Models = None,
    caps: fitting.Caps = None,
    route_on: fitting.RouteOn = None,
    pin: fitting.Pins = None,
    method: fitting.MethodName = None,
    embeddings: fitting.Embeddings = None,
    weights: Weights = None,
    baseline: Baseline = None,
    seed: Seed = 0,
    scheduler: fitting.Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Fit a policy and save it, with its ladder of operating points and their forecasts."""
    from capwise.cli.output import emit, progress
    from capwise.policy.store import require_replaceable
    from capwise.report.fit import render_fit
    from capwise.study.fit import fit_and_report

    require_replaceable(out)
    options = fitting.with_earlier_pins(fitting.fit_options(context.params), out)
    with redirect_stdout(sys.stderr), progress() as report:  # a user's check may print
        result = fit_and_report(logs, fitting.price_source(prices, config), options, report)
    result.policy.save(out, drop_pins=True, inputs=logs)  # with_earlier_pins has kept those not named
    emit(result, lambda fitted: render_fit(fitted, out), as_json)


@app.command()
def evaluate(
    context: typer.Context,
    logs: Logs,
    prices: PricesFile = None,
    config: fitting.Config = None,
    split: Annotated[
        str | None, option("--split", "folds|domain", "Five folds (the default), or each domain held out.")
    ] = None,
    train: Annotated[list[str] | None, option("--train", "DOMAIN", "Learn on it; repeat for more.")] = None,
    test: Annotated[list[str] | None, option("--test", "DOMAIN", "Score on it; repeat for more.")] = None,
    seeds: Annotated[int | None, option("--seeds", "N", "Average over this many seeds. Default: 1.")] = None,
    budget: fitting.Budget = None,
    max_drop: fitting.MaxDrop = None,
    max_domain_drop: fitting.MaxDomainDrop = None,
    confidence: fitting.Confidence = None,
    max_silent: fitting.MaxSilent = None,
    max_p95: fitting.MaxP95 = None,
    max_stages: fitting.MaxStages = None,
    checks: fitting.Checks = None,
    models: fitting.Models = None,
    caps: fitting.Caps = None,
    route_on: fitting.RouteOn = None,
    pin: fitting.Pins = None,
    method: fitting.MethodName = None,
    embeddings: fitting.Embeddings = None,
    weights: Weights = None,
    baseline: Baseline = None,
    seed: Seed = 0,
    scheduler: fitting.Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Score routers and cascades against fixed arms and the oracle."""
    from capwise.cli.output import emit, progress
    from capwise.report.evaluation import render_evaluation
    from capwise.study.evaluate import evaluate as run

    options = {
        **fitting.fit_options(context.params),
        **given(split=split, train=train, test=test, seeds=seeds),
    }
    with redirect_stdout(sys.stderr), progress() as report:
        result = run(logs, fitting.price_source(prices, config), progress=report, **options)
    emit(result, render_evaluation, as_json)


def _study(
    logs: list[Path],
    prices: "Prices",
    out: Path,
    as_json: bool,
    options: dict[str, Any],
    config: Path | None = None,
) -> None:
    from capwise.cli.output import emit, progress
    from capwise.report.study import SHOWN_WARNINGS, Summary, require_writable, write_study
    from capwise.study.whole import run_study

    require_writable(out)
    with redirect_stdout(sys.stderr), progress() as report:
        result = run_study(logs, prices, progress=report, **options)
    # with_earlier_pins has kept each earlier pin that the user did not name.
    write_study(result, out, drop_pins=True, inputs=logs, config=config)
    emit(result, lambda done: Summary(done, out, config), as_json, max_warnings=SHOWN_WARNINGS)
