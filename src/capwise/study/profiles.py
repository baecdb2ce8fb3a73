"""What sets apart the requests that get each plan of a policy, with examples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from capwise.core.arrays import Bools, Floats, Ints
from capwise.core.request import Request
from capwise.outcomes.grid import Grid
from capwise.policy.policy import Policy
from capwise.replay.engine import Replay
from capwise.replay.excerpts import excerpts, shortened

_MAX_REQUESTS = 2000  # enough to see any trait worth a sentence
_READ_CHARS, _SHOWN_CHARS = 1000, 300
_CLEARLY = 4.0  # standard errors: thousands of words are tried, so some would pass 2 or 3 by chance
_LEAST_LEAD = 0.1  # of the plan's requests, over the share among the others
_LEAST_COUNT = 5  # requests: under that a standard error means little
_TRAITS, _WORDS, _EXAMPLES = 3, 6, 3


def plan_profiles(policy: Policy, grid: Grid, replay: Replay, seed: int) -> pd.DataFrame:
    """A row for each plan in use: plan, calls_per_request, escalation_rate, traits, words, examples.

    The two figures are the forecast's. The rest describes the requests that the saved policy gives the plan,
    and need not be what the predictor went by.
    """
    # By weight, and each request once: a mix of two operating points holds it twice.
    random, known = np.random.default_rng(seed), np.flatnonzero(replay.known & (grid.weight > 0))
    drawn = known[np.argsort(random.exponential(size=len(known)) / grid.weight[known])]
    trials = drawn[np.sort(np.unique(grid.question[drawn], return_index=True)[1])][:_MAX_REQUESTS]
    requests = grid.requests(trials, policy.metadata_keys)
    routed = np.array([str(policy.route(request)) for request in requests])
    forecast = np.array([str(plan) for plan in replay.plans])[replay.choice[known]]
    questions = excerpts([request.question for request in requests], _READ_CHARS)
    traits, has_trait = _traits(requests, np.array(grid.domains)[grid.domain[trials]])
    words, has_word = _words(requests, questions)
    rows = []
    for plan in dict.fromkeys(forecast.tolist()):
        own, planned = routed == plan, known[forecast == plan]
        examples = list(dict.fromkeys(questions[at] for at in np.flatnonzero(own)))[:_EXAMPLES]
        of_most = [trait for trait in _commoner(has_trait, own) if trait[1] > 0.5]
        weight = grid.weight[planned]
        rows.append(
            {
                "plan": plan,
                "calls_per_request": np.average(replay.called[:, planned].sum(axis=0), weights=weight),
                "escalation_rate": np.average(replay.escalated[planned], weights=weight),
                "traits": [
                    {"trait": traits[at], "share": share, "share_of_others": others}
                    for at, share, others in of_most[:_TRAITS]
                ],
                "words": [words[at] for at, _, _ in _commoner(has_word, own)[:_WORDS]],
                "examples": [{"question": shortened(question, _SHOWN_CHARS)} for question in examples],
            }
        )
    return pd.DataFrame(rows)


def _traits(requests: Sequence[Request], domains: np.ndarray) -> tuple[list[str], sparse.csr_array]:
    """Each is worded to follow "these requests"."""
    tokens = np.array([request.input_tokens for request in requests])
    short, long = np.quantile(tokens, [0.25, 0.75], method="nearest")
    columns = {
        **{f"are in {domain}": domains == domain for domain in np.unique(domains)},
        f"are short (under about {short:,} tokens)": tokens < short,
        f"are long (over about {long:,} tokens)": tokens > long,
        "have a system prompt": [bool(request.system) for request in requests],
        "offer tools": [bool(request.tools) for request in requests],
        "ask for JSON": [request.response_format != "text" for request in requests],
        "have attachments": [bool(request.attachments) for request in requests],
        "continue a conversation": [
            any(message["role"] == "assistant" for message in request.messages) for request in requests
        ],
    }
    return list(columns), sparse.csr_array(np.column_stack(list(columns.values())))


def _words(requests: Sequence[Request], questions: Sequence[str]) -> tuple[list[str], sparse.csr_array]:
    counter = CountVectorizer(binary=True, stop_words="english", token_pattern=r"\b[^\W\d_]{2,20}\b")
    texts = [
        f"{request.system[:_READ_CHARS]} {text}" for request, text in zip(requests, questions, strict=True)
    ]
    if not any(map(counter.build_analyzer(), texts)):
        return [], sparse.csr_array((len(texts), 0))
    has_word = sparse.csr_array(counter.fit_transform(texts))
    return counter.get_feature_names_out().tolist(), has_word


def _commoner(has: sparse.csr_array, own: Bools) -> list[tuple[int, float, float]]:
    """The columns that are clearly commoner in the `own` rows, most so first, with both shares."""
    if own.all() or not own.any():
        return []
    inside, outside, overall = (rows / rows.sum() @ has for rows in (own, ~own, np.ones(len(own))))
    error: Floats = np.sqrt((overall * (1 - overall)).clip(0) * (1 / own.sum() + 1 / (~own).sum()))
    lead = inside - outside
    often = inside * own.sum() >= _LEAST_COUNT
    clear: Ints = np.flatnonzero(often & (lead > np.maximum(_CLEARLY * error, _LEAST_LEAD)))
    return [(at, inside[at], outside[at]) for at in clear[np.argsort(-lead[clear], kind="stable")].tolist()]
