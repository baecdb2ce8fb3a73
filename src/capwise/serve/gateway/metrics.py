"""Prometheus metrics. Labels come from the policy, never from a client."""

from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from capwise.policy.decisions import Record

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    """With several workers, each writes its counts to `folder`, and whichever is asked adds them up."""

    def __init__(self, folder: Path | None) -> None:
        own = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="capwise", registry=own)

        self._requests = counter("requests", "Requests taken on.", "group", "status")
        self._escalations = counter("escalations", "Requests that went past their first stage.")
        self._failovers = counter("failovers", "Requests that went past a failing model.")
        self._over_budget = counter("over_budget", "Requests served while even the cheapest point was over.")
        self._uncounted = counter("uncounted_usd", "Spend on outsized requests that the budget left out.")
        self._unfamiliar = counter("unfamiliar", "Questions unlike those that the policy was fitted on.")
        self._calls = counter("calls", "Upstream calls.", "model", "result")
        self._cost = counter("cost_usd", "Spend in dollars.", "group", "model", "estimated")
        self._tokens = counter("tokens", "Tokens billed.", "model", "direction")
        self._latency = Histogram(
            "capwise_request_seconds", "Time to a whole reply.", ["group"], registry=own, buckets=_SECONDS
        )
        self.unpriced = counter("unpriced_calls", "Calls left out of the spend, for lack of a rate.", "model")
        self.refusals = counter("refusals", "Requests refused before any call.", "code")
        self.log_errors = counter("log_errors", "Records that the decision log did not take.")
        self.feedback = counter("feedback", "Labels stored.")
        self.mirrored = counter("mirrored", "Requests drawn for the mirror.", "result")
        self.mirror_cost = counter("mirror_cost_usd", "The mirror's spend in dollars.", "model")
        self._registry = own if folder is None else CollectorRegistry()
        if folder is not None:
            MultiProcessCollector(self._registry, str(folder))  # type: ignore[no-untyped-call]

    def count(self, record: Record) -> None:
        self._requests.labels(record.group, record.status).inc()
        self._latency.labels(record.group).observe(record.latency_s)
        if record.escalated:
            self._escalations.inc()
        if record.failover:
            self._failovers.inc()
        if record.over_budget:
            self._over_budget.inc()
        self._uncounted.inc(record.uncounted_usd)
        if record.familiar is False:
            self._unfamiliar.inc()
        for call in record.calls:
            self._calls.labels(call.model, call.result).inc()
            if call.cost_usd is None:
                self.unpriced.labels(call.model).inc()
            else:
                estimated = str(call.cost_estimated).lower()
                self._cost.labels(record.group, call.model, estimated).inc(call.cost_usd)
            self._tokens.labels(call.model, "input").inc(call.input_tokens)
            self._tokens.labels(call.model, "output").inc(call.output_tokens)

    def render(self) -> bytes:
        return generate_latest(self._registry)
