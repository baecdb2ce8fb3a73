"""Fitting the learned check."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from capwise.core.arrays import Bools, Floats
from capwise.predict import accept
from capwise.predict.accept import AcceptRule, Evidence, Reading
from capwise.predict.predictor import Difficulty
from capwise.predict.rows import Rows
from capwise.predict.vocabulary import Vocabulary
from capwise.replay.folds import CrossFit
from capwise.train.examples import Examples, filled
from capwise.train.linear import beside, csr, logistic, ridge, ridge_with_intercept

# Penalties, in training trials. The features have about unit spread, so this is a weak prior on few weights.
_TEXT_ALPHA, _ALPHA = 5.0, 3.0
# Of a model's text replies. With fewer, the log's rejections for want of one would not recur live.
_LEAST_WITH_LOGPROB = 0.95


def fit_accept_rule(
    examples: Examples, difficulty: Difficulty, evidence: Mapping[int, Evidence], reads_text: Bools
) -> tuple[AcceptRule, dict[int, Reading]]:
    """Fit on each model's longest run. `evidence` has the models that cascades may use.

    Also gives the rule's reading of those replies, with their wording judged by a fit without their fold.
    """
    top, count = examples.layout.top, len(examples.models)
    score = filled(examples.label, examples.present)[:, top]
    finished, cost = examples.finished[:, top], examples.cost_usd[:, top]
    vocabulary = Vocabulary.fit(Rows.stack([one.terms for one in evidence.values()]))
    scales, reads_logprob = np.ones((count, 2, 2)), np.zeros(count, bool)
    text, alone, readings = {}, {}, {}
    for model, seen in evidence.items():
        weight = examples.weight * finished[:, model]
        scales[model], reads_logprob[model] = _scales(examples, model, seen)
        own = accept.unjudged(model, seen, scales[model], reads_logprob=reads_logprob[model])
        words = beside(csr(vocabulary.weigh(seen.terms)), accept.known(own, difficulty))
        text[model], wording = _fit_wording(examples, words, score[:, model], weight)
        features = accept.alone_features(own, difficulty, wording)
        alone[model] = logistic(features, score[:, model], weight, _ALPHA)
        readings[model] = replace(own, log_odds=features @ alone[model])

    ranked = np.argsort(-examples.mean(score), kind="stable")
    rival = np.array(
        [
            [next((other for other in ranked if other not in (before, own)), own) for own in range(count)]
            for before in [*range(count), -1]
        ]
    )
    log_cost, after = np.log(cost + 0.01 * cost.mean(axis=0) + 1e-12), {}
    log_cost -= examples.mean(log_cost)
    for model, own in readings.items():
        befores = [-1, *(other for other in readings if other != model)]
        rivals = rival[befores, model]
        each = [
            accept.after_features(own, readings.get(before), difficulty, then)
            for before, then in zip(befores, rivals, strict=True)
        ]
        heard = np.c_[finished, np.ones(len(score))].T[befores]  # [befores, trials], as are the targets
        weight = examples.weight * finished[:, model] * heard
        targets = (
            score.T[[model] * len(befores)],
            score.T[rivals] * (rivals != model)[:, None],
            log_cost.T[rivals],
        )
        for before, heads in zip(befores, _fit_heads(np.array(each), *targets, weight), strict=True):
            after[before, model] = heads
    weights = _stacked(text, count), _stacked(alone, count), _stacked(after, count + 1, count)
    return AcceptRule(reads_text, reads_logprob, vocabulary, scales, *weights, rival), readings


def _scales(examples: Examples, model: int, seen: Evidence) -> tuple[Floats, bool]:
    """[(mean, spread), amounts] of a model's replies, and whether enough of them have a logprob to read."""
    top = examples.layout.top[model]
    written = examples.finished[:, top] & ~examples.recorded.tool_call(examples.arms[top])
    length, certainty = seen.amounts.T
    has = ~np.isnan(certainty)
    scales = [
        (one.mean(), one.std() + 0.05) for one in (length, certainty[has] if has.any() else np.zeros(1))
    ]
    return np.array(scales).T, bool(has.any() and has[written].sum() >= _LEAST_WITH_LOGPROB * written.sum())


def _fit_wording(
    examples: Examples, words: sparse.csr_array, score: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    """A ridge from a reply's last words to its score, and what it says of each reply out of fold."""
    target = (score - np.average(score, weights=weight + 1e-9)) / max(score.std(), 0.2)
    column = target[:, None].astype(np.float32)
    by_fold = CrossFit.of(
        examples.divisions, lambda seen: ridge(words[seen], column[seen], weight[seen], _TEXT_ALPHA)[:, 0]
    )
    return np.mean(by_fold.fits, axis=0), by_fold.predict(lambda weights, held: words[held] @ weights)


def _fit_heads(
    features: Floats, right: Floats, rival_right: Floats, rival_cost: Floats, weight: Floats
) -> Floats:
    """[befores, heads, features] for one model, from [befores, trials, features].

    One fit serves every model that may come before it, since a few hundred replies cannot settle one each.
    Only the intercept and the worth of agreeing are each one's own.
    """
    befores, trials, width = features.shape
    specific = [0, accept.AGREES]
    own = np.eye(befores)[:, None, :, None] * features[:, :, None, specific]
    design = np.concatenate([features, own.reshape(befores, trials, -1)], axis=2).reshape(
        befores * trials, -1
    )
    weight, alpha = weight.ravel(), _ALPHA * befores  # a trial is in the fit once for each
    fitted = np.array(
        [
            logistic(design, right.ravel(), weight, alpha),
            logistic(design, rival_right.ravel(), weight, alpha),
            ridge_with_intercept(design, rival_cost.reshape(-1, 1), weight, alpha)[:, 0],
        ]
    )
    heads = np.tile(fitted[:, :width], (befores, 1, 1))
    heads[:, :, specific] += fitted[:, width:].reshape(len(fitted), befores, -1).swapaxes(0, 1)
    return heads


def _stacked(weights: Mapping[int, Floats] | Mapping[tuple[int, int], Floats], *shape: int) -> Floats:
    """[*shape, ...], and zero for models that cascades do not use."""
    first = next(iter(weights.values()))
    stacked = np.zeros((*shape, *first.shape), first.dtype)
    for place, values in weights.items():
        stacked[place] = values
    return stacked
