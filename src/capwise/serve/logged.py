"""Decision logs and their labels, as a table of requests and a table of conversations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.plans.flow import FINISHED
from capwise.policy.decisions import Call, Feedback, Record, read_records
from capwise.policy.policy import Policy
from capwise.serve.labels import read_labels

_FIGURES_OR_NONE = (
    *("cost_usd", "spend_usd", "latency_s", "escalated", "truncated", "exhausted", "unfamiliar", "failed"),
    *("operating_point", "limit_points", "confidence", "predicted_cost_usd"),
)


@dataclass(frozen=True)
class Traffic:
    """Each table is indexed by its id. NaN is missing: no label, no reply, or a cost that is unknown."""

    requests: pd.DataFrame
    conversations: pd.DataFrame  # without those that both groups answered


def read_traffic(
    logs: Sequence[Path],
    policy: Policy,
    since: datetime | None,
    labels: Path | pd.DataFrame | None,
    warnings: list[str],
) -> Traffic:
    feedback: list[Feedback] = []
    requests = _read_requests(logs, policy, since, feedback, warnings)
    given = read_labels(requests, feedback, labels, warnings)
    correct = pd.Series(given.requests, dtype=float).reindex(requests.index).where(requests["answered"])
    # As in the forecast, a cut reply is no success, whatever its label.
    requests["correct"] = correct.mask(correct.notna() & requests["unserved"], 0.0)
    return Traffic(requests, _conversations(requests, given.conversations, warnings))


def _read_requests(
    logs: Sequence[Path],
    policy: Policy,
    since: datetime | None,
    feedback: list[Feedback],
    warnings: list[str],
) -> pd.DataFrame:
    policy_id = policy.id
    start = since.astimezone() if since else None  # a time without a zone is local
    rows, others = {}, []
    for record in (record for path in logs for record in read_records(path, warnings, feedback)):
        if start and record.time < start:
            continue
        if record.policy_id == policy_id:
            rows[record.request_id] = _row(record)  # a record that two rotated files share counts once
        else:
            others.append(record.policy_id)
    written_by = ", ".join(sorted(set(others))[:3])
    if not rows:
        reason = f"; its requests were served by policy {written_by}" if others else ""
        raise CapwiseError(
            f"The log has no request for policy {policy_id}{' after --since' if since else ''}{reason}."
        )
    if others:
        warnings.append(f"Requests served by another policy ({written_by}) are left out: {len(others):,}.")
    requests = pd.DataFrame(list(rows.values()), index=list(rows))
    requests = requests.astype(dict.fromkeys(_FIGURES_OR_NONE, float))
    # A record that names no other point was served at the policy's own.
    as_saved = requests["operating_point"].isna() & requests["limit_points"].isna()
    if policy.max_drop_points is not None:
        requests.loc[as_saved, "limit_points"] = policy.max_drop_points
    return requests


def _conversations(requests: pd.DataFrame, labels: dict[str, float], warnings: list[str]) -> pd.DataFrame:
    """A conversation's success is its own label, or else the mean of its requests' labels.

    Its cost is all that was spent on it, also on requests that got no reply.
    """
    grouped = requests.groupby("conversation", sort=False)
    table = grouped[["correct", "limit_points"]].mean()
    table["correct"] = pd.Series(labels, dtype=float).reindex(table.index).fillna(table["correct"])
    table["conversation"] = table.index
    table["group"] = grouped["group"].first()
    table["latency_s"] = grouped["latency_s"].sum(min_count=1)
    table["cost_usd"] = grouped["spend_usd"].sum().where(grouped["spend_usd"].count() == grouped.size())
    in_both = grouped["group"].nunique() > 1
    if count := int(in_both.sum()):
        warnings.append(
            f"Conversations that both groups answered are left out of the figures by conversation: {count:,}."
        )
    return table[~in_both]


def _row(record: Record) -> dict[str, object]:
    """A request without a reply is missing data for the figures that describe replies."""
    results = {call.result for call in record.calls}
    # The client got an error though the last model did reply, since its tool call was rejected or cut.
    replied = bool(record.calls) and record.calls[-1].result not in ("failed", "cancelled")
    withheld = record.status == "failed" and replied and record.version >= 3
    of_replies = {
        "cost_usd": record.cost_usd,
        "latency_s": record.latency_s,
        "escalated": record.escalated,
        "truncated": bool(results & {"truncated", "loop"}),
        "exhausted": record.status == "exhausted" or withheld,
    }
    answered = record.status in ("accepted", "exhausted") or withheld
    return {
        **(of_replies if answered else dict.fromkeys(of_replies)),
        "time": record.time,
        "conversation": record.conversation_id or record.request_id,  # an older log has none
        "group": record.group,
        "plan": record.plan,
        "plan_id": record.plan_id,
        "operating_point": record.operating_point,
        "limit_points": record.max_drop_points,
        "confidence": record.confidence,
        "model": record.model,
        "predicted_cost_usd": record.predicted_cost_usd,
        "unfamiliar": None if record.familiar is None else not record.familiar,
        "failed": None if record.status == "cancelled" else not answered,
        "spend_usd": record.cost_usd,
        "estimated_usd": sum(call.cost_usd for call in record.calls if call.cost_estimated and call.cost_usd),
        "input_tokens": sum(call.input_tokens for call in record.calls),
        "cached_input_tokens": sum(call.cached_input_tokens for call in record.calls),
        "answered": answered,
        "unserved": withheld or results.isdisjoint(FINISHED),
        "at_cap": [call for call in record.calls if _near_cap(call)],
        "faulty": "failed" in results or record.failover,
        "over_budget": record.over_budget,
        "raised": "raised" in results,
        "client_capped": any(c.max_tokens == record.client_max_tokens is not None for c in record.calls),
    }


def _near_cap(call: Call) -> bool:
    return call.result == "truncated" or call.output_tokens + 1 >= (call.max_tokens or math.inf)
