"""What each maker's models write in a tool loop, and what their servers refuse in a history."""

import re

from tests.upstream import completion, error

GEMINI, CLAUDE, DEEPSEEK = "gemini-3-flash-preview", "claude-sonnet-4-5", "deepseek-reasoner"
MISTRAL, GPT, QWEN = "mistral-large-latest", "gpt-4o", "qwen3-32b"
MODELS = (GEMINI, CLAUDE, DEEPSEEK, MISTRAL, GPT, QWEN)

_IDS = {MISTRAL: r"[A-Za-z0-9]{9}", CLAUDE: r"[A-Za-z0-9_-]+", GPT: r".{1,40}"}


def step(model, number):
    """The assistant's message with two parallel tool calls, and their results."""
    ids = {
        GEMINI: "",
        CLAUDE: "toolu_01{}{}",
        DEEPSEEK: "functions.f:{1}",
        MISTRAL: "Ab{:06}{}",
        GPT: "call_{}{}",
        QWEN: "chatcmpl-tool-{:031}{}",
    }[model]
    function = {"name": "f", "arguments": "{}"}
    calls = [{"id": ids.format(number, at), "type": "function", "function": function} for at in (0, 1)]
    message = {"role": "assistant", "content": None, "tool_calls": calls}
    if model == GEMINI:
        calls[0]["extra_content"] = {"google": {"thought_signature": "by-gemini"}}
    if model in (CLAUDE, DEEPSEEK, QWEN):
        message["reasoning_content"] = "Let me look."
    if model == CLAUDE:
        message["thinking_blocks"] = [{"type": "thinking", "thinking": "Let me look.", "signature": "signed"}]
    return [message, *({"role": "tool", "tool_call_id": call["id"], "content": "12:00"} for call in calls)]


def objection(model, messages):
    """Why the model's server would answer 400, if it would."""
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    ids = [call["id"] for call in calls]
    if ids != [message["tool_call_id"] for message in messages if message["role"] == "tool"]:
        return "A tool's result does not answer its call."
    if not all(re.fullmatch(_IDS.get(model, ".*"), one) for one in ids):
        return "A tool call's id is malformed."
    if model == CLAUDE and len(set(ids)) < len(ids):
        return "tool_use ids must be unique."
    if model != GEMINI and any("extra_content" in call for call in calls):
        return "Extra inputs are not permitted."
    for message in (message for message in messages if message.get("tool_calls")):
        signature = (
            message["tool_calls"][0].get("extra_content", {}).get("google", {}).get("thought_signature")
        )
        if model == GEMINI and signature not in ("by-gemini", "skip_thought_signature_validator"):
            return "This function call lacks its thought_signature."
        if model == DEEPSEEK and not message.get("reasoning_content"):
            return "The reasoning_content must be passed back."
        if model != CLAUDE and "thinking_blocks" in message:
            return "Extra inputs are not permitted."
        if model == MISTRAL and "reasoning_content" in message:
            return "Extra inputs are not permitted."
    return None


def strict(request):
    """For `Upstream.respond`."""
    reason = objection(request.body["model"], request.body["messages"])
    return error(400, reason) if reason else completion("At noon.", model=request.body["model"])
