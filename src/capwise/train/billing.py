"""How billed input tokens follow from estimated ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from capwise.core.arm import Arm
from capwise.core.request import Request
from capwise.outcomes.grid import Grid
from capwise.predict.billing import Billing
from capwise.predict.layout import Layout


def fit_billing(grid: Grid, arms: Sequence[Arm], requests: Sequence[Request]) -> Billing:
    """A line for each model. It reads no reply, so one serves all folds and the saved policy alike."""
    layout, table = Layout.of(arms), grid.log.table
    estimate, attached = np.array([(one.size, len(one.attachments)) for one in requests], float).T
    lines, per_attachment = np.repeat([[0.0], [1.0], [0.0]], len(layout.top), axis=1), []
    for model, top in enumerate(layout.top):
        cells = grid.cells(arms[top])
        billed, cached = (
            table[name].to_numpy()[cells.row] for name in ("input_tokens", "cached_input_tokens")
        )
        if (plain := cells.present & (attached == 0)).any():
            spread = estimate[plain] - estimate[plain].mean()
            # Kept near 1, since the line must hold for prompts far longer than any in the log.
            slope = np.clip((spread * billed[plain]).mean() / (spread.var() + 1e-9), 0.8, 2)
            base = billed[plain].mean() - slope * estimate[plain].mean()
            lines[:, model] = base, slope, cached[plain].mean() / max(billed[plain].mean(), 1)
        if (rest := cells.present & (attached > 0)).any():
            base, slope, _ = lines[:, model]
            per_attachment.append(((billed - base) / slope - estimate)[rest].sum() / attached[rest].sum())
    lone_questions = all(len(one.messages) == 1 and not one.tools for one in requests)
    billing = Billing.of(arms, grid.prices or {}, lines[:, layout.model])
    if (
        grid.log.unit == "task"
    ):  # the line gives the input of a whole run, and only a call must fit the window
        return replace(billing, room=billing.room + billing.input_base.clip(0))
    return replace(
        billing,
        unlogged_tokens=max(float((lines[0] / lines[1]).min()), 0.0) * lone_questions,
        attachment_tokens=max(float(np.median(per_attachment or [0])), 0.0),
    )
