from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from capwise import CapwiseError, Policy
from capwise.core.arm import Arm
from capwise.core.price import Price
from capwise.plans.plan import Plan
from tests.tables import planted

UNSEEN = planted(60, seed=9).drop_duplicates("question_id")
COOKING = "Tell me about recipe oven flour bake sugar dough, case 12?"


def test_it_finds_the_planted_rule_on_new_questions(router):
    best = UNSEEN["domain"].map({"algebra": "large", "history": "medium", "cooking": "small"})
    chosen = [router.route(text).stages[0].model for text in UNSEEN["question"]]
    assert (best == chosen).mean() >= 0.85


def test_success_never_falls_with_the_cap_and_no_model_is_asked_for_more_than_it_ran_at(router):
    for text in UNSEEN["question"][:10]:
        decisions = [router.route(text, cap=cap) for cap in (1, 64, 100, 128, 256, 512, 9999)]
        assert (np.diff([one.predicted_success for one in decisions]) >= 0).all()
        assert decisions[0].predicted_success < decisions[-1].predicted_success
        assert [one.stages[0].max_tokens for one in decisions] == [1, 64, 100, 128, 256, 512, 512]


def test_a_cap_under_one_is_refused(router):
    with pytest.raises(CapwiseError, match="from 1 up"):
        router.route(COOKING, cap=0)


def test_content_parts_line_endings_and_accents_do_not_change_the_decision(router):
    parts = [{"role": "user", "content": [{"type": "text", "text": COOKING}]}]
    assert router.route(parts) == router.route(COOKING) == router.route(f" {COOKING}\r\n")
    assert router.route(f"{COOKING} Caf\u00e9") == router.route(f"{COOKING} Cafe\u0301")


@pytest.mark.parametrize("text", ["Quelle heure est-il à Zürich ?", "你好", "<|endoftext|>", "", "\ud800"])
def test_an_unfamiliar_question_gets_the_safe_plan_and_is_told_so(router, text):
    decision = router.route(text)
    assert not decision.familiar
    assert "unlike the training data" in decision.note
    assert router.describe().endswith(f"Unfamiliar requests: {decision.describe()}")


def test_a_huge_prompt_is_routed_and_priced_at_full_length(router):
    decision = router.route(f"{COOKING} " * 18_000)
    assert decision.stages[0].model == "large"
    assert decision.predicted_cost_usd > 200_000 * 3 / 1e6 * 0.8


def test_a_long_chat_avoids_models_whose_window_it_overflows(router):
    assert router.route(COOKING).stages[0].model == "small"
    chat = [{"role": "assistant", "content": "word " * 12_000}, {"role": "user", "content": COOKING}]
    assert router.route(chat).stages[0].model == "large"
    with pytest.raises(CapwiseError, match="overflows the context window of every model"):
        router.route("word " * 600_000)


def test_many_threads_get_the_same_decisions(router):
    texts = list(UNSEEN["question"]) * 3
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(router.route, texts)) == [router.route(text) for text in texts]


def test_an_explanation_names_the_plan_and_the_words_behind_it(router):
    explanation = router.explain(COOKING)
    assert explanation.plans.query("chosen")["plan"].tolist() == [str(router.route(COOKING))]
    assert explanation.words["word"].iloc[0] in COOKING.split()[3:9]
    assert explanation.words["effect"].iloc[0] > 0
    assert "success" in explanation.features.query("part == 'success'")["feature"].iloc[0]


def test_a_fixed_policy_has_no_predictions():
    policy = Policy.fixed(Plan.single(Arm("a", 64)), {"a": Price(1, 1)})
    assert policy.route("anything").arms == (Arm("a", 64),)
    with pytest.raises(CapwiseError, match="no predictions"):
        policy.explain("anything")
