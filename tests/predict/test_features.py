import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capwise import CapwiseError, Policy, fit, replay_policy
from capwise.predict.features import PARTS, Questions, part_of
from capwise.predict.rows import Rows
from capwise.predict.vocabulary import Vocabulary
from capwise.train.linear import csr
from tests import chats
from tests.tables import PRICES, planted

ASKED = {"role": "user", "content": "Which flour makes the best bread for a beginner at home?"}
SYSTEM = {"role": "system", "content": "You are a baker."}
ANSWERED = {"role": "assistant", "content": "Shall I look it up?"}


def changed(request, **options):
    """The parts in which a request's terms differ from those of its question alone."""
    alone, whole = (set(Questions.of([one], **options).terms.indices) for one in ([ASKED], request))
    return {PARTS[part] for part in part_of(np.array(list(alone ^ whole), int))}


@pytest.mark.parametrize(
    ("body", "parts"),
    [
        ({"model": "x", "temperature": 0, "metadata": {"user": "ann"}, "tools": None}, set()),
        ({"messages": [SYSTEM, ASKED]}, {"system prompt"}),
        ({"messages": [ASKED, ANSWERED, ASKED]}, {"earlier turns", "shape of the request"}),
        ({"tools": [{"type": "function", "function": {"name": "search"}}]}, {"tools"}),
        ({"response_format": {"type": "json_object"}}, {"shape of the request"}),
        ({"metadata": {"team": "legal"}}, {"metadata"}),
    ],
)
def test_each_part_of_a_request_has_its_own_terms(body, parts):
    assert changed({"messages": [ASKED], **body}, route_on=["team"]) == parts


@pytest.mark.parametrize("spellings", [(3, 3.0, "3"), (True, "true", " True"), (None, "")])
def test_metadata_reads_alike_from_a_table_and_from_a_request(spellings):
    terms = Questions.of([{"messages": [ASKED], "metadata": {"k": one}} for one in spellings], route_on=["k"])
    assert len({tuple(terms.terms[np.array([row])].indices) for row in range(len(spellings))}) == 1


@pytest.mark.parametrize(("last", "reads_back"), [("yes, go ahead", True), ("What is 12 * 7?", False)])
def test_a_bare_follow_up_is_read_with_what_it_answers(last, reads_back):
    (text,) = Questions.of([[ASKED, ANSWERED, {"role": "user", "content": last}]]).texts
    assert (ASKED["content"] in text, text.endswith(last)) == (reads_back, True)


JSON = st.recursive(
    st.none() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["function", "name", "type", "k"]), inner)
    ),
    max_leaves=4,
)
MESSAGE = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant", "tool"])},
    optional={"content": st.none() | st.text(max_size=30), "tool_calls": JSON},
)
BODY = st.fixed_dictionaries(
    {"messages": st.lists(MESSAGE, min_size=1, max_size=4)},
    optional=dict.fromkeys(["tools", "tool_choice", "response_format", "metadata"], JSON),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(BODY, min_size=1, max_size=3))
def test_any_body_is_read_alike_alone_and_in_a_batch(bodies):
    apart = Rows.stack([Questions.of([one], route_on=["k"]).terms for one in bodies])
    assert (csr(Questions.of(bodies, route_on=["k"]).terms) != csr(apart)).nnz == 0


def test_what_is_read_of_a_huge_request_is_bounded():
    text = " ".join(f"word{number}." for number in range(30_000))
    messages = [{"role": role, "content": text} for role in ("system", "user", "assistant", "user")]
    tools = [{"function": {"name": f"tool{number}"}} for number in range(5000)]
    assert len(Questions.of([{"messages": messages, "tools": tools}]).terms.data) < 4000


def test_a_system_prompt_that_every_request_has_changes_no_weight():
    texts = list(planted(30)["question"].unique())
    alone, prompted = (
        Questions.of([[*first, {"role": "user", "content": text}] for text in texts]).terms
        for first in ([], [SYSTEM])
    )
    one, other = (Vocabulary.fit(terms).weigh(terms) for terms in (alone, prompted))
    assert (one.data.tolist(), one.indices.tolist()) == (other.data.tolist(), other.indices.tolist())


@pytest.mark.parametrize("rule", ["system prompt", "tools", "depth", "earlier turns"])
def test_a_router_comes_within_two_points_of_one_that_knows_the_rule(rule):
    accuracy, knowing, spend = chats.compare(rule, 600, 600)
    assert accuracy >= knowing - 0.02
    assert spend < 1.1


@pytest.fixture(scope="module")
def by_system_prompt():
    log = chats.generate("system prompt", 200).assign(tier=7)
    return fit(log, chats.PRICES, budget=chats.knowing(log)[1], max_stages=1, route_on=["team", "tier"])


def test_a_new_question_or_system_prompt_is_unfamiliar_and_an_edited_one_is_not(by_system_prompt):
    def decide(system, question):
        return by_system_prompt.route([{**SYSTEM, "content": system}, {**ASKED, "content": question}])

    edited = "You are the assistant of a tax office. Be polite and brief. Say hi."
    known = decide(edited, "Help me with order refund parcel?")
    assert (known.familiar, known.arms[0].model) == (True, "large")
    assert not decide(edited, "Quelle heure est-il ?").familiar
    assert not decide("Tu es un poète, réponds en vers.", "Help me with order refund parcel?").familiar


def test_a_policy_stores_no_text_of_a_request(by_system_prompt, tmp_path):
    by_system_prompt.save(tmp_path / "policy")
    with zipfile.ZipFile(tmp_path / "policy" / "arrays.npz") as arrays:
        stored = (
            b"".join(map(arrays.read, arrays.namelist())) + (tmp_path / "policy/policy.json").read_bytes()
        )
    for word in ("patent", "refund", "run_sql", "research"):
        assert word.encode() not in stored
        assert word.encode("utf-32-le") not in stored
    assert Policy.load(tmp_path / "policy").metadata_keys == ("team", "tier")


def test_a_column_is_routed_on_as_the_metadata_key_of_its_name():
    log = chats.generate("depth", 200).assign(request=None, question=lambda log: "Case " + log["question_id"])
    policy = fit(log, chats.PRICES, budget=chats.knowing(log)[1], max_stages=1, route_on="hard")
    chosen = [
        policy.route({"messages": [{**ASKED, "content": log["question"][0]}], "metadata": {"hard": one}})
        for one in ("false", "true")
    ]
    assert [one.arms[0].model for one in chosen] == ["small", "large"]
    assert "The log has no hard" in " ".join(replay_policy(policy, log.drop(columns="hard")).warnings)
    with pytest.raises(CapwiseError, match="--route-on team: the log has no such column"):
        fit(log, chats.PRICES, route_on=["team"])


def test_a_system_prompt_that_the_log_was_billed_for_is_not_counted_twice():
    system = {"role": "system", "content": "word " * 1000}
    log = planted(60).assign(input_tokens=980)
    policy = fit(log, PRICES.assign(context_window=1600), models=["small"], caps=[512], max_stages=1)
    question = {"role": "user", "content": log["question"][0]}
    assert policy.route([system, question]).predicted_cost_usd == pytest.approx(
        policy.route([question]).predicted_cost_usd, rel=0.02
    )
    assert policy.route([system, question]).input_tokens > 950
    with pytest.raises(CapwiseError, match="overflows"):
        policy.route([system, system, question])
