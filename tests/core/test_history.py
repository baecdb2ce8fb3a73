import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capwise.core.history import adapt_history
from tests.makers import CLAUDE, DEEPSEEK, GEMINI, GPT, MODELS, QWEN, objection, step

QUESTION = {"role": "user", "content": "When does the ferry leave?"}


def history(*writers):
    return [QUESTION, *(message for number, model in enumerate(writers) for message in step(model, number))]


@given(st.lists(st.sampled_from(MODELS), max_size=5), st.sampled_from(MODELS))
def test_any_model_accepts_any_history_and_its_cache_holds(writers, model):
    messages = history(*writers)
    original = copy.deepcopy(messages)
    adapted = adapt_history(messages, model)
    assert objection(model, adapted) is None
    assert messages == original
    assert adapt_history(adapted, model) == adapted
    for end in range(len(messages)):
        assert adapt_history(messages[:end], model) == adapted[:end]


@pytest.mark.parametrize("model", MODELS)
def test_a_model_gets_its_own_back_untouched(model):
    assert adapt_history(history(model, model), model) == history(model, model)
    other = GPT if model != GPT else GEMINI
    assert adapt_history(history(other, model), model)[4:] == step(model, 1)


def test_an_unknown_name_changes_nothing_unless_its_host_is_known():
    messages = history(*MODELS)
    assert adapt_history(messages, "large") == messages
    assert objection(GPT, messages)
    assert objection(GPT, adapt_history(messages, "large", "api.openai.com")) is None


def test_a_word_inside_a_hosts_name_is_not_taken_for_a_maker():
    assert adapt_history(history(GPT), GPT, "octopus-australia.openai.azure.com") == history(GPT)


def test_a_host_that_refuses_reasoning_content_gets_no_filler():
    adapted = adapt_history(history(DEEPSEEK, GPT), "moonshotai/kimi-k2", "api.groq.com")
    assert not any("reasoning_content" in message for message in adapted)


def test_a_signature_in_an_id_goes_back_to_gemini_alone():
    messages = history(GPT)
    messages[1]["tool_calls"][0]["id"] = messages[2]["tool_call_id"] = "call_1__thought__c2ln"
    assert adapt_history(messages, f"gemini/{GEMINI}") == messages
    for model in (CLAUDE, QWEN):
        adapted = adapt_history(messages, model)
        assert "c2ln" not in str(adapted)
        assert objection(model, adapted) is None


def test_reasoning_details_go_back_only_to_their_maker():
    details = [{"type": "reasoning.text", "text": "Hm.", "signature": "s", "format": "anthropic-claude-v1"}]
    messages = [QUESTION, {"role": "assistant", "content": "At noon.", "reasoning_details": details}]
    assert adapt_history(messages, "anthropic/claude-opus-4.7") == messages
    assert adapt_history(messages, f"google/{GEMINI}")[1] == {"role": "assistant", "content": "At noon."}
