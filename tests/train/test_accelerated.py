import pytest

from capwise import fit
from capwise.train import accelerated
from tests.tables import PRICES, planted


@pytest.mark.skipif(not accelerated.HAS_ONEDAL, reason="scikit-learn-intelex is not installed")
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
