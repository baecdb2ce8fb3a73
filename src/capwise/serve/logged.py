"""Decision logs and their labels, as one table of requests."""

import math
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.plans.flow import FINISHED
from capwise.policy.decisions import Call, Feedback, Record, read_records
from capwise.readers.cells import labels as read_labels_column
from capwise.readers.cells import scores
from capwise.readers.sheets import read_sheet, require_columns, where


def read_requests(
    logs: Sequence[Path],
    policy_id: str,
    since: datetime | None,
    labels: Path | pd.DataFrame | None,
    warnings: list[str],
) -> pd.DataFrame:
    """A row for each request that the policy took on, indexed by its id."""
    feedback: list[Feedback] = []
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
    return requests.assign(correct=_correct(requests, feedback, labels, warnings))


def _row(record: Record) -> dict[str, object]:
    """A request without a reply is missing data for the figures that describe replies."""
    results = {call.result for call in record.calls}
    of_replies = {
        "cost_usd": record.cost_usd,
        "latency_s": record.latency_s,
        "escalated": record.escalated,
        "truncated": bool(results & {"truncated", "loop"}),
        "exhausted": record.status == "exhausted",
    }
    answered = record.status in ("accepted", "exhausted")
    return {
        **(of_replies if answered else dict.fromkeys(of_replies)),
        "time": record.time,
        "group": record.group,
        "plan": record.plan,
        "plan_id": record.plan_id,
        "operating_point": record.operating_point,
        "model": record.model,
        "predicted_cost_usd": record.predicted_cost_usd,
        "unfamiliar": None if record.familiar is None else not record.familiar,
        "failed": None if record.status == "cancelled" else record.status == "failed",
        "spend_usd": record.cost_usd,
        "estimated_usd": sum(call.cost_usd for call in record.calls if call.cost_estimated),
        "answered": answered,
        "served_cut": answered and results.isdisjoint(FINISHED),
        "at_cap": [call for call in record.calls if _near_cap(call)],
        "faulty": "failed" in results or record.failover,
        "over_budget": record.over_budget,
        "raised": "raised" in results,
        "client_capped": any(c.max_tokens == record.client_max_tokens is not None for c in record.calls),
    }


def _near_cap(call: Call) -> bool:
    return call.result == "truncated" or call.output_tokens + 1 >= (call.max_tokens or math.inf)


def _read_labels(
    source: Path | pd.DataFrame, requests: pd.DataFrame, warnings: list[str]
) -> "pd.Series[float]":
    columns = "request_id", "correct"
    sheet = read_sheet(source, columns)
    require_columns(sheet, columns)
    ids = read_labels_column(sheet, "request_id", required=True).astype(str)
    given = pd.DataFrame({"request_id": ids, "correct": scores(sheet, "correct")}).dropna().drop_duplicates()
    if (again := given["request_id"].duplicated()).any():
        raise CapwiseError(f"{where(sheet, again.idxmax())}: this request already has a different label.")
    correct = given.set_index("request_id")["correct"]
    if unknown := int((~correct.index.isin(requests.index)).sum()):
        if unknown == len(correct):
            raise CapwiseError("No request_id in --labels is among these requests.")
        warnings.append(f"Labels for requests that are not among these are left out: {unknown:,}.")
    return correct


def _correct(
    requests: pd.DataFrame, feedback: list[Feedback], labels: Path | pd.DataFrame | None, warnings: list[str]
) -> "pd.Series[float]":
    """Of the replies served. Later feedback corrects earlier, and `labels` correct both."""
    served = requests["model"].to_dict()
    given = {
        one.request_id: one.correct
        for one in sorted(feedback, key=lambda one: one.time)
        if one.model in (None, served.get(one.request_id))
    }
    if labels is not None:
        given |= {str(name): score for name, score in _read_labels(labels, requests, warnings).items()}
    correct = pd.Series(given, dtype=float).reindex(requests.index).where(requests["answered"])
    # As in the forecast, a cut reply is no success, whatever its label.
    return correct.mask(correct.notna() & requests["served_cut"], 0.0)
