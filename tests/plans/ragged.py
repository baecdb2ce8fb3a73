"""Random ragged logs and plans, and a plain loop that replays them one question at a time."""

import json
import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from hypothesis import strategies as st

from capwise.core.completion import Completion
from capwise.core.price import Price
from capwise.core.request import Request
from capwise.outcomes.grid import Grid
from capwise.outcomes.read import read_log
from capwise.plans.check import Finished, Reply, Verdict, judge
from capwise.plans.flow import Step
from capwise.plans.plan import Plan, Stage
from capwise.plans.schema import Schema
from capwise.plans.spec import parse_check

PRICES = {"a": Price(1, 2), "b": Price(3, 10, 0.5, usd_per_call=0.001), "c": Price(0, 0)}
_CAPS = (20, 40, 80)
_RESPONSES = (
    "Answer: 1",
    "Answer: $1.00",
    "Answer: 2",
    "It depends.",
    "it depends",
    "",
    "<think>open",
    '{"n": 1}',
)
_SCHEMA = {"type": "object", "properties": {"n": {"type": "number"}}, "required": ["n"]}
_TOOLS = [{"type": "function", "function": {"name": "f", "parameters": _SCHEMA}}]
_ASKS = (
    {},
    {"tools": _TOOLS},
    {"tools": _TOOLS, "tool_choice": "required"},
    {"response_format": {"type": "json_object"}},
)
_CALLS = [
    json.dumps([{"id": str(at), "function": {"name": name, "arguments": arguments}}])
    for at, (name, arguments) in enumerate(
        [("f", '{"n":1}'), ("f", '{"n": 1.0}'), ("f", "{}"), ("g", "{}"), ("f", "{n}")]
    )
]
_CHECKS = (
    *("finished", "answer", "agrees", "no-loop", "regex:depends", "range:2..", "choice:1,3"),
    *("expr:number < 2", "expr:confidence > 0.5", "expr:output_tokens < 15 or agrees"),
    *("all(answer, any(agrees, expr:confidence > 0.3))", "any(expr:number > 1, regex:^It)"),
    *("request", "logprob:-0.5", "expr:logprob > -0.3", "all(request, any(logprob:-0.2, agrees))"),
    *("expr:all(call['name'] == 'f' for call in tool_calls)", "any(regex:^It, expr:len(tool_calls) > 1)"),
    *("expr:len(response) < 10", "any(regex:^It, answer)", f"python:{__file__}:shorter"),
)


@dataclass(frozen=True)
class Shortest(Finished):
    """Stands for a learned check that serves the likeliest of the replies."""

    def picks(self):
        return True

    def pick(self, question, replies):
        return min((reply.output_tokens, at) for at, reply in enumerate(replies) if reply.usable)[1]


stages = st.builds(
    Stage,
    st.sampled_from(list(PRICES)),
    st.sampled_from([None, 10, 20, 30, 40, 80, 200]),
    st.sampled_from([*map(parse_check, _CHECKS), Schema(_SCHEMA), Shortest(), Shortest()]),
)


def _plan(some, again):
    """The stages marked in `again` ask the first one's arm."""
    first = {"model": some[0].model, "max_tokens": some[0].max_tokens}
    return Plan(tuple(replace(one, **first) if same else one for one, same in zip(some, again, strict=False)))


_again = st.one_of(st.just([False] * 4), st.lists(st.booleans(), min_size=4, max_size=4))
plans = st.builds(_plan, st.lists(stages, min_size=1, max_size=4), _again)
live_plans = plans.filter(lambda plan: "confidence" not in str(plan))  # a live reply has no such column


def shorter(question, reply, earlier):
    return all(reply.output_tokens < one.output_tokens for one in earlier) and len(earlier[0].text) > 3


def ragged_rows(seed, questions=14):
    """Repeats, missing and failed calls, caps that differ by row, early cuts, tool calls, partial credit."""
    random = np.random.default_rng(seed)
    rows = []
    for number in range(questions):
        for model in PRICES:
            whole = number == 0  # every model gets ordinary replies, enough for any plan
            for cap in random.choice(
                _CAPS, 1 if whole else random.choice(3, p=[0.1, 0.6, 0.3]), replace=False
            ):
                for repeat in range(4 if whole else random.choice([1, 1, 1, 2, 3])):
                    reason = random.choice(
                        ["stop", "length", "error", "tool_calls"], p=[0.55, 0.15, 0.1, 0.2]
                    )
                    reason = "stop" if whole else reason
                    cut_at = cap if random.random() < 0.7 else cap // 4
                    rows.append(
                        {
                            "question_id": f"q{number:02}",
                            "question": f"Question {number}?",
                            "request": {
                                "messages": [{"role": "user", "content": f"Question {number}?"}],
                                **_ASKS[number % 4],
                            },
                            "tool_calls": random.choice([*_CALLS, None]) if reason == "tool_calls" else None,
                            "logprob": -random.random() if whole or random.random() < 0.9 else None,
                            "refused": not whole and reason == "stop" and random.random() < 0.1,
                            "domain": f"d{number % 2}",
                            "model": model,
                            "max_tokens": int(cap),
                            "repeat": repeat,
                            "finish_reason": str(reason),
                            "input_tokens": int(random.integers(10, 50)),
                            "cached_input_tokens": int(random.integers(10)),
                            "output_tokens": int(cut_at if reason == "length" else random.integers(1, cap)),
                            "latency_s": random.random(),
                            "response": _RESPONSES[0 if whole else random.integers(len(_RESPONSES))],
                            "correct": random.choice([0, 0, 1, 1, 0.25, 0.75]),
                            "confidence": random.random() if whole or random.random() < 0.9 else None,
                        }
                    )
    return rows


def grid_of(rows, weights=None):
    return Grid(read_log(pd.DataFrame(rows).sample(frac=1, random_state=0)), PRICES, weights)


@dataclass
class Call:
    finished: bool
    tool_call: bool
    truncated: bool
    derived: bool
    unknown: bool
    score: float
    cost_usd: float
    latency_s: float
    verdict: Verdict


def samples_of(plan):
    """For each stage, how many samples on it is from the trial's own."""
    samples = []
    for at, stage in enumerate(plan.stages):
        compares = "agrees" in stage.check.describe()
        taken = [
            sample
            for sample, earlier in zip(samples, plan.stages[:at], strict=True)
            if earlier.arm == stage.arm
            or (earlier.model == stage.model and compares and not isinstance(earlier.check, Finished))
        ]
        samples.append(max(taken, default=-1) + 1)
    return samples


def _recorded(rows, question_id, stage, repeat, sample):
    own = [
        row
        for row in rows
        if (row["question_id"], row["model"]) == (question_id, stage.model)
        and row["finish_reason"] != "error"
    ]
    if not own:
        return None
    caps = {row["max_tokens"] for row in own}
    run = [
        row
        for row in own
        if row["max_tokens"] == (stage.max_tokens if stage.max_tokens in caps else max(caps))
    ]
    return run[(repeat + sample) % len(run)] if sample < len(run) else None


def completion_of(rows, step, question_id, repeat, sample=0):
    """What a server that gave the recorded replies would send."""
    row = _recorded(rows, question_id, Stage(step.arm.model, step.arm.cap), repeat, sample)
    tokens = min(row["output_tokens"], step.arm.cap or math.inf)
    return Completion(
        row["response"],
        finish_reason=row["finish_reason"] if tokens == row["output_tokens"] else "length",
        input_tokens=row["input_tokens"],
        cached_input_tokens=row["cached_input_tokens"],
        output_tokens=tokens,
        tool_calls=row["tool_calls"] and json.loads(row["tool_calls"]),
        logprob=row["logprob"],
        refused=row["refused"],
    )


def plain_replay(rows, plan, question_id, repeat):
    """The calls made for one question, straight from the counting rules. None if a stage has no outcome."""
    samples = samples_of(plan)
    recorded = [
        _recorded(rows, question_id, stage, repeat, sample)
        for stage, sample in zip(plan.stages, samples, strict=True)
    ]
    if None in recorded:
        return None
    calls, earlier = [], []
    for stage, row, sample in zip(plan.stages, recorded, samples, strict=True):
        cap, length, was_cut = (
            stage.max_tokens or math.inf,
            row["output_tokens"],
            row["finish_reason"] == "length",
        )
        tokens, truncated = min(length, cap), was_cut or length > cap
        truncated |= length == cap and row["finish_reason"] == "tool_calls"
        derived = stage.max_tokens not in (None, row["max_tokens"])
        step, request = Step(stage.arm, last=False, logprobs=True), Request.of(row["request"])
        sent = completion_of(rows, step, question_id, repeat, sample)
        reply = Reply.from_completion(request, stage.arm, sent, truncated=truncated)
        reply = replace(reply, columns={"confidence": row["confidence"], "logprob": row["logprob"]})
        verdict, _ = judge(stage.check, row["question"], reply, earlier)
        calls.append(
            Call(
                finished=reply.finished,
                tool_call=reply.tool_call,
                truncated=truncated,
                derived=derived,
                unknown=derived and was_cut and cap > length,
                score=0 if truncated else row["correct"],
                cost_usd=PRICES[stage.model].cost_usd(
                    row["input_tokens"], tokens, row["cached_input_tokens"]
                ),
                latency_s=row["latency_s"] * tokens / length,
                verdict=verdict,
            )
        )
        if verdict is Verdict.ACCEPTED:
            calls[-1].verdict = Verdict.REJECTED
            calls[stage.check.pick("", [*earlier, reply])].verdict = verdict
            break
        earlier.append(reply)
    return calls


def served_score(calls):
    return 0 if served(calls) is None else calls[served(calls)].score


def served(calls):
    accepted = [at for at, call in enumerate(calls) if call.verdict is Verdict.ACCEPTED]
    texts = [at for at, call in enumerate(calls) if call.finished and not call.tool_call]
    return max(accepted or texts, default=None)
