"""OpenTelemetry's GenAI spans, in OTLP JSON."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from capwise.core.usage import read_usage
from capwise.readers.delimited import column_name
from capwise.readers.formats import chat
from capwise.readers.formats.calls import Call, Trace, chat_body
from capwise.readers.formats.common import dig, dig_dict, dig_list, first, number, parsed, whole_number

FORMAT = "OpenTelemetry"
_REMEDY = (
    "record them, with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only and "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental"
)
_CHATS = ("chat", "text_completion", "generate_content")
_CONVERSATION_IDS = ("gen_ai.conversation.id", "session.id", "conversation_id", "session_id")
# A chat body's parameters, each with its attributes.
_PARAMETERS = {
    **{name: (f"gen_ai.request.{name}",) for name in ("temperature", "top_p", "seed")},
    **{name: (f"gen_ai.request.{name}",) for name in ("frequency_penalty", "presence_penalty")},
    "stop": ("gen_ai.request.stop_sequences",),
    "service_tier": ("openai.request.service_tier", "gen_ai.openai.request.service_tier"),
    "reasoning_effort": ("gen_ai.request.reasoning_effort", "gen_ai.request.reasoning.level"),
}
_CONVENTIONS = ("gen_ai.", "openai.", "llm.", "server.", "error.", "exception.", "session.")
_ERROR = (2, "STATUS_CODE_ERROR")


@dataclass(frozen=True)
class _Span:
    trace: str
    id: str
    parent: str
    start_s: float | None
    end_s: float | None
    status: Mapping[str, Any]
    attributes: dict[str, Any]

    def get(self, *names: str) -> Any:
        return first(*map(self.attributes.get, names))


def is_batch(record: object) -> bool:
    return isinstance(record, dict) and not record.keys().isdisjoint(("resourceSpans", "resource_spans"))


def read(source: str, batches: Iterable[Mapping[str, Any]]) -> Trace:
    chats: dict[tuple[str, str], _Span] = {}  # an exporter may send a span twice
    conversations: dict[str, set[str]] = {}
    for span in (span for batch in batches for span in _spans(batch)):
        if named := span.get(*_CONVERSATION_IDS):
            conversations.setdefault(span.trace, set()).add(str(named))
        if _is_chat(span):
            chats[span.trace, span.id or str(len(chats))] = span
    # Where a framework and its SDK both recorded one call, the fuller span stands.
    for key, span in list(chats.items()):
        outer = chats.get((span.trace, span.parent))
        if outer and _tokens(outer) in (_tokens(span), (None, None)):
            fuller = _tokens(outer) == _tokens(span) and len(str(outer.attributes)) > len(
                str(span.attributes)
            )
            chats.pop(key if fuller else (span.trace, span.parent), None)
    calls = (_call(span, conversations.get(span.trace, set())) for span in chats.values())
    return Trace.of(FORMAT, source, calls, _REMEDY)


def _spans(batch: Mapping[str, Any]) -> Iterator[_Span]:
    for resource in dig_list(_field(batch, "resourceSpans")):
        for scope in dig_list(_field(resource, "scopeSpans")):
            for span in dig_list(scope, "spans"):
                ids = (str(_field(span, name) or "") for name in ("traceId", "spanId", "parentSpanId"))
                trace, own, parent = ids
                start, end = (number(_field(span, f"{side}TimeUnixNano")) for side in ("start", "end"))
                # Messages may be on an event, and not on the span itself.
                holders = (*dig_list(span, "events"), span)
                attributes = _pairs(pair for holder in holders for pair in dig_list(holder, "attributes"))
                times = start and start / 1e9, end and end / 1e9
                yield _Span(trace, own, parent, *times, dig_dict(span, "status"), attributes)


def _field(message: object, name: str) -> Any:
    """Protobuf's JSON allows snake case too."""
    return first(dig(message, name), dig(message, column_name(name)))


def _pairs(pairs: Iterable[object]) -> dict[str, Any]:
    return {str(dig(pair, "key")): _value(dig(pair, "value")) for pair in pairs}


def _value(wrapped: object) -> Any:
    """What lies in an object such as {"intValue": "7"}."""
    kind, value = next(iter(dig_dict(wrapped).items()), ("", None))
    if kind.startswith("array"):
        return [_value(item) for item in dig_list(value, "values")]
    if kind.startswith("kvlist"):
        return _pairs(dig_list(value, "values"))
    return whole_number(value) if kind.startswith("int") else value


def _is_chat(span: _Span) -> bool:
    """An agent's span may name a model and add up its calls' tokens too."""
    operation = span.get("gen_ai.operation.name", "llm.request.type")
    return operation in _CHATS or (operation is None and span.get("gen_ai.input.messages") is not None)


def _tokens(span: _Span) -> tuple[int | None, int | None]:
    usage = read_usage({"usage": span.attributes})
    return usage.input_tokens, usage.output_tokens


def _call(span: _Span, conversations: set[str]) -> Call:
    system = parsed(span.get("gen_ai.system_instructions"))
    asked: dict[str, Any] = {
        "messages": parsed(span.get("gen_ai.input.messages")),
        "system": [dig(part, "content") for part in system] if isinstance(system, list) else system,
        "tools": parsed(span.get("gen_ai.tool.definitions")),
    }
    # A schema is not recorded. Plain JSON mode is possible only where the messages say "JSON".
    if span.get("gen_ai.output.type") == "json" and "json" in str([asked["messages"], system]).lower():
        asked["response_format"] = {"type": "json_object"}
    cap = whole_number(span.get("gen_ai.request.max_tokens"))
    counts = {name: value for name, value in span.attributes.items() if ".usage." in name}
    tier = span.get(
        "openai.response.service_tier", "gen_ai.openai.response.service_tier", *_PARAMETERS["service_tier"]
    )
    host, of_trace = span.get("server.address"), min(conversations) if len(conversations) == 1 else None
    named = span.get(*_CONVERSATION_IDS)
    return Call(
        place=span.id,
        model=span.get("gen_ai.request.model", "gen_ai.response.model"),
        body=chat_body(asked, {name: span.get(*names) for name, names in _PARAMETERS.items()}),
        max_tokens=cap,
        conversation_id=str(named) if named else of_trace,
        time=span.start_s,
        usage=read_usage({"usage": counts, "service_tier": tier}),
        replies=_replies(span, cap),
        columns={
            "served_model": span.get("gen_ai.response.model"),
            "base_url": host and f"https://{host}",
            "latency_s": round(max(span.end_s - span.start_s, 0), 6) if span.start_s and span.end_s else None,
        },
        metadata={
            name: value for name, value in span.attributes.items() if not name.startswith(_CONVENTIONS)
        },
    )


def _replies(span: _Span, cap: int | None) -> list[dict[str, Any]]:
    if span.status.get("code") in _ERROR or span.get("error.type"):
        return [chat.error_columns(span.status.get("message") or span.get("error.type") or "It failed.", cap)]
    reasons = parsed(span.get("gen_ai.response.finish_reasons"))
    reasons = reasons if isinstance(reasons, list) else [reasons]
    messages = dig_list(parsed(span.get("gen_ai.output.messages")))
    replies = [
        chat.message_columns(message) | {"finish_reason": dig(reasons, at) or dig(message, "finish_reason")}
        for at, message in enumerate(messages)
    ]
    return replies or [{"finish_reason": dig(reasons, 0)}]
