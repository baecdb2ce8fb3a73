"""A chat request: what a policy reads, and what every way of running it must read alike."""

import hashlib
import json
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from capwise.core.arm import MAX_CAP
from capwise.core.errors import CapwiseError
from capwise.core.size import text_size
from capwise.core.tokens import estimate_tokens

CAP_FIELDS = ("max_tokens", "max_completion_tokens")
# What is asked. The rest of a body, such as the model, the cap and the temperature, is how it is asked.
_CONTENT = ("messages", "tools", "tool_choice", "response_format")

# The names under which a column or a request's metadata says which conversation it belongs to.
CONVERSATION_KEYS = ("conversation_id", "session_id", "thread_id")

MAX_MESSAGES = 20_000
MAX_NESTING = 100  # under that of the files which a request is written to

_SORTED_JSON = json.JSONEncoder(sort_keys=True, default=str)

RequestLike: TypeAlias = "Request | str | Sequence[Mapping[str, Any]] | Mapping[str, Any]"


class InvalidParameter(CapwiseError):
    def __init__(self, param: str, fault: str) -> None:
        super().__init__(f"'{param}' {fault}.")
        self.param = param


@dataclass(frozen=True, eq=False)
class Request:
    body: Mapping[str, Any]

    @classmethod
    def of(cls, given: RequestLike) -> "Request":
        """From a question, a list of messages, or a chat body."""
        if isinstance(given, Request):
            return given
        if isinstance(given, str):
            return cls({"messages": [{"role": "user", "content": given}]})
        body = given if isinstance(given, Mapping) else {"messages": list(given)}
        require_messages(body)
        require_shallow(body)
        return cls(body)

    @property
    def messages(self) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = self.body["messages"]
        return messages

    @cached_property
    def question(self) -> str:
        return question_text(self.messages)

    @cached_property
    def system(self) -> str:
        own = (message for message in self.messages if message["role"] in ("system", "developer"))
        return "\n".join(content_text(message.get("content")) for message in own)

    @cached_property
    def tools(self) -> dict[str, Mapping[str, Any]]:
        """Each tool's `function` object, by its name."""
        listed = self.body.get("tools")
        tools = (tool for tool in listed if isinstance(tool, dict)) if isinstance(listed, list) else ()
        functions = (tool["function"] if isinstance(tool.get("function"), dict) else tool for tool in tools)
        return {str(function.get("name", function.get("type"))): function for function in functions}

    @property
    def response_format(self) -> str:
        """text, json_object or json_schema."""
        asked = self.body.get("response_format")
        return str(asked.get("type", "text")) if isinstance(asked, dict) else "text"

    @cached_property
    def attachments(self) -> tuple[str, ...]:
        """The type of each content part that is not text, such as image_url."""
        parts = (part for m in self.messages if isinstance(m.get("content"), list) for part in m["content"])
        others = (part for part in parts if part.get("text") is None and part.get("refusal") is None)
        return tuple(str(part.get("type")) for part in others)

    @cached_property
    def metadata(self) -> Mapping[str, Any]:
        """An object, also if it was sent as JSON in a string. Anything else is under the key ""."""
        given = parsed(self.body.get("metadata"))
        if isinstance(given, Mapping):
            return given
        return {"": given} if given else {}

    @cached_property
    def input_tokens(self) -> int:
        """An estimate, which leaves out attachments."""
        return estimate_input_tokens(self.body)

    @cached_property
    def size(self) -> int:
        """The count that a policy decides by. It leaves out attachments too."""
        return sum(map(text_size, input_texts(self.body)))

    @cached_property
    def draw(self) -> float:
        """From 0 to 1, and the same wherever the request is seen. It skips metadata, which gateways add."""
        turns = [(m["role"], clean_question(content_text(m.get("content")))) for m in self.messages]
        content = json.dumps([turns, sorted(self.tools), self.response_format])
        return int.from_bytes(hashlib.sha256(content.encode()).digest()[:6]) / 2**48

    @cached_property
    def opening(self) -> "Request":
        """Up to the first user message: what every call of a conversation starts with."""
        end = next((at + 1 for at, message in enumerate(self.messages) if message["role"] == "user"), None)
        if end in (None, len(self.messages)):
            return self
        return Request({**self.body, "messages": self.messages[:end]})

    @property
    def named_conversation(self) -> str | None:
        """The id that the metadata gives its conversation."""
        named = (self.metadata.get(key) for key in CONVERSATION_KEYS)
        return next((str(value) for value in named if value not in (None, "")), None)

    @cached_property
    def conversation_id(self) -> str:
        """The id in the metadata, or else a hash of the opening: the same in all its calls."""
        return self.named_conversation or f"{int(self.opening.draw * 2**48):012x}"

    @property
    def turns(self) -> list[str]:
        """Each message in one spelling, whether its text came as a string or in parts."""
        return [_turn(message) for message in self.messages]

    @cached_property
    def id(self) -> str:
        """Equal for equal requests, metadata included. That of a lone question is a hash of its text."""
        turns, rest = self.turns, {name: value for name, value in self._kept.items() if name != "messages"}
        alone = not rest and turns == [_turn({"role": "user", "content": self.question})]
        return question_id(self.question if alone else "\n".join([*turns, _spelled(rest)]))

    def with_metadata(self, added: Mapping[str, Any]) -> "Request":
        """The request's own values stand."""
        return Request({**self.body, "metadata": {**added, **self.metadata}}) if added else self

    def to_json(self) -> str:
        """The request as an outcome table holds it. Keys keep their order, which a schema's reply follows."""
        text = json.dumps(self._kept, ensure_ascii=False, separators=(",", ":"), default=str)
        return text.encode("utf-8", "replace").decode()  # UTF-8 cannot hold half of a surrogate pair

    @property
    def _kept(self) -> dict[str, Any]:
        return {name: self.body[name] for name in (*_CONTENT, "metadata") if self.body.get(name)}


def _turn(message: Mapping[str, Any]) -> str:
    content = message.get("content")
    attached = [part for part in content if part.get("text") is None] if isinstance(content, list) else []
    rest = [attached, message.get("tool_calls") or []]
    return (
        f"{message['role']}\0{clean_question(content_text(content))}\0{_spelled(rest) if any(rest) else ''}"
    )


def _spelled(value: object) -> str:
    return _SORTED_JSON.encode(_without_nulls(value))


def _without_nulls(value: object) -> object:
    """Parquet and SDKs add those to objects."""
    if isinstance(value, dict):
        return {str(key): _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list | tuple) else value


def content_text(content: object) -> str:
    """The text of a message's content, whether that is a string or a list of parts."""
    if isinstance(content, list):
        texts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def question_text(messages: Iterable[object]) -> str:
    """The last user message."""
    asked = [message for message in messages if isinstance(message, dict) and message.get("role") == "user"]
    return content_text(asked[-1].get("content")) if asked else ""


def clean_question(question: str) -> str:
    """One spelling, whatever system the text was typed on."""
    return unicodedata.normalize("NFC", question.strip().replace("\r\n", "\n"))


def question_id(question: str) -> str:
    """The id of a question that came without one."""
    return hashlib.sha256(clean_question(question).encode("utf-8", "replace")).hexdigest()[:16]


def estimate_input_tokens(body: Mapping[str, Any]) -> int:
    return sum(estimate_tokens(text) for text in input_texts(body))


def input_texts(body: Mapping[str, Any]) -> list[str]:
    messages = body["messages"]
    structured = [body.get("tools"), body.get("response_format"), *(m.get("tool_calls") for m in messages)]
    texts = [clean_question(content_text(message.get("content"))) for message in messages]
    return texts + [json.dumps(value) for value in structured if value]


def require_messages(body: Mapping[str, Any]) -> list[dict[str, Any]]:
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages:
        raise InvalidParameter("messages", "must be a list with at least one message")
    if len(messages) > MAX_MESSAGES:
        raise InvalidParameter("messages", f"has {len(messages):,}, over the limit of {MAX_MESSAGES:,}")
    for position, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise InvalidParameter(f"messages[{position}]", "must be an object with a role")
        content = message.get("content")
        if not (
            all(map(_is_part, content)) if isinstance(content, list) else isinstance(content, str | None)
        ):
            raise InvalidParameter(f"messages[{position}].content", "must be text or a list of content parts")
    return messages


def require_shallow(body: Mapping[str, Any]) -> None:
    for name, value in body.items():
        if _too_deep(value):
            raise InvalidParameter(str(name)[:100], f"is nested over the limit of {MAX_NESTING} levels")


def _too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        holders = [one for one in level if isinstance(one, dict | list | tuple)]
        if not holders:
            return False
        level = [item for one in holders for item in (one.values() if isinstance(one, dict) else one)]
    return True


def parsed(value: Any) -> Any:
    """The object or list that a string holds as JSON, since clients put those in metadata. Else the value."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            if not _too_deep(held := json.loads(value)):
                return held
    return value


def folded(text: object) -> str:
    """One spelling of a metadata key or value, whatever its case."""
    return unicodedata.normalize("NFKC", str(text)).strip().casefold()


def without_metadata(body: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """`keys` are meant for the policy. Providers refuse metadata, and OpenAI takes it only with `store`."""
    sent, own = dict(body), {*map(folded, keys), CONVERSATION_KEYS[0]}
    if isinstance(given := parsed(body.get("metadata")), Mapping) and not body.get("store"):
        del sent["metadata"]
        if rest := {key: value for key, value in given.items() if folded(key) not in own}:
            sent["metadata"] = rest
    return sent


def client_cap(body: Mapping[str, Any]) -> int | None:
    for name in CAP_FIELDS:
        if (cap := body.get(name)) is not None and (type(cap) is not int or not 1 <= cap <= MAX_CAP):
            raise InvalidParameter(name, f"must be a whole number from 1 to {MAX_CAP:,}")
    return smaller_cap(*map(body.get, CAP_FIELDS))


def smaller_cap(*caps: int | None) -> int | None:
    return min(filter(None, caps), default=None)


def _is_part(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str | None)
