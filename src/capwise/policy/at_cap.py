"""The best model under a cap that the caller sets, which need not be one that was fitted."""

from collections.abc import Collection

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Floats
from capwise.core.errors import CapwiseError
from capwise.policy.manifest import Manifest
from capwise.predict.layout import Layout, Prediction


def best_at_cap(
    cap: int, manifest: Manifest, prediction: Prediction, input_tokens: Floats, models: Collection[str]
) -> tuple[Arm, float, float] | None:
    """Of the `models` with room for one request, the likeliest to succeed, with that chance and its cost.

    Between the fitted caps, predictions are interpolated. No model gets more than it was run at.
    `input_tokens` is [arms].
    """
    layout, options, refusing = Layout.of(manifest.arms), [], []
    for model, top in enumerate(layout.top.tolist()):
        own, name = np.flatnonzero(layout.model == model), manifest.arms[top].model
        if name not in models:
            continue
        caps, price = layout.cap[own], manifest.prices[name]
        if np.isinf(caps[-1]):
            caps[-1] = caps[:-1].max(initial=cap - 1) + 1
        given = int(min(cap, caps[-1]))
        if Arm(name, given) not in manifest.arms and not price.cuts_at(cap):
            refusing.append(name)
        elif input_tokens[top] + given <= (price.context_window or np.inf):
            success = np.interp(cap, np.r_[0, caps], np.r_[0, prediction.success[0, own]])
            cost_usd = np.interp(cap, caps, prediction.cost_usd[0, own])
            options.append((Arm(name, given), float(success), float(cost_usd)))
    if refusing and not options:
        raise CapwiseError(f"The provider of {refusing[0]} would refuse or ignore a cap of {cap:,}.")
    return min(options, key=lambda option: (-option[1], option[2]), default=None)
