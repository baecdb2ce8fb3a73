"""Policy format 1, as the first release wrote and ran it.

A stored policy keeps its decisions, so the arithmetic here is frozen and owes nothing to today's predictors.
It reads the last user message alone, and counts no tokens for tools or a response format.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from capwise.answers.loops import loop_score
from capwise.core.arrays import Floats
from capwise.core.request import Request, clean_question, content_text
from capwise.core.size import text_size
from capwise.plans.check import Reply
from capwise.policy.formats import ubjson
from capwise.policy.manifest import Manifest
from capwise.policy.parts import Parts
from capwise.predict.billing import Billing
from capwise.predict.embeddings import MINILM, Embedder
from capwise.predict.features import Questions
from capwise.predict.layout import Layout, Prediction
from capwise.predict.paper import Paper
from capwise.predict.rows import Rows
from capwise.predict.scope import Scope
from capwise.predict.text import STATISTICS, count_terms, statistics
from capwise.predict.trees import Trees, expit
from capwise.predict.vocabulary import Vocabulary

Pieces = Mapping[str, Any]  # arrays, and the bytes of each .ubj file

_LEARNERS = ("light ridge", "strong ridge", "neighbours")
_FEATURES = (
    *(f"{target} by {learner}" for learner in _LEARNERS for target in ("success", "length")),
    *("success of all models", "length of all models", *STATISTICS[:10]),
    *("log2(cap)", "cap over the model's usual length", "the model's accuracy", "the model's usual length"),
)
_BUMPS = np.array([(right, length) for right in (-1.5, 0, 1.5) for length in (-1.5, 0, 1.5)], np.float32)
_RUNS = re.compile(r"(?P<letters>[^\W\d]+)|\d")


def manifest(content: dict[str, Any]) -> dict[str, Any]:
    """Its policy.json, as format 2 has it: a ladder of one point."""
    entries = dict(enumerate(content["entries"]))
    rule = {
        "plans": [at for at, entry in entries.items() if entry["role"] == "chosen"],
        "reserves": [at for at, entry in entries.items() if entry["role"] == "reserve"],
        "safe": content["safe"],
        "success_per_usd": content["success_per_usd"],
        "penalties": {at: entry["handicap"] for at, entry in entries.items()},
    }
    shares = {at: entry["share"] for at, entry in entries.items() if entry["share"]}
    plans = [_passing_tool_calls(entry["plan"]) for entry in entries.values()]
    if content["method"] == "fixed":  # it listed no arm alone, which fallbacks need
        stages = ({"model": a["model"], "max_tokens": a["cap"], "check": "finished"} for a in content["arms"])
        plans += [{"stages": [stage]} for stage in stages]
    point = {"rule": rule, "shares": shares, "forecast": content["forecast"]}
    return content | {"plans": plans, "ladder": [point]}


def _passing_tool_calls(part: Any) -> Any:
    """Its checks accepted any tool call unread, and its forecast counts on that."""
    if isinstance(part, list):
        return [_passing_tool_calls(one) for one in part]
    if not isinstance(part, dict):
        return part
    inner = {key: _passing_tool_calls(part[key]) for key in ("stages", "check", "checks") if key in part}
    return part | inner | ({"tool_calls": False} if part.get("kind") == "agrees" else {})


@dataclass(frozen=True)
class _Parts(Parts):
    learned_check: "Assessor | None" = None

    def read(self, request: Request) -> Questions:
        return Questions.of([request.question], [self.size(request)])

    def tokens(self, request: Request) -> float:
        return self.size(request)

    def size(self, request: Request) -> int:
        if len(request.messages) == 1 and isinstance(request.messages[0].get("content"), str):
            texts = [clean_question(request.messages[0]["content"])]
        else:
            texts = [content_text(turn.get("content")).strip() for turn in request.messages]
        texts += [json.dumps(turn["tool_calls"]) for turn in request.messages if turn.get("tool_calls")]
        return sum(map(text_size, texts))

    def assessor(self, models: tuple[str, ...]) -> "Assessor | None":
        return self.learned_check


def parts(manifest: Manifest, pieces: Pieces) -> Parts:
    predictor, accept = None if manifest.method == "fixed" else _predictor(manifest.method, pieces), None
    if isinstance(predictor, Blend) and "accept.rival" in pieces:
        models = tuple(dict.fromkeys(arm.model for arm in manifest.arms))
        accept = Assessor(models, predictor, _under("accept", pieces))
    return _Parts(Billing(**_under("billing", pieces)), predictor, scope=Scope("call"), learned_check=accept)


def _predictor(method: str, pieces: Pieces) -> "Blend | PaperRouter":
    own = _under("predictor", pieces)
    layout = Layout(own["layout.model"], own["layout.cap"])
    if method == "paper":
        trees = tuple(_trees(own[f"classifiers.{model}"]) for model in range(len(layout.top)))
        arrays = {name: own[name] for name in ("centre", "axes", "log_cap", "margins", "output_tokens")}
        return PaperRouter(layout, Paper(layout=layout, classifiers=trees, **arrays))
    return Blend(layout, own, _trees(own["hazard.finishes"]), _trees(own["hazard.right"]))


def _under(prefix: str, pieces: Pieces) -> dict[str, Any]:
    return {name.removeprefix(f"{prefix}."): one for name, one in pieces.items() if name.startswith(prefix)}


def _trees(content: bytes) -> Trees:
    return Trees.from_xgboost(ubjson.loads(content))


@dataclass(frozen=True)
class PaperRouter:
    layout: Layout
    paper: Paper

    def predict(self, questions: Questions, billing: Billing) -> Prediction:
        found = self.paper.predict(self._embedded(questions))
        return Prediction(
            found.success, billing.cost_usd(questions.tokens, found.output_tokens), found.familiar
        )

    def contributions(self, questions: Questions) -> dict[str, dict[str, Floats]]:
        return self.paper.contributions(self._embedded(questions))

    def _embedded(self, questions: Questions) -> Questions:
        return replace(questions, embeddings=Embedder(MINILM).embed(questions.texts))


class _Encoding(NamedTuple):
    scores: Floats  # [_LEARNERS, (success, length), models]
    statistics: Floats
    overall: Floats  # [(success, length)]
    familiar: bool


@dataclass(frozen=True)
class Blend:
    """It predicts for one question at a time."""

    layout: Layout
    arrays: Pieces
    finishes: Trees
    right: Trees

    def predict(self, questions: Questions, billing: Billing) -> Prediction:
        own, up_to, arms = self.arrays, self.layout.up_to, len(self.layout.model)
        scores, counts, overall, familiar = encoding = self.encode(questions.terms, questions.statistics[0])
        features, margins, lengths = self._features(encoding), own["hazard.margins"], own["hazard.tokens"]
        odds = np.exp(self.finishes.margin(features) + margins[0])
        running = np.exp(-np.log1p(odds) @ up_to)
        by_trees = (running * odds * expit(self.right.margin(features) + margins[1])) @ up_to
        tokens = (running * odds * lengths[0]) @ up_to + running * lengths[1]

        bumps = np.exp(-((overall - _BUMPS) ** 2).sum(axis=1) / 2)
        basis = np.concatenate([[1], overall, 1.5 * bumps, scores.ravel(), 0.2 * counts], dtype=np.float32)
        linear = (basis @ own["weights"].reshape(len(basis), -1)).reshape(3, -1)
        pull = (own["tree_share"] * (by_trees + own["tree_offset"] - linear[0, :arms])).astype(np.float32)
        success = (linear[0] + pull @ own["served"]).clip(0, 1)
        if not familiar:
            success += 0.5 * (own["average"] - success)
        success[:arms] = np.maximum.accumulate(success[:arms] + 2.0 * own["run"]) - 2.0 * own["run"]
        stages = billing.cost_usd(questions.tokens, tokens)[0].astype(np.float32)[own["stage_arm"]]
        later = linear[1:].clip(0, 1) * stages[1:] * own["stage_scale"][1:]
        return Prediction(success[None], (stages[0] + later[0] + later[1])[None], np.array([familiar]))

    def contributions(self, questions: Questions) -> dict[str, dict[str, Floats]]:
        features = self._features(self.encode(questions.terms, questions.statistics[0]))
        parts = {"finishes under the cap": self.finishes, "right if it finishes": self.right}
        return {
            part: dict(zip(_FEATURES, trees.contributions(features).T[:, None], strict=True))
            for part, trees in parts.items()
        }

    def term_effects(self, terms: Rows, model: int) -> Floats:
        weights: Floats = self.arrays["reader.weights"]
        return (self._weigh(terms) @ weights)[:, model]

    def encode(self, terms: Rows, counts: Floats) -> _Encoding:
        own, words = self.arrays, self._weigh(terms)
        counts = ((counts[:10] - own["reader.centre"]) / own["reader.spread"]).clip(-4, 4)
        weights, outcomes = own["reader.weights"], own["reader.outcomes"]
        ridges = (words @ weights)[0] + (0.1 * counts) @ weights[words.width :]
        data, indices, indptr = (own[f"reader.postings.{name}"] for name in ("data", "indices", "indptr"))
        similar = words.similarity(Rows(data, indices, indptr, len(outcomes)))[0]
        total = (similar * similar * similar) @ outcomes
        scores = np.concatenate([ridges, total[:-1] / (total[-1] + 1e-2)]).reshape(3, 2, -1)
        overall = (scores[0] + scores[2] / 2).sum(axis=1) / scores.shape[2] / own["reader.overall_spread"]
        return _Encoding(
            scores, counts, overall, bool(words.sum(words.data**2)[0] >= own["reader.least_known"])
        )

    def _weigh(self, terms: Rows) -> Rows:
        column, idf = self.arrays["reader.vocabulary.column"], self.arrays["reader.vocabulary.idf"]
        return Vocabulary(column, idf).weigh(terms.keep(terms.indices < len(column)))

    def _features(self, encoding: _Encoding) -> Floats:
        """[arms, _FEATURES]."""
        shared = np.tile(np.concatenate([encoding.overall, encoding.statistics]), (len(self.layout.model), 1))
        parts = encoding.scores.reshape(6, -1).T[self.layout.model], shared, self.arrays["hazard.traits"]
        return np.concatenate(parts, axis=1, dtype=np.float32)


class _Reading(NamedTuple):
    model: int
    length: float
    log_odds: float
    gist: set[int]  # the answer's terms that the question does not have


@dataclass(frozen=True)
class Assessor:
    """The learned check."""

    models: tuple[str, ...]
    blend: Blend
    arrays: Pieces
    reads_tool_calls = False  # it was fitted letting each through

    def reads_logprob(self, model: str) -> bool:
        return False

    def likeliest(self, question: str, replies: Sequence[Reply]) -> int:
        return len(replies) - 1

    def assess(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> Floats:
        """Its confidence and its advantage."""
        question = clean_question(question)
        asked = count_terms([question])
        encoding = self.blend.encode(asked, np.array(statistics(question), np.float32))
        own, before, pair = self._read(reply, asked, encoding), -1, [0.0] * 5
        if earlier and earlier[-1].finished and earlier[-1].model != reply.model:
            before, length, log_odds, gist = self._read(earlier[-1], asked, encoding)
            agree = "" != reply.agreement_key == earlier[-1].agreement_key
            overlap = len(own.gist & gist) / max(min(len(own.gist), len(gist)), 1)
            pair = [log_odds, length, agree, agree * log_odds, overlap]
        rival = encoding.scores[..., self.arrays["rival"][before, own.model]]
        about_reply = 1, own.log_odds, own.length, own.length**2 / 2, *pair
        features = [*about_reply, *encoding.overall, *rival[0], *3 * rival[1]]
        heads = self.arrays["after"][0, before, own.model] @ features
        confidence, rival_chance = expit(heads[:2])
        return np.array([confidence, (confidence - rival_chance) / np.exp(heads[2].clip(-3, 3))])

    def _read(self, reply: Reply, asked: Rows, encoding: _Encoding) -> _Reading:
        own, model, answer = self.arrays, self.models.index(reply.model), reply.answer
        text = (reply.text or "").strip() if own["reads_text"][model] else ""
        mean, spread = own["lengths"][model]
        length = min(max((math.log1p(np.nan_to_num(reply.output_tokens)) - mean) / spread, -4), 4)
        form = _RUNS.sub(lambda run: "a" if run["letters"] else "9", (answer or "")[:40])
        shape = "".join(chr(97 + ord(character) % 26) for character in form[:8])
        words = Vocabulary(**_under("vocabulary", own)).weigh(count_terms([f"{text[-500:]} shape{shape}"]))
        light, weights = encoding.scores[0, :, model], own["text"][0, model]
        wording = words.data @ weights[words.indices] + 0.3 * (weights[-2:] @ [light[0], length])
        about_question = 1, *light, encoding.scores[2, 0, model], *encoding.overall
        features = [*about_question, length, length**2 / 2, loop_score(text), answer is None, 3 * wording]
        gist = set(count_terms([(text if answer is None else answer)[:300]]).indices) - set(asked.indices)
        return _Reading(model, length, own["alone"][0, model] @ features, gist)
