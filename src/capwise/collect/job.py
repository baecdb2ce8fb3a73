"""What a collection is asked to do, as a list of calls and then as rows of the outcome table."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from capwise.collect import pins
from capwise.collect.calls import Call
from capwise.collect.journal import Journal
from capwise.collect.questions import Questions
from capwise.core.completion import Completion
from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.core.wording import count
from capwise.endpoints.chat import digest
from capwise.endpoints.config import ModelConfig

MAX_CALLS = 5_000_000
MAX_CAP = 10_000_000
_OF_THE_CACHE = ("cost_usd", "cache_write_1h_tokens", "cached_audio_tokens")


@dataclass(frozen=True)
class Job:
    questions: Questions
    models: Mapping[str, ModelConfig]
    caps: Sequence[int]
    sweep: bool = False
    repeats: int = 1
    logprobs: bool = False

    def __post_init__(self) -> None:
        if not self.models:
            raise CapwiseError(
                "There is no model to call: give --model, or a [models.NAME] table in --config."
            )
        if not self.caps or not all(0 < cap <= MAX_CAP for cap in self.caps):
            raise CapwiseError(f"--caps must be whole numbers from 1 to {MAX_CAP:,}, such as 64,256.")
        if not 0 < self.size <= MAX_CALLS:
            raise CapwiseError(f"That is {self.size:,} calls, and a run makes from 1 to {MAX_CALLS:,}.")
        if all(number == len(self.questions.chats) for number in self._barred().values()):
            raise CapwiseError(f"No question's {pins.COLUMN} has any of these models, so none can be asked.")

    @property
    def warnings(self) -> tuple[str, ...]:
        barred = (
            f"{name} is not sent {count(number, 'question')}, whose {pins.COLUMN} leave it out."
            for name, number in self._barred().items()
            if number
        )
        return (*self.questions.warnings, *barred)

    @property
    def called_caps(self) -> list[int]:
        return sorted(set(self.caps)) if self.sweep else [max(self.caps)]

    @property
    def derived_caps(self) -> list[int]:
        return sorted(set(self.caps) - set(self.called_caps))

    @property
    def size(self) -> int:
        return len(self.questions.chats) * len(self.models) * len(self.called_caps) * self.repeats

    def calls(self, block: int = 1) -> list[Call]:
        """Each model is asked a `block` of conversations before any model goes on to the next block."""
        questions = self.questions
        bodies = ({**chat, "logprobs": True} if self.logprobs else chat for chat in questions.chats)
        chats = dict(zip(questions.table["question_id"], bodies, strict=True))
        return [
            Call(
                question_id,
                chats[question_id],
                name,
                model,
                cap,
                repeat,
                conversation=conversation.question_ids[0],
            )
            for start in range(0, len(questions.conversations), block)
            for name, model in self.models.items()
            for conversation in questions.conversations[start : start + block]
            for question_id in conversation.question_ids
            if pins.allows(questions.pinned, question_id, [name])
            for cap in self.called_caps
            for repeat in range(self.repeats)
        ]

    def _barred(self) -> dict[str, int]:
        """By model, how many questions it may not be sent."""
        pinned = self.questions.pinned
        asked = [pinned[name] for name in self.questions.table["question_id"] if name in pinned]
        return {model: sum(model not in allowed for allowed in asked) for model in self.models}

    def with_questions(self, rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
        """Rows that have a question_id, joined to their questions' columns, in the questions' order."""
        ordered = (
            pd.DataFrame(rows).astype({"question_id": "str"}).sort_values(["model", "max_tokens", "repeat"])
        )
        if "time" in self.questions.table:  # when a client asked is what decides if a cache still holds
            ordered = ordered.drop(columns="time", errors="ignore")
        return self.questions.table.merge(ordered, on="question_id")


def settings_row(call: Call) -> dict[str, Any]:
    model = call.model
    return {
        "question_id": call.question_id,
        "model": call.name,
        "max_tokens": call.cap,
        "repeat": call.repeat,
        "model_id": model.model,
        "base_url": model.base_url,
        "temperature": model.extra_body.get("temperature", model.temperature),
        "thinking": None if model.thinking is None else "on" if model.thinking else "off",
        "prompt_hash": digest([model.system, model.prompt])[:12],
        "extra_body": json.dumps(model.extra_body, sort_keys=True) if model.extra_body else None,
    }


def reply_columns(reply: Completion, price: Price | None) -> dict[str, Any]:
    """The columns of an outcome table that come from the reply."""
    return {
        "response": reply.text,
        "reasoning": reply.reasoning,
        "tool_calls": json.dumps(reply.tool_calls) if reply.tool_calls else None,
        "finish_reason": reply.finish_reason,
        "refused": reply.refused or None,
        "logprob": reply.logprob,
        "reply_media": reply.media,
        **reply.charges,
        "input_tokens": reply.input_tokens,
        "output_tokens": reply.output_tokens,
        "reasoning_tokens": reply.reasoning_tokens,
        "cached_input_tokens": reply.cached_input_tokens,
        "cache_write_tokens": reply.cache_write_tokens or None,
        "tokens_estimated": reply.tokens_estimated,
        "latency_s": reply.latency_s,
        "cost_usd": reply.bill(price),
        "served_model": reply.served_model,
        "error": reply.error,
    }


def as_if_cold(
    answered: Sequence[tuple[Call, Completion]], journal: Journal
) -> Iterator[tuple[Call, Completion]]:
    """A question's second call finds the prompt cache warmed by its first, which no deployment would."""
    coldest: dict[tuple[str, str], Completion] = {}
    for entry in journal.entries:
        first = coldest.get(key := (entry.question_id, entry.model))
        if not entry.reply.failed and (
            not first or entry.reply.cached_input_tokens < first.cached_input_tokens
        ):
            coldest[key] = entry.reply
    for call, reply in answered:
        cold = coldest.get((call.question_id, call.name), reply)
        if cold.cached_input_tokens < reply.cached_input_tokens:
            written = min(cold.cache_write_tokens, reply.input_tokens - cold.cached_input_tokens)
            # The server's own figure is for the warm call.
            charges = {name: value for name, value in reply.charges.items() if name not in _OF_THE_CACHE}
            charges |= {name: cold.charges[name] for name in _OF_THE_CACHE[1:] if name in cold.charges}
            reply = replace(
                reply,
                cached_input_tokens=cold.cached_input_tokens,
                cache_write_tokens=written,
                charges=charges,
            )
        yield call, reply
