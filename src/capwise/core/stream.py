"""A streamed reply, put back together with every field that it had, known or not."""

import io
from collections.abc import Mapping
from typing import Any

from capwise.core.completion import as_dict, as_list, first_choice
from capwise.core.request import content_text

TEXTS = ("content", "reasoning", "reasoning_content")
_ALWAYS_IN_PIECES = {*TEXTS, "refusal", "arguments", "transcript", "text", "thinking", "summary"}
_THOUGHTS = ("thinking_blocks", "reasoning_details")  # LiteLLM's and OpenRouter's


class _Text(io.StringIO):
    """A string that comes in pieces. One that every chunk repeats, such as a role, is a label: kept once."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._may_be_label = name not in _ALWAYS_IN_PIECES
        self._first = ""

    def add(self, piece: str) -> None:
        self._first = self._first or piece
        self._may_be_label &= piece in ("", self._first)
        self.write(piece)

    def __str__(self) -> str:
        return self._first if self._may_be_label else self.getvalue()


class StreamedCompletion:
    """Adds up a stream's chunks as they come, keeping only what they say."""

    def __init__(self) -> None:
        self._top: dict[str, Any] = {}
        self._choice: dict[str, Any] = {}
        self._message: dict[str, Any] = {}
        self._other_parts: list[Any] = []
        self._call_at: dict[int | None, dict[str, Any]] = {}

    def add(self, chunk: Mapping[str, Any]) -> None:
        self._top |= {key: value for key, value in chunk.items() if value is not None}
        choice = dict(first_choice(chunk))
        delta = dict(as_dict(choice.pop("delta", None)))
        _merge(self._choice, {"logprobs": choice.pop("logprobs", None)})
        self._choice |= {key: value for key, value in choice.items() if value}
        for part in as_list(delta.pop("tool_calls", None)):
            self._add_to_call(as_dict(part))
        for name in _THOUGHTS:
            for block in as_list(delta.pop(name, None)):
                _add_thought(self._message.setdefault(name, []), as_dict(block))
        if isinstance(parts := delta.get("content"), list):
            self._other_parts += [part for part in parts if as_dict(part).get("text") is None]
            delta["content"] = content_text(parts)
        _merge(self._message, delta)

    @property
    def finished(self) -> bool:
        return "finish_reason" in self._choice

    def text(self, name: str) -> str:
        """One of TEXTS, so far."""
        return str(self._message.get(name, ""))

    def body(self) -> dict[str, Any]:
        """The completion so far, for `read_completion`."""
        text = self.text("content")
        content = [*self._other_parts, {"type": "text", "text": text}] if self._other_parts else text or None
        message = {**_joined(self._message), "role": "assistant", "content": content}
        choice = {"index": 0, "finish_reason": None, **_joined(self._choice), "message": message}
        return {**self._top, "object": "chat.completion", "choices": [choice]}

    def _add_to_call(self, part: dict[str, Any]) -> None:
        index = part["index"] if isinstance(part.get("index"), int) else None
        call = self._call_at.get(index)
        # Gemini gives parallel calls no index, or the same one: there, a name begins the next call.
        another = part["id"] != (call or {}).get("id") if part.get("id") else index is None
        if call is None or (another and as_dict(part.get("function")).get("name")):
            call = {"id": part.get("id"), "type": part.get("type") or "function"}
            if call["type"] == "function":
                call["function"] = {"name": "", "arguments": ""}
            self._message.setdefault("tool_calls", []).append(call)
        self._call_at[index] = self._call_at[None] = call
        call["id"] = call["id"] or part.get("id") or call["id"]
        _merge(call, {key: value for key, value in part.items() if key not in ("index", "id", "type")})


def _add_thought(blocks: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """A block of thinking comes in pieces and ends with its signature. An encrypted one comes whole."""
    last = blocks[-1] if blocks else {}
    same = bool(last) and all(str(last.get(key)) == str(piece[key]) for key in {"type", "index"} & {*piece})
    if not same or str(last.get("signature", "")) or "data" in piece:
        blocks.append(last := {})
    elif piece.get("signature") and piece.get("thinking") == str(last.get("thinking")):
        piece = {**piece, "thinking": ""}  # LiteLLM repeats the whole text beside the signature
    _merge(last, piece)


def _merge(whole: dict[str, Any], delta: Mapping[str, Any]) -> None:
    """Strings and lists grow, objects are merged, and of anything else the last one stands."""
    for name, piece in delta.items():
        if isinstance(piece, str):
            if not isinstance(whole.get(name), _Text):
                whole[name] = _Text(name)
            whole[name].add(piece)
        elif isinstance(piece, dict):
            whole[name] = as_dict(whole.get(name))
            _merge(whole[name], piece)
        elif isinstance(piece, list):
            whole[name] = as_list(whole.get(name))
            whole[name] += piece
        elif piece is not None:
            whole[name] = piece


def _joined(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _joined(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_joined(item) for item in value]
    return str(value) if isinstance(value, _Text) else value
