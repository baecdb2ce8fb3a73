"""What a reader of the monitor's figures should know about the requests behind them."""

from collections import Counter

import pandas as pd

from capwise.core.arm import Arm
from capwise.core.wording import count, some
from capwise.plans.flow import FINISHED
from capwise.policy.policy import Policy
from capwise.serve.drift import MIN_CONVERSATIONS

_MANY_AT_CAP = 0.03  # by chance, hardly one reply in a hundred ends on its cap's last token
_PILE = 3  # times as many as end a token earlier: under a small cap, both lengths may be common


def cautions(policy: Policy, requests: pd.DataFrame) -> list[str]:
    own = requests[requests["group"] == "policy"]
    found = []
    if policy.forecast is None:
        found.append("This policy was not fitted, so it has no forecast to compare with.")
    if any(0 < part["conversation"].nunique() < MIN_CONVERSATIONS for part in (requests, own)):
        found.append(
            f"A figure needs {MIN_CONVERSATIONS} requests from separate conversations to show drift."
        )
    answering = set(requests["model"][requests["group"] == "baseline"].dropna())
    if policy.baseline and answering and policy.baseline.model not in answering:
        found.append(
            f"The policy's limit counts from {policy.baseline.model}, but the baseline that served is "
            f"{some(sorted(answering))}."
        )
    if unknown := int(requests["spend_usd"].isna().sum()):
        found.append(
            f"The cost of {count(unknown, 'request')} is unknown, since a charge had no rate. Costs and the "
            "saving leave out those requests and their conversations."
        )
    for column, what in (
        ("faulty", "met a failing model"),
        ("raised", "met a check that raised an error"),
        ("client_capped", "ran under the client's own cap"),
    ):
        if met := int(own[column].sum()):
            found.append(
                f"{met:,} of the policy's {len(own):,} requests {what}, which no forecast allows for."
            )
    if over := int(own["over_budget"].sum()):
        found.append(f"For {over:,} requests, even the cheapest operating point was over --budget.")
    if arms := _hiding_cuts(own):
        found.append(
            f"Replies of {some(arms)} often fill the cap and say that they have finished, and none says that "
            "it was cut. If the upstream says so of cut replies, serve with --distrust-stop."
        )
    return found


def _hiding_cuts(own: pd.DataFrame) -> list[Arm]:
    """Arms whose finished replies pile up on the cap's last token, and that never own up to a cut."""
    calls = [call for calls in own["at_cap"] for call in calls]
    cut = {Arm(call.model, call.max_tokens) for call in calls if call.result == "truncated"}
    lengths = Counter(
        (Arm(call.model, call.max_tokens), call.output_tokens)
        for call in calls
        if call.result in FINISHED and not call.cost_estimated
    )
    least = max(_MANY_AT_CAP * len(own), 2)
    return [
        arm
        for (arm, tokens), replies in lengths.items()
        if tokens == arm.cap and arm not in cut and replies > max(least, _PILE * lengths[arm, tokens - 1])
    ]
