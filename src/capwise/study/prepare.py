"""From a log and the user's options to what the folds learn from."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Ints
from capwise.core.errors import CapwiseError
from capwise.core.wording import count, some
from capwise.outcomes.caps import cap_notes
from capwise.outcomes.grid import Grid
from capwise.outcomes.log import Log
from capwise.outcomes.read import LogSource, read_log
from capwise.outcomes.runs import BY_TASK, by_task
from capwise.outcomes.usage import estimated_note
from capwise.policy.objective import DEFAULT_CONFIDENCE, Objective
from capwise.predict.embeddings import Embedder
from capwise.predict.layout import MAX_STAGES
from capwise.predict.scope import Scope
from capwise.pricing.prices import Prices
from capwise.replay.frontier import most_accurate
from capwise.search.replies import Replies
from capwise.search.shortlist import usable_arms
from capwise.study.offer import offered_arms
from capwise.study.options import Options as Options
from capwise.train.examples import Examples
from capwise.train.methods import Method, read_methods
from capwise.train.missing import ImputedGrid
from capwise.train.overlap import missing_warnings
from capwise.train.parallel import Progress
from capwise.train.scope import read_requests, scopes

MAX_QUESTIONS = 30_000  # past this, a sample: intervals are already under half a point
_SPENDS = 8  # in each of two series


@dataclass(frozen=True)
class Job:
    """One method, in one scope. Nothing here rests on a label but the default baseline and the top spend."""

    examples: Examples
    replies: Replies
    scope: Scope
    method: Method
    objective: Objective
    max_stages: int
    named_baseline: Arm | None
    spends_usd: tuple[float, ...]  # for one request
    untested: tuple[Arm, ...]  # derived caps that are left out, since the provider may treat them otherwise
    seed: int
    data_digest: str
    notes: tuple[str, ...]  # how the figures were made
    warnings: tuple[str, ...]

    @property
    def grid(self) -> ImputedGrid:
        return self.examples.grid

    @cached_property
    def baseline(self) -> Arm:
        return self.named_baseline or self.examples.arms[_most_accurate(self.examples)]

    @cached_property
    def fallback(self) -> int:
        """The arm for requests in doubt: the baseline, or if --models leaves that out, the most accurate."""
        return (
            _place(self.examples.arms, self.baseline)
            if self.can_call_baseline
            else _most_accurate(self.examples)
        )

    @property
    def budget_usd(self) -> float | None:
        """For one request."""
        budget = self.objective.budget_usd_per_1000
        return None if budget is None else budget / 1000

    @property
    def can_call_baseline(self) -> bool:
        return self.baseline.model in self.examples.models

    def take(self, trials: Ints) -> "Job":
        """As if the log had only these."""
        return _with_spends(replace(self, examples=self.examples.take(trials)))

    def seeded(self, seed: int) -> "Job":
        examples = copy.copy(self.examples)
        examples.seed = seed
        return replace(self, examples=examples, seed=seed)


def prepare_job(source: Log | LogSource, prices: Prices, options: Options, progress: Progress) -> list[Job]:
    """One for each scope that the log allows."""
    if len(read_methods(options.get("method"), options.get("embeddings"))) > 1:
        raise CapwiseError("A policy has one --method: `capwise evaluate` sets several side by side.")
    return prepare_jobs(source, prices, options, progress)[0]


def prepare_jobs(
    source: Log | LogSource, prices: Prices, options: Options, progress: Progress
) -> list[list[Job]]:
    """[methods][scopes], on the same trials."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    objective, methods = _objective(options), read_methods(options.get("method"), options.get("embeddings"))
    max_stages, seed = options.get("max_stages", MAX_STAGES), options.get("seed", 0)
    if not 1 <= max_stages <= MAX_STAGES:
        raise CapwiseError(f"--max-stages is from 1 to {MAX_STAGES}, not {max_stages}.")
    progress("Reading the log", 0, 1)
    whole = by_task(source if isinstance(source, Log) else read_log(source))
    whole.require_labels()
    if whole.unit == "task":
        max_stages = 1
    offer = offered_arms(whole, _sample(whole, seed), prices, options)
    grid, arms, warnings = offer.grid, offer.arms, list(offer.warnings)
    if objective.max_p95_latency_s is not None and np.isnan(grid.stack(arms, "latency_s")).all(axis=0).any():
        raise CapwiseError("--max-p95 needs a latency_s column that covers every model.")

    requests, scoped = grid.requests(), []
    for unit in scopes(grid, requests):
        scope, questions, decision = read_requests(unit, grid, requests, grid.billing(arms))
        scoped.append((scope, Examples(grid, arms, questions, decision, seed)))
    examples = scoped[0][1]
    warnings += missing_warnings(examples, cascades=max_stages > 1)

    checked = max_stages > 1 or objective.max_silent_failure_rate is not None
    checked &= whole.unit != "task" and not all(method.name == "paper" for method in methods)
    unchecked = Replies(examples, (), learned=False)
    first = Replies.of(examples, options.get("checks")) if checked else unchecked
    replies = [first, *(first.reading(other) for _, other in scoped[1:])]
    warnings += first.warnings
    if options.get("checks") and not checked:
        warnings.append("--checks has no effect on a policy of one stage.")

    job = Job(
        examples,
        first,
        scoped[0][0],
        methods[0],
        objective,
        max_stages,
        offer.baseline,
        (),
        tuple(offer.untested),
        seed,
        whole.digest,
        (*_notes(grid, arms, offer.sampled), *examples.grid.notes()),
        tuple(warnings),
    )
    job = _with_spends(job)
    embedded: dict[tuple[Embedder | None, Scope], Examples] = {}
    jobs: list[list[Job]] = [[] for _ in methods]
    for (own, method), ((scope, plain), checks) in product(
        zip(jobs, methods, strict=True), zip(scoped, replies, strict=True)
    ):
        if (method.embedder, scope) not in embedded:
            embedded[method.embedder, scope] = _embedded(plain, method.embedder, progress)
        own.append(
            replace(
                job, examples=embedded[method.embedder, scope], replies=checks, scope=scope, method=method
            )
        )
        if method.name == "paper":  # its recipe is a plain router
            own[-1] = replace(own[-1], replies=unchecked, max_stages=1)
    return jobs


def _objective(options: Options) -> Objective:
    confidence = options.get("confidence")
    return Objective(
        options.get("budget"),
        options.get("max_drop"),
        DEFAULT_CONFIDENCE if confidence is None else confidence,
        options.get("max_silent"),
        options.get("max_p95"),
        options.get("max_domain_drop"),
    )


def _sample(log: Log, seed: int) -> Log:
    """Of whole conversations."""
    request = log.asked.request[log.table["question_id"].cat.codes]
    sizes = np.bincount(log.asked.conversation)
    if sizes.sum() <= MAX_QUESTIONS:
        return log
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    kept = shuffled[sizes[shuffled].cumsum() - sizes[shuffled] < MAX_QUESTIONS]
    return log.take(np.isin(log.asked.conversation[request], kept))


def _most_accurate(examples: Examples) -> int:
    """The arm of that model with the largest cap."""
    grid, top = examples.grid, examples.layout.top
    accuracy = np.array([examples.mean(grid.score(examples.arms[at])) for at in top])
    return int(top[most_accurate(accuracy, examples.mean(examples.cost_usd)[top])])


def _place(arms: Sequence[Arm], named: Arm) -> int:
    """Of the arm, or of its model's largest if it names no cap that is smaller."""
    own = [at for at, arm in enumerate(arms) if arm.model == named.model]
    return next((at for at in own if arms[at] == named), own[-1])


def _with_spends(job: Job) -> Job:
    """Even steps up to the baseline's cost, where limits on the drop fall, and even ratios from the cheapest
    arm's to the most accurate one's, where budgets do.
    """
    examples, objective = job.examples, job.objective
    cost = examples.mean(examples.cost_usd)
    base = float(examples.mean(examples.grid.cells(job.baseline).cost_usd))
    least, most = cost[usable_arms(examples, objective)].min(), max(base, cost[_most_accurate(examples)])
    spends = [least, *np.linspace(0, base, _SPENDS + 1)]
    if most > least:
        spends += np.geomspace(least or most / 1000, most, _SPENDS).tolist()  # a free model has no ratio
    if objective.budget_usd_per_1000 is not None:
        spends.append(objective.budget_usd_per_1000 / 1000)
    return replace(job, spends_usd=tuple(sorted({float(spend) for spend in spends if spend >= least})))


def _embedded(examples: Examples, embedder: Embedder | None, progress: Progress) -> Examples:
    if embedder is None:
        return examples
    progress("Embedding the questions", 0, 1)
    vectors = embedder.embed([examples.questions.texts[first] for first in examples.first])
    examples = copy.copy(examples)
    examples.questions = replace(examples.questions, embeddings=vectors[examples.decision])
    return examples


def _notes(grid: Grid, arms: Sequence[Arm], sampled: bool) -> tuple[str, ...]:
    notes = [BY_TASK] if grid.log.unit == "task" else []
    if sampled:
        notes.append(f"Learned and scored on a random sample of about {MAX_QUESTIONS:,} {grid.log.unit}s.")
    if grid.stack(arms, "derived").any():
        notes.append("Caps that the log was not run at are derived.")
    if unknown := int(grid.stack(arms, "unknown").sum()):
        notes.append(f"{count(unknown, 'outcome')} cut at a smaller cap: unknown, and scored as no success.")
    priced = {arm.model: (grid.prices or {})[arm.model] for arm in arms}
    # Of a model that ends its thinking, only derived caps need a word.
    capped = {arm.model for arm in arms if grid.cells(arm).derived.any()}
    noted = {
        model: one for model, one in priced.items() if model in capped or one.cap_effect != "ends_thinking"
    }
    notes += cap_notes(grid.log, noted)
    table = grid.log.table
    if table["output_tokens"].isna().all():
        notes.append("The log has no output tokens, so costs leave out the replies.")
    notes += estimated_note(table.take(np.unique(grid.stack(arms, "row")[grid.stack(arms, "present")])))
    notes.append(f"Prices: {some(dict.fromkeys(price.source for price in (grid.prices or {}).values()))}.")
    if grid.weights is not None:
        notes.append("Domains are weighted to the given traffic mix.")
    return tuple(notes)
