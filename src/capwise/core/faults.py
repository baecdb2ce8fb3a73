"""Why a call failed, from an endpoint's error. The status alone does not say: servers differ."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal

# account: no call can succeed (key, credit).     unreachable: nothing was sent, or there is no such model.
# request: this request is refused.               busy: a status that is worth another try.
# lost: timed out or cut, and perhaps billed.     broken: status 200, but an error or an abort.
# unknown: text with no finish reason and no usage, which may or may not be whole.
Fault = Literal["account", "unreachable", "request", "busy", "lost", "broken", "unknown"]

OVERFLOW = "context_length_exceeded"
# Errors that are the model's outcome and no failure of the call: OpenAI's, Groq's and Azure's.
CAP_SPENT = ("could not finish the message because max_tokens", "max completion tokens reached")
MALFORMED = ("json_validate_failed", "tool_use_failed")
FILTERED = ("content_filter", "content_policy_violation")

_ACCOUNT_LABELS = {
    *("401", "402", "insufficient_quota", "invalid_api_key", "authentication_error", "billing_error"),
    *("account_deactivated", "billing_not_active", "billing_hard_limit_reached", "arrearage"),
}
# Not "quota" or "billing": Gemini uses both words for a limit by the minute.
_DEAD_ACCOUNT = (
    r"(credit )?balance is too low|insufficient (account )?(balance|credits?|funds)",
    r"(any|no|out of|all available) credits|spending limit|api usage limits",
    r"(incorrect|invalid)[ _](x-)?api[ _-]key",
    r"api[ _]key[ _](is |has |was )?(been )?(not valid|invalid|expired|revoked|reported as leaked)",
    r"(account|organization|consumer) (\S+ )?(is|has been|was) (disabled|deactivated|suspended)",
)
_OVERFLOWS = re.compile(
    r"maximum (context|prompt) length|(prompt|input) is too long|contextwindowexceeded|exceed_context_size"
    r"|(exceed|longer than).{0,40}context[ _](window|length|size|limit)"
    r"|context[ _](window|length|size|limit).{0,20}exceed"
    r"|input token count.{0,40}exceeds|exceeded model token limit|longer than the maximum model length"
)
_NEEDS_RESPONSES = re.compile(r"tools with reasoning\w* are not supported")
_NEEDS_RESPONSES_REMEDY = (
    'Set reasoning_effort to "none", or put a LiteLLM proxy in front of this model as its base_url: '
    "that moves such calls to the Responses API."
)
_LABEL = re.compile(r"[A-Za-z][\w.\[\]-]{0,99}", re.ASCII)
_MAX_ERROR_CHARS = 500
_MAX_READ_CHARS = 10_000
_WORDLIKE_KEY_CHARS = 8


@dataclass(frozen=True)
class Problem:
    """An endpoint's error about `request`. `key` is the one that was sent, which servers echo."""

    status: int
    data: object
    request: Mapping[str, Any]
    key: str | None = None

    @property
    def fields(self) -> Mapping[str, Any]:
        """Most servers nest them under `error`. Gemini puts that in a list, and xAI has only text there."""
        body = self.data[0] if isinstance(self.data, list) and self.data else self.data
        if not isinstance(body, dict):
            return {"message": body}
        error = body.get("error")
        return error if isinstance(error, dict) else {"message": error, **body}

    @property
    def fault(self) -> Fault:
        labels = (self.status, self.fields.get("code"), self.fields.get("type"))
        if _ACCOUNT_LABELS.intersection(str(label).lower() for label in labels):
            return "account"
        if self.status < 500 and self._says(*_DEAD_ACCOUNT):
            return "account"
        if self.code == OVERFLOW or "request too large" in self._text:  # as a 429, no wait would help it
            return "request"
        if self.status == 200:
            return "broken"
        if self.status in (408, 409, 429) or self.status >= 500:
            return "busy"
        return "unreachable" if self.status == 404 else "request"

    @property
    def code(self) -> str | None:
        """Clients shorten their history on OVERFLOW, which many servers say only in words."""
        return OVERFLOW if _OVERFLOWS.search(self._text) else self._label("code")

    @property
    def param(self) -> str | None:
        return self._label("param")

    @property
    def message(self) -> str:
        said = self._without_key(str(self.fields.get("message") or self.data))
        said = " ".join(said.split())[:_MAX_ERROR_CHARS].encode(errors="replace").decode()
        return f"{said} {_NEEDS_RESPONSES_REMEDY}" if _NEEDS_RESPONSES.search(self._text) else said

    @property
    def spent_the_cap(self) -> bool:
        return self.status == 400 and self._says(*CAP_SPENT)

    @property
    def refuses_max_tokens(self) -> bool:
        """Whether the model takes its cap only as `max_completion_tokens`."""
        labelled = self.fields.get("code") == "unsupported_parameter" and self.param == "max_tokens"
        worded = "max_tokens" in self._text and "supported" in self._text
        return self.status == 400 and (labelled or (worded and self._says("max_completion_tokens")))

    @property
    def _text(self) -> str:
        return str(self.data)[:_MAX_READ_CHARS].lower()

    def _says(self, *patterns: str) -> bool:
        """In the server's own words: one that only quotes the request says nothing about other requests."""
        found = {match[0] for pattern in patterns for match in re.finditer(pattern, self._text)}
        sent = json.dumps(self.request, default=str).lower() if found else ""
        return any(words not in sent for words in found)

    def _label(self, name: str) -> str | None:
        label = self.fields.get(name)
        return self._without_key(label) if isinstance(label, str) and _LABEL.fullmatch(label) else None

    def _without_key(self, text: str) -> str:
        if not self.key:
            return text
        edge = r"\b" if len(self.key) < _WORDLIKE_KEY_CHARS else ""
        return re.sub(edge + re.escape(self.key) + edge, "[key]", text)


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    """`retry-after-ms` comes first. `retry-after` holds seconds or a date."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            if 0 <= (seconds := float(headers.get(name, "")) / per_second) < 1e9:
                return seconds
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0.0)
    return None
