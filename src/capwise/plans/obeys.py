"""The check that a request brings with it: its own response format, tools and tool choice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from capwise.core.completion import as_dict
from capwise.core.request import Request
from capwise.plans.check import Check, Reply, ToolCall, strict_json
from capwise.plans.rules import calls_of, text_of
from capwise.plans.schema import all_fit


@dataclass(frozen=True)
class ObeysRequest(Check):
    kind: Literal["request"] = field(default="request", kw_only=True)

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        request = reply.request or Request.of(question)
        needed, names = _tool_choice(request)
        if calls_of(reply):
            return all(call.name in names for call in reply.tool_calls) and _calls_fit(
                reply.tool_calls, request
            )
        if needed or request.response_format not in ("json_object", "json_schema"):
            return not needed
        try:  # as the client will read it: a code fence or a word before it would break that
            value = strict_json(text_of(reply))
        except ValueError:
            return False
        if request.response_format == "json_object":
            return isinstance(value, dict)
        schema = as_dict(request.body["response_format"].get("json_schema")).get("schema")
        return all_fit([(schema, value)])

    def reads_tool_calls(self) -> bool:
        return True

    def describe(self) -> str:
        return "it obeys the request's format and tools"


def constrains(request: Request) -> bool:
    """Whether the request holds anything for this check to read."""
    return bool(request.tools) or request.response_format != "text"


def _tool_choice(request: Request) -> tuple[bool, set[str]]:
    """Whether a tool must be called, and those that may be."""
    choice = request.body.get("tool_choice")
    listed = request.body.get("tools")
    offered = {*request.tools, *map(_name, listed if isinstance(listed, list) else ())}
    if not isinstance(choice, dict):
        return choice in ("required", "any"), set() if choice == "none" else offered
    if allowed := as_dict(choice.get("allowed_tools")):
        return allowed.get("mode") == "required", offered & set(map(_name, allowed.get("tools") or ()))
    return True, offered & {_name(choice)}


def _name(tool: object) -> str:
    given = as_dict(tool)
    return str(as_dict(given.get("function") or given.get("custom") or given).get("name"))


def _calls_fit(calls: Sequence[ToolCall], request: Request) -> bool:
    typed = [call for call in calls if call.name in request.tools]  # a custom tool's input is free text
    objects = all(isinstance(call.arguments, dict) for call in typed)
    return objects and all_fit((request.tools[call.name].get("parameters"), call.arguments) for call in typed)
