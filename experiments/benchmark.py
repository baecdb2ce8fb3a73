"""capwise against re-implemented peers, on the same folds and arms.

Usage: python -m experiments.benchmark [SET ...] [--seeds N]
Prints the frontier gap closed and the saving at -1 point, with 95% intervals, and capwise's paired lead
over the best peer. Needs the `embed` extra for the peers.
"""

import argparse
import copy
from dataclasses import replace

import numpy as np

from capwise.replay.folds import divide, in_order
from capwise.replay.frontier import exchange_rates
from capwise.replay.intervals import Bootstrap, interval
from capwise.replay.scores import Curve, FrontierScores
from capwise.study.held_out import ROUTED_CASCADE, ROUTER, HeldOut, study_fold
from capwise.study.prepare import Job
from capwise.study.rule import hold_out
from capwise.train.parallel import run_all, workers
from experiments import peers
from experiments.common import SETS, cell, embeddings, load, print_table

OURS = {"capwise, router only (`--max-stages 1`)": ROUTER, "capwise": ROUTED_CASCADE}
RATES = 60


def peer_curve(job: Job, name: str) -> Curve:
    examples = copy.copy(job.examples)
    examples.questions = replace(examples.questions, embeddings=embeddings(examples.questions.texts))
    rates = exchange_rates(examples.mean(examples.cost_usd), RATES)
    divisions = divide(job.grid.group, job.grid.domain, job.seed)
    parts = run_all(peers.PEERS[name], [(*map(examples.take, division), rates) for division in divisions])
    held = [test for _, test in divisions]
    return Curve(
        in_order(held, [one.score for one in parts]), in_order(held, [one.cost_usd for one in parts])
    )


def own_curves(job: Job) -> dict[str, Curve]:
    """What `evaluate` scores."""
    divisions = divide(job.grid.group, job.grid.domain, job.seed)
    return HeldOut.of(job, run_all(hold_out, [(job, one, study_fold) for one in divisions]), None).curves


def compare(job: Job, seeds: range) -> dict[str, dict[str, float]]:
    examples = job.examples
    curves = {name: [peer_curve(job.seeded(seed), name) for seed in seeds] for name in peers.PEERS}
    runs = [own_curves(job.seeded(seed)) for seed in seeds]
    curves |= {name: [run[kind] for run in runs] for name, kind in OURS.items()}

    arms = Curve(examples.label, examples.cost_usd)
    frontier_scores = FrontierScores(arms, examples.layout.top, Bootstrap(job.grid.group, job.grid.weight))
    gaps, savings = {}, {}
    for name, seeded in {"Fixed frontier": [arms], **curves, "Oracle": [frontier_scores.oracle]}.items():
        frontiers = [frontier_scores.frontier(curve) for curve in seeded]
        gaps[name] = np.mean([frontier_scores.gap_closed(frontier) for frontier in frontiers], axis=0)
        savings[name] = np.mean([frontier_scores.saving(frontier) for frontier in frontiers], axis=0)
    rows = {name: interval("gap", gaps[name]) | interval("saving", savings[name]) for name in gaps}
    rival = max(peers.PEERS, key=lambda name: gaps[name][0])
    thrifty = max(peers.PEERS, key=lambda name: np.nan_to_num(savings[name][0], nan=-np.inf))
    lead = interval("gap", gaps["capwise"] - gaps[rival]) | interval(
        "saving", savings["capwise"] - savings[thrifty]
    )
    rows["capwise less the best peer, paired"] = lead
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    with workers(None):
        for name in arguments.sets:
            rows = compare(load(name), range(arguments.seeds))
            print_table(
                (name, "Gap closed, %", "Saving, %"),
                [(method, cell(row, "gap"), cell(row, "saving")) for method, row in rows.items()],
            )


if __name__ == "__main__":
    main()
