"""Commands: collect and grade."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from capwise.cli.options import AsJson, Logs, PricesFile

app = typer.Typer()

_ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="TOML", help="Models, their endpoints and settings.")
]
_BaseUrl = Annotated[
    str | None, typer.Option("--base-url", metavar="URL", help="One endpoint, in place of --config.")
]
_KeyVariable = Annotated[
    str | None,
    typer.Option("--api-key-env", metavar="NAME", help="The variable that holds the key for --base-url."),
]
_Graders = Annotated[
    list[str] | None,
    typer.Option(
        "--grader",
        metavar="[DOMAIN=]NAME",
        help="auto (the default), number, choice, exact, contains, math, json:FIELD, regex:PATTERN, judge, "
        "consensus (the models' weighted vote) or file.py:function. Repeat it for several domains.",
    ),
]
_JudgeModel = Annotated[
    str | None,
    typer.Option("--judge-model", metavar="NAME", help="The judge: a model of --config or at --base-url."),
]
_Concurrency = Annotated[
    int, typer.Option("--concurrency", metavar="N", min=1, max=1000, help="Calls in flight at once.")
]
_MaxSpend = Annotated[
    float | None,
    typer.Option("--max-spend", metavar="USD", help="Stop before this is passed, earlier runs included."),
]
_DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Make no call: count them, with their expected and highest cost.")
]


@app.command()
def collect(
    questions: Annotated[
        Path,
        typer.Argument(metavar="QUESTIONS", help="Questions, an outcome table, logged requests or traces."),
    ],
    caps: Annotated[
        str, typer.Option(metavar="N,N,...", help="Token caps. The largest is called, and the rest derived.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="PARQUET", help="The outcome table to write, or to add models to.")
    ] = None,
    config: _ConfigFile = None,
    base_url: _BaseUrl = None,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A model at --base-url, or one of --config. Repeat for several."),
    ] = None,
    api_key_env: _KeyVariable = None,
    grader: _Graders = None,
    judge_model: _JudgeModel = None,
    prices: PricesFile = None,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Ask a stable sample of N, in whole conversations.")
    ] = None,
    sweep: Annotated[bool, typer.Option("--sweep", help="Really call at every cap.")] = False,
    repeats: Annotated[
        int, typer.Option(min=1, metavar="N", help="Calls for each question, model and cap.")
    ] = 1,
    logprobs: Annotated[
        bool, typer.Option("--logprobs", help="Record each reply's mean log-probability, for checks to use.")
    ] = False,
    verify: Annotated[
        int, typer.Option(min=0, metavar="N", help="Check this many derived cells against real calls.")
    ] = 0,
    concurrency: _Concurrency = 4,
    max_spend: _MaxSpend = None,
    dry_run: _DryRun = False,
    batch: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write OpenAI Batch request files, and make no call.")
    ] = None,
    journal: Annotated[
        Path | None, typer.Option(metavar="JSONL", help="Where replies are saved. Default: beside --out.")
    ] = None,
    saved_only: Annotated[
        bool, typer.Option("--saved-only", help="Write the table from the journal, and make no call.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Ask models your questions, and write an outcome table.

    Every reply is saved as it arrives, so running the same command again goes on where it stopped.
    """
    from capwise.cli.output import emit
    from capwise.collect.batch import write_batch
    from capwise.collect.job import Job
    from capwise.collect.questions import read_questions
    from capwise.collect.run import Collection
    from capwise.core.errors import CapwiseError
    from capwise.endpoints.config import load_config
    from capwise.report.collection import render_batch, render_collected, render_dry_run

    try:
        cap_list = [int(cap) for cap in caps.split(",")]
    except ValueError as error:
        raise CapwiseError(f"--caps must be whole numbers such as 64,256, not {caps!r}.") from error
    if batch and (verify or max_spend is not None):
        raise CapwiseError("--batch makes no call, so it cannot go with --verify or --max-spend.")
    settings = load_config(config, base_url, model or (), api_key_env, judge_model)
    job = Job(read_questions(questions, sample), settings.models, cap_list, sweep, repeats, logprobs)
    if batch and not dry_run:
        emit(write_batch(job, batch), render_batch, as_json)
        return
    collection = Collection(job, settings, graders=grader or (), prices=prices, verify=verify)
    if dry_run:
        emit(collection.dry_run(out, journal), render_dry_run, as_json)
        return
    if out is None:
        raise CapwiseError("Give --out, the outcome table to write.")
    with _sigterm_as_ctrl_c(), _progress() as report:
        result = collection.run(
            out,
            journal_file=journal,
            concurrency=concurrency,
            max_spend_usd=max_spend,
            saved_only=saved_only,
            progress=report,
        )
    emit(result, render_collected, as_json)
    _exit(result.stop, result.reason)


@app.command()
def grade(
    logs: Logs,
    out: Annotated[Path | None, typer.Option(metavar="PARQUET", help="The graded table to write.")] = None,
    grader: _Graders = None,
    config: _ConfigFile = None,
    base_url: _BaseUrl = None,
    api_key_env: _KeyVariable = None,
    judge_model: _JudgeModel = None,
    prices: PricesFile = None,
    concurrency: _Concurrency = 4,
    max_spend: _MaxSpend = None,
    dry_run: _DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Grade a log's recorded replies. Only a judge makes calls."""
    from capwise.cli.output import emit
    from capwise.collect import regrade
    from capwise.core.errors import CapwiseError
    from capwise.endpoints.config import load_config
    from capwise.outcomes.read import read_log
    from capwise.report.collection import render_dry_run, render_graded

    given = config or base_url or judge_model
    settings = load_config(config, base_url, (), api_key_env, judge_model) if given else None
    if dry_run:
        planned = regrade.dry_run(read_log(logs, grade=False), out, grader or (), settings, prices)
        emit(planned, render_dry_run, as_json)
        return
    if out is None:
        raise CapwiseError("Give --out, the graded table to write.")
    with _sigterm_as_ctrl_c(), _progress() as report:
        result = regrade.regrade(
            read_log(logs, grade=False),
            out,
            grader or (),
            settings,
            inputs=logs,
            prices=prices,
            concurrency=concurrency,
            max_spend_usd=max_spend,
            progress=report,
        )
    emit(result, render_graded, as_json)
    _exit(result.stop, result.reason)


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """A step's text holds the spend, and so changes with every call. Off a terminal, show each tenth."""
    from capwise.cli.output import console, progress

    every_call = console(stderr=True).is_terminal
    with progress() as report:

        def throttled(step: str, done: int, total: int) -> None:
            if every_call or done * 10 // total != (done - 1) * 10 // total:
                report(step, done, total)

        yield throttled


def _exit(stop: str | None, reason: str | None) -> None:
    from capwise.cli.output import warn
    from capwise.core.errors import CapwiseError

    if stop == "error":
        raise CapwiseError(reason)
    if stop:
        warn([str(reason)])
        raise typer.Exit(130 if stop == "interrupted" else 1)
