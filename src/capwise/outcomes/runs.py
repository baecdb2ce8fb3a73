"""Agent runs: logs in which each model wrote its own history, and the label is the whole task's.

Calls of such runs cannot be set side by side, and counting each would let long tasks weigh most. So the
run is the outcome: it counts once, costs the sum of its calls, and is routed from its opening.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from capwise.core.request import CONVERSATION_KEYS
from capwise.outcomes.log import Calls, Log
from capwise.readers.parts import drop_unused

BY_TASK = (
    "Each model wrote its own history, so figures are by task, at the summed cost of its calls. "
    "A switch of model within a run cannot be replayed from such a log."
)

_OF_THE_OPENING = ("question_id", "question", "request", "domain")
_SUMMED = (
    *("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens"),
    *("latency_s", "cost_usd"),
)


def by_task(log: Log) -> Log:
    """A log of agent runs with a row for each run. Any other log is given back as it is."""
    if log.calls or not log.labelled or not (calls := _calls(log))["later"].any():
        return log
    models_asked = calls[calls["later"]].groupby("request")["model"].nunique()
    if (models_asked > 1).mean() >= 0.5 or (calls.groupby("run")["correct"].nunique() > 1).any():
        return log
    runs = calls.sort_values("run", kind="stable").groupby("run")["row"]
    last = np.zeros(len(log.table), bool)
    last[runs.last()] = True
    tasks, own = log.take(last), calls["run"].sort_index().to_numpy()  # own: each row's run
    order = own[last]  # the run of each row of `tasks`
    place = np.argsort(order)[own]
    return replace(
        tasks,
        table=_summed(
            log.table, tasks.table, place, runs.first().to_numpy()[order], calls["task"].sort_index()
        ),
        calls=Calls(log, place),
    )


def _calls(log: Log) -> pd.DataFrame:
    """The log's rows in the order of their calls, each with its task and its run."""
    table, asked = log.table, log.asked
    request = asked.request[table["question_id"].cat.codes]
    task = pd.Series(asked.conversation[request]).astype("str")
    for ids in filter(lambda column: column is not None, map(log.column, reversed(CONVERSATION_KEYS))):
        task = ids.astype("str").fillna(task)  # type: ignore[union-attr]
    calls = table[["model", "repeat", "correct", "input_tokens"]].assign(
        task=task, request=request, depth=asked.depth[request], row=np.arange(len(table))
    )
    calls = calls.sort_values(["depth", "input_tokens"], kind="stable")
    # An opening that several tasks share is numbered as a repeat, though each task has it once.
    calls["repeat"] = calls.groupby(["task", "model", "request"], observed=True)["repeat"].rank("dense")
    calls["run"] = calls.groupby(["task", "model", "repeat"], observed=True).ngroup()
    return calls.assign(later=calls["request"] != calls.groupby("run")["request"].transform("first"))


def _summed(
    calls: pd.DataFrame, last: pd.DataFrame, run: np.ndarray, first: np.ndarray, task: pd.Series
) -> pd.DataFrame:
    """Each run's last call, with its opening and its totals. `run` is each call's row in `last`."""
    runs, table = calls.groupby(run), last.copy()
    for name in (name for name in _OF_THE_OPENING if name in calls):
        table[name] = calls[name].iloc[first].array
    for name in (name for name in _SUMMED if name in calls):
        table[name] = runs[name].sum(min_count=1)
    table["question_id"] = pd.Categorical(task.iloc[first])
    table["repeat"] = table.groupby(["question_id", "model"], observed=True).cumcount()
    table["correct"] = runs["correct"].first()
    table["tokens_estimated"] = runs["tokens_estimated"].any()
    table["truncated"] &= ~(table["correct"] > 0)  # a cap cuts a call, and the task may be done all the same
    table["failed"] = table["correct"].isna() & ~table["truncated"]
    table["agent_run"] = True
    drop_unused(table)
    return table
