import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from capwise import fit
from capwise.train import accelerated
from capwise.train.trees import boost
from tests.tables import PRICES, planted

pytestmark = pytest.mark.skipif(not accelerated.HAS_ONEDAL, reason="scikit-learn-intelex is not installed")


def test_a_default_fit_gives_the_same_policy_without_intelex(monkeypatch):
    log = planted(240).assign(
        output_tokens=lambda log: log["output_tokens"] // (1 + (log["domain"] == "cooking"))
    )
    used = []
    monkeypatch.setattr(
        accelerated,
        "_as_onedal",
        lambda *given, real=accelerated._as_onedal: used.append(given[1]) or real(*given),
    )
    with_it = fit(log, PRICES, max_stages=1).id
    assert max(len(trees.value) for trees in used) > 30
    monkeypatch.setattr(accelerated, "HAS_ONEDAL", False)
    assert fit(log, PRICES, max_stages=1).id == with_it


def test_threads_take_turns_in_onedal(monkeypatch):
    points = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    trees = boost(points, 1.0 * (points[:, 0] > 0), np.ones(200), np.zeros(200), 3, {"max_depth": 2})
    inside, most = [], []

    def slowly(name, real=accelerated.import_module):
        inside.append(name)
        time.sleep(0.05)
        most.append(len(inside))
        inside.pop()
        return real(name)

    monkeypatch.setattr(accelerated, "import_module", slowly)
    with ThreadPoolExecutor(4) as pool:
        margins = [pool.submit(accelerated.margin, trees, points) for _ in range(3)]
        centres = pool.submit(accelerated.k_means, points, points[:3], 5)
    assert most == [1, 1, 1, 1]
    assert centres.result().shape == (3, 4)
    assert all(margin.result().tolist() == trees.margin(points).tolist() for margin in margins)
