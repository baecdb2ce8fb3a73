"""Fitting the learned check."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from capwise.core.arrays import Bools, Floats
from capwise.predict import accept
from capwise.predict.accept import AcceptRule, Evidence, Reading
from capwise.predict.predictor import Difficulty
from capwise.predict.rows import Rows
from capwise.predict.vocabulary import Vocabulary
from capwise.train.examples import Examples, Split
from capwise.train.linear import beside, csr, logistic, moments, ridge, sparse_ridge

# Penalties, in training trials. The features have about unit spread, so this is a weak prior on few weights.
_TEXT_ALPHA, _ALPHA = 5.0, 3.0
# Of a model's text replies. With fewer, the log's rejections for want of one would not recur live.
_LEAST_WITH_LOGPROB = 0.95


def fit_accept_rule(
    examples: Examples,
    split: Split,
    difficulty: Difficulty,
    evidence: Mapping[int, Evidence],
    reads_text: Bools,
) -> tuple[AcceptRule, dict[int, Reading]]:
    """Fit on each model's longest run. `evidence` has the models that cascades may use.

    Also gives the rule's reading of those replies, each by the version that never saw it.
    """
    top, train, count = examples.layout.top, split.train, len(examples.models)
    cells = np.ix_(train, top)
    score, finished, cost = examples.score[cells], examples.finished[cells], examples.cost_usd[cells]
    vocabulary = Vocabulary.fit(Rows.stack([one.terms[train] for one in evidence.values()]))
    scales, reads_logprob = np.ones((count, 2, 2)), np.zeros(count, bool)
    text, alone, readings = {}, {}, {}
    for model, seen in evidence.items():
        fold_weight, amounts = split.fold_weight * finished[:, model], seen.amounts[train]
        written = finished[:, model] & ~examples.recorded.tool_call(examples.arms[top[model]])[train]
        has = ~np.isnan(amounts[:, 1])
        reads_logprob[model] = has.any() and has[written].sum() >= _LEAST_WITH_LOGPROB * written.sum()
        for at, values in enumerate((amounts[:, 0], amounts[has, 1] if has.any() else np.zeros(1))):
            scales[model, :, at] = values.mean(), values.std() + 0.05
        own = accept.unjudged(model, seen, scales[model], reads_logprob=reads_logprob[model])
        words = vocabulary.weigh(seen.terms)
        design = beside(csr(words), accept.known(own, difficulty))
        target = _centred(score[:, [model]], fold_weight)[0] / max(score[:, model].std(), 0.2)
        text[model] = sparse_ridge(design[train], target, fold_weight, _TEXT_ALPHA)[:, :, 0].astype(
            np.float32
        )
        features = accept.alone_features(own, difficulty, words, text[model], split.fold)
        alone[model] = _fit_heads(features[train], [score[:, model]], None, fold_weight)[:, 0]
        readings[model] = replace(own, log_odds=accept.by_version(features, alone[model], split.fold))

    ranked = np.argsort(-split.weight @ score, kind="stable")
    rival = np.array(
        [
            [next((other for other in ranked if other not in (before, own)), own) for own in range(count)]
            for before in [*range(count), -1]
        ]
    )
    log_cost, after = np.log(cost + 0.01 * cost.mean(axis=0) + 1e-12), {}
    for model, own in readings.items():
        for before in (-1, *(other for other in readings if other != model)):
            fold_weight = split.fold_weight * finished[:, model] * (1 if before < 0 else finished[:, before])
            then = rival[before, model]
            features = accept.after_features(own, readings.get(before), difficulty, then)[train]
            chances = [score[:, model], score[:, then] * (then != model)]
            after[before, model] = _fit_heads(features, chances, log_cost[:, [then]], fold_weight)
    weights = _stacked(text, count), _stacked(alone, count), _stacked(after, count + 1, count)
    picking = _fit_picking(list(readings.values()), split, score, finished)
    return AcceptRule(reads_text, reads_logprob, vocabulary, scales, *weights, rival, *picking), readings


def _fit_picking(readings: Sequence[Reading], split: Split, score: Floats, finished: Bools) -> list[Floats]:
    """Merit and support, from which of two replies is right where only one is, with a third looking on.

    Chances fitted model by model will not do: where two replies differ, so mostly do those fits' errors.
    """
    train, count = split.train, score.shape[1]
    merit = [accept.merit_features(one, count)[train] for one in readings]
    width = merit[0].shape[1]
    rows, wins, weights = [], [], []
    for first, second in combinations(range(len(readings)), 2) if len(readings) > 1 else [(0, 0)]:
        one, other = readings[first], readings[second]
        third = next(
            (x for x in (*readings[second + 1 :], *readings) if x is not one and x is not other), None
        )
        support = accept.support_features(one, other) - accept.support_features(other, one)
        if third is not None:
            support += accept.support_features(one, third) - accept.support_features(other, third)
        margin = (score[:, one.model] - score[:, other.model]) * finished[:, [one.model, other.model]].all(
            axis=1
        )
        differ = np.flatnonzero(margin)
        rows.append(np.column_stack([0 * margin, merit[first] - merit[second], support[train]])[differ])
        wins.append(margin[differ] > 0)
        weights.append(split.fold_weight[:, differ] * np.abs(margin[differ]))
    fitted = logistic(np.vstack(rows), np.concatenate(wins).astype(float), np.hstack(weights), _ALPHA)
    return np.split(fitted[:, 1:], [width], axis=1)


def _stacked(weights: Mapping[int, Floats] | Mapping[tuple[int, int], Floats], *shape: int) -> Floats:
    """[versions, *shape, ...], and zero for models that cascades do not use."""
    first = next(iter(weights.values()))
    stacked = np.zeros((*shape, *first.shape), first.dtype)
    for place, values in weights.items():
        stacked[place] = values
    return np.ascontiguousarray(np.moveaxis(stacked, len(shape), 0))


def _centred(values: Floats, fold_weight: Floats) -> tuple[Floats, Floats]:
    centre = fold_weight[-1] @ values / max(fold_weight[-1].sum(), 1e-9)
    return values - centre, centre


def _fit_heads(
    features: Floats, chances: Sequence[Floats], amount: Floats | None, fold_weight: Floats
) -> Floats:
    """[versions, heads, features]. Fitted on centred features, so one that never varied gets no weight."""
    centred, centre = _centred(features, fold_weight)
    centred[:, 0], centre[0] = 1, 0
    heads = [logistic(centred, chance, fold_weight, _ALPHA) for chance in chances]
    if amount is not None:
        gram, cross = (
            moments(centred, one, fold_weight[-1:]) for one in (centred, _centred(amount, fold_weight)[0])
        )
        heads.append(
            np.tile(ridge(gram, cross, np.full(len(centre), _ALPHA))[:, :, 0], (len(fold_weight), 1))
        )
    weights = np.stack(heads, axis=1)
    # One base rate for all versions. Where there is little signal, differences in it would decide which
    # side of a threshold a reply falls on, and the saved rule would not escalate as its versions did.
    weights[:, :, 0] = weights[-1, :, 0]
    weights[:, :, 0] -= weights @ centre
    return weights
