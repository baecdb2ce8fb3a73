"""From a log and the user's options to what the folds learn from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

import numpy as np
import pandas as pd

from capwise.core.arm import Arm
from capwise.core.errors import CapwiseError
from capwise.core.wording import count, some
from capwise.outcomes.caps import cap_notes
from capwise.outcomes.grid import Grid
from capwise.outcomes.log import Log
from capwise.outcomes.read import LogSource, read_log
from capwise.outcomes.weights import read_weights
from capwise.plans.check import Check
from capwise.policy.limits import parse_pins
from capwise.policy.objective import Objective
from capwise.predict.features import metadata_key
from capwise.predict.layout import MAX_STAGES
from capwise.pricing.prices import Prices, find_prices, price_warnings
from capwise.study.cascade import arm_in
from capwise.train.candidates import Family
from capwise.train.examples import Examples
from capwise.train.limits import LimitedGrid
from capwise.train.methods import Method, Named, embedded, read_methods
from capwise.train.overlap import missing_warnings
from capwise.train.parallel import Progress
from capwise.train.verdicts import Replies

MIN_QUESTIONS = 20
MAX_QUESTIONS = 30_000  # past this, a sample: intervals are already under half a point
FEW_QUESTIONS = 200
_LEAST_ANSWERED = 30  # questions: on fewer, a weak model is too often right every time


class Options(TypedDict, total=False):
    """The keyword arguments of `fit`, `evaluate` and `run_study`. Each is a flag of the same name."""

    budget: float | None  # dollars per 1,000 requests
    max_drop: float | None  # points; 1 if no budget is given
    max_domain_drop: float | None  # points, in each domain of the log
    confidence: float | None
    max_silent: float | None
    max_p95: float | None  # seconds
    max_stages: int
    checks: Sequence[str | Check] | None  # default: finished, agrees and learned
    models: Sequence[str] | None
    caps: Sequence[int] | None
    route_on: Sequence[str] | None  # metadata keys, or columns of the log
    pin: Sequence[str] | None  # each as KEY=VALUE:MODEL,...
    method: Named | Sequence[Named]  # a name or a scikit-learn estimator; for `evaluate`, also several
    embeddings: str | Path | None  # a name on the Hugging Face hub, or a folder
    weights: str | Mapping[str, float] | None
    baseline: str | None
    seed: int
    scheduler: str | None


@dataclass(frozen=True)
class Job:
    replies: Replies
    objective: Objective
    method: Method
    max_stages: int
    baseline: Arm
    seed: int
    data_digest: str
    notes: tuple[str, ...]  # how the figures were made
    warnings: tuple[str, ...]

    @property
    def examples(self) -> Examples:
        return self.replies.examples

    @property
    def grid(self) -> Grid:
        return self.replies.examples.grid

    @property
    def families(self) -> list[Family]:
        if self.max_stages == 1 and not self.replies.evidence:
            return [Family.FIXED_ARM, Family.ROUTER]
        return [family for family in Family if self.replies.evidence or family is not Family.LEARNED_CASCADE]


def prepare_job(source: Log | LogSource, prices: Prices, options: Options, progress: Progress) -> Job:
    if len(read_methods(options.get("method"), options.get("embeddings"))) > 1:
        raise CapwiseError("A policy has one --method: `capwise evaluate` sets several side by side.")
    return prepare_jobs(source, prices, options, progress)[0]


def prepare_jobs(source: Log | LogSource, prices: Prices, options: Options, progress: Progress) -> list[Job]:
    """One for each method, on the same trials."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    objective = Objective(
        options.get("budget"),
        options.get("max_drop"),
        options.get("confidence"),
        options.get("max_silent"),
        options.get("max_p95"),
        options.get("max_domain_drop"),
    )
    methods = read_methods(options.get("method"), options.get("embeddings"))
    max_stages, seed = options.get("max_stages", MAX_STAGES), options.get("seed", 0)
    if not 1 <= max_stages <= MAX_STAGES:
        raise CapwiseError(f"--max-stages is from 1 to {MAX_STAGES}, not {max_stages}.")
    progress("Reading the log", 0, 1)
    whole = source if isinstance(source, Log) else read_log(source)
    whole.require_labels()
    log = _sample(whole, seed)
    models = sorted(set(options.get("models") or log.models))
    for model in models:
        log.require_model(model)
    baseline = arm_in(log, named) if (named := options.get("baseline")) else None
    priced = find_prices(dict.fromkeys([*models, *([baseline.model] if baseline else [])]), prices, log)
    everything = Grid(log, priced, read_weights(options.get("weights"), whole.domains))
    offered = everything.arms(models, options.get("caps"))
    beside = [baseline] if baseline and baseline.model not in models else []
    pins = parse_pins(options.get("pin"), models)
    limited = LimitedGrid(
        everything, [*offered, *beside], pins, _route_on(options.get("route_on"), everything)
    )
    grid, arms, warnings = _usable(limited, offered, baseline)
    warnings += price_warnings(priced, log)
    examples = Examples(grid, arms)
    grid = examples.grid
    warnings += missing_warnings(examples, cascades=max_stages > 1)
    if objective.max_p95_latency_s is not None and np.isnan(grid.stack(arms, "latency_s")).all(axis=0).any():
        raise CapwiseError("--max-p95 needs a latency_s column that covers every model.")

    checked = max_stages > 1 or objective.max_silent_failure_rate is not None
    checked &= not all(method.name == "paper" for method in methods)
    unchecked = Replies(examples, (), learned=False)
    replies = Replies.of(examples, options.get("checks")) if checked else unchecked
    warnings += replies.warnings
    if options.get("checks") and not checked:
        warnings.append("--checks has no effect on a policy of one stage.")
    if any(method.embedder for method in methods):
        progress("Embedding the questions", 0, 1)
    baseline = baseline or arms[examples.best()]
    notes = (*_notes(grid, arms, whole is not log), *grid.notes())
    jobs = [
        Job(replies, objective, method, max_stages, baseline, seed, whole.digest, notes, tuple(warnings))
        for method in embedded(methods, examples)
    ]
    # The paper's recipe is a plain router.
    return [
        replace(job, replies=unchecked, max_stages=1) if job.method.name == "paper" else job for job in jobs
    ]


def _sample(log: Log, seed: int) -> Log:
    texts = log.table["question"].cat
    if len(texts.categories) <= MAX_QUESTIONS:
        return log
    rank = pd.util.hash_array(texts.categories.to_numpy(object), hash_key=f"{seed:016}"[-16:])
    return log.take((rank <= np.sort(rank)[MAX_QUESTIONS - 1])[texts.codes])


def _route_on(given: Sequence[str] | None, grid: Grid) -> list[str]:
    names = [given] if isinstance(given, str) else given or ()
    keys = list(dict.fromkeys(metadata_key(key) for name in names for key in name.split(",")))
    found = {key for request in (grid.requests(route_on=keys) if keys else ()) for key in request.metadata}
    if absent := [key for key in keys if key not in found]:
        raise CapwiseError(
            f"--route-on {absent[0]}: the log has no such column, and no request has it in its metadata."
        )
    return keys


def _usable(
    grid: LimitedGrid, offered: list[Arm], baseline: Arm | None
) -> tuple[LimitedGrid, list[Arm], list[str]]:
    """The arms with enough outcomes to learn from, on the questions that have an outcome of any of them."""
    warnings, models = list(grid.warnings), list(dict.fromkeys(arm.model for arm in offered))
    own = {arm: grid.cells(arm, keep=False).present & ~grid.barred(arm.model) for arm in offered}
    answered = {arm: len(np.unique(grid.group[trials])) for arm, trials in own.items()}
    if (most := max(answered.values())) < MIN_QUESTIONS:
        raise grid.log.lacking(
            f"Fitting needs {MIN_QUESTIONS} different questions that a model has answered, and the log has "
            f"{most}: collect more."
        )
    least = min(_LEAST_ANSWERED, math.ceil(most / 2))
    arms = [arm for arm in offered if answered[arm] >= least]
    if sparse := [model for model in models if all(arm.model != model for arm in arms)]:
        warnings.append(f"Left out, for having outcomes on under {least} questions: {some(sparse)}.")
    kept = np.logical_or.reduce([own[arm] for arm in arms])
    if lost := grid.questions(grid.servable) - grid.questions(kept):
        warnings.append(f"Left out: {count(lost, 'question')} with no outcome of any model.")
    grid = grid.filled(arms).take(kept)
    if baseline and grid.questions(grid.cells(baseline).present) < least:
        raise CapwiseError(f"The baseline {baseline} has outcomes on under {least} questions: collect more.")
    if (questions := len(np.unique(grid.group))) < FEW_QUESTIONS:
        warnings.append(
            f"With {count(questions, 'question')}, only large differences can be told from noise."
        )
    if len({arm.model for arm in arms}) == 1:
        warnings.append("With one model, only its cap can be chosen.")
    return grid, arms, warnings


def _notes(grid: Grid, arms: Sequence[Arm], sampled: bool) -> tuple[str, ...]:
    notes = []
    if sampled:
        notes.append(f"Learned and scored on a random sample of {MAX_QUESTIONS:,} questions.")
    if grid.stack(arms, "derived").any():
        notes.append("Caps that the log was not run at are derived.")
    if unknown := int(grid.stack(arms, "unknown").sum()):
        notes.append(f"{count(unknown, 'outcome')} cut at a smaller cap: unknown, and scored as no success.")
    notes += cap_notes(grid.log, {arm.model: (grid.prices or {})[arm.model] for arm in arms})
    table = grid.log.table
    if table["output_tokens"].isna().all():
        notes.append("The log has no output tokens, so costs leave out the replies.")
    if (estimated := table["tokens_estimated"].to_numpy(bool)[grid.stack(arms, "row")]).any():
        some_of = "" if estimated.all() else f" in {max(estimated.mean(), 0.01):.0%} of outcomes"
        notes.append(f"Token counts, and so costs, are estimated{some_of}.")
    notes.append(f"Prices: {some(dict.fromkeys(price.source for price in (grid.prices or {}).values()))}.")
    if grid.weights is not None:
        notes.append("Domains are weighted to the given traffic mix.")
    return tuple(notes)
