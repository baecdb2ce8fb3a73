"""The text in chat messages."""

from collections.abc import Iterable


def content_text(content: object) -> str:
    """The text of a message's content, whether that is a string or a list of parts."""
    if isinstance(content, list):
        texts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def question_text(messages: Iterable[object]) -> str:
    """The last user message: all that a policy reads."""
    asked = [message for message in messages if isinstance(message, dict) and message.get("role") == "user"]
    return content_text(asked[-1].get("content")) if asked else ""
