"""Commands: cascade and estimate."""

from pathlib import Path
from typing import Annotated, Any

import typer

from capwise.cli import fitting, plan_flags
from capwise.cli.options import (
    AsJson,
    Baseline,
    Logs,
    PricesFile,
    Seed,
    Trace,
    Volume,
    Weights,
    given,
    option,
    share_option,
)

app = typer.Typer()


_CHECK_COST = option("--check-cost", "USD", "What checking one reply costs.")
_CHECK_LATENCY = option("--check-latency", "SECONDS", "How long checking one reply takes.")
_MAX_DROP = option("--max-drop", "POINTS", "Accuracy that may be given up for a checker to pay. Default: 1.")


@app.command()
def cascade(
    logs: Logs,
    stages: plan_flags.Stages = None,
    checks: plan_flags.Checks = None,
    accept_last: plan_flags.AcceptLast = False,
    plan_file: plan_flags.File = None,
    out: Annotated[
        Path | None, option("--out", "POLICY", "Save the plan in this folder, as a policy with its forecast.")
    ] = None,
    pin: fitting.Pins = None,
    config: fitting.Config = None,
    prices: PricesFile = None,
    weights: Weights = None,
    baseline: Baseline = None,
    with_economics: Annotated[
        bool,
        typer.Option(
            "--economics",
            help="Add monthly spend, break-even, sensitivity and how good a checker must be. "
            "The next four flags imply it.",
        ),
    ] = False,
    volume: Volume = None,
    check_cost: Annotated[float | None, _CHECK_COST] = None,
    check_latency: Annotated[float | None, _CHECK_LATENCY] = None,
    max_drop: Annotated[float | None, _MAX_DROP] = None,
    trace: Trace = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Replay a cascade on a log: escalations, accuracy and cost."""
    import sys
    from contextlib import redirect_stdout

    from capwise.cli.output import emit, refuse_overwriting
    from capwise.policy.store import NO_PINS, require_replaceable
    from capwise.readers.csv_output import write_csv
    from capwise.report.cascade import render_cascade
    from capwise.study.cascade import cascade as run
    from capwise.study.economics import Assumptions

    refuse_overwriting("--trace", trace, *logs, prices, plan_file, config)
    if out:
        require_replaceable(out)
    plan, priced = (
        plan_flags.plan_of(stages, checks, accept_last, plan_file),
        fitting.price_source(prices, config),
    )
    stated: dict[str, Any] = given(
        volume=volume, check_cost_usd=check_cost, check_latency_s=check_latency, max_drop=max_drop
    )
    assumptions = Assumptions(**stated) if stated or with_economics else None
    with redirect_stdout(sys.stderr):  # a user's check may print
        result = run(
            logs,
            plan,
            priced,
            weights=weights,
            baseline=baseline,
            assumptions=assumptions,
            pin=pin,
            seed=seed,
        )
    if out:
        result.policy.save(out, drop_pins=NO_PINS in (pin or ()), inputs=logs)
    if trace:
        write_csv(trace, result.trace, inputs=logs)
    emit(result, lambda replayed: render_cascade(replayed, out), as_json)


@app.command()
def estimate(
    first_cost: Annotated[float, option("--first-cost", "USD", "The first model's mean cost a request.")],
    second_cost: Annotated[float, option("--second-cost", "USD", "The second model's.")],
    first_accuracy: Annotated[float, share_option("--first-accuracy", "The first model's: 0.8 or 80%.")],
    second_accuracy: Annotated[float, share_option("--second-accuracy", "The second model's.")],
    catch_rate: Annotated[
        float | None, share_option("--catch-rate", "Share of wrong replies that the check rejects.")
    ] = None,
    escalation_rate: Annotated[
        float | None, share_option("--escalation-rate", "Instead of --catch-rate: share that go on.")
    ] = None,
    false_rejection_rate: Annotated[
        float | None, share_option("--false-rejection-rate", "Share of correct replies that it rejects.")
    ] = None,
    truncation_rate: Annotated[
        float | None, share_option("--truncation-rate", "Share of the first model's replies that are cut.")
    ] = None,
    escalated_accuracy: Annotated[
        float | None, share_option("--escalated-accuracy", "The second model's, on escalated requests.")
    ] = None,
    escalated_cost: Annotated[
        float | None, option("--escalated-cost", "USD", "The second model's, on escalated requests.")
    ] = None,
    first_latency: Annotated[float | None, option("--first-latency", "SECONDS", "Its mean latency.")] = None,
    second_latency: Annotated[
        float | None, option("--second-latency", "SECONDS", "Its mean latency.")
    ] = None,
    volume: Volume = None,
    check_cost: Annotated[float | None, _CHECK_COST] = None,
    check_latency: Annotated[float | None, _CHECK_LATENCY] = None,
    max_drop: Annotated[float | None, _MAX_DROP] = None,
    as_json: AsJson = False,
) -> None:
    """Estimate a two-stage cascade from a few numbers, with no log."""
    from capwise.cli.output import emit
    from capwise.report.economics import render_estimate
    from capwise.study.estimate import estimate as run

    numbers = given(
        first_cost_usd=first_cost,
        second_cost_usd=second_cost,
        first_accuracy=first_accuracy,
        second_accuracy=second_accuracy,
        catch_rate=catch_rate,
        escalation_rate=escalation_rate,
        false_rejection_rate=false_rejection_rate,
        truncation_rate=truncation_rate,
        escalated_accuracy=escalated_accuracy,
        escalated_cost_usd=escalated_cost,
        first_latency_s=first_latency,
        second_latency_s=second_latency,
        volume=volume,
        check_cost_usd=check_cost,
        check_latency_s=check_latency,
        max_drop=max_drop,
    )
    emit(run(**numbers), render_estimate, as_json)
