import pandas as pd
import pytest

from capwise.core.request import Request
from capwise.predict.scope import Scope
from tests.fitting import job_of

CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "a", "function": {"name": "f"}}]}
LOOP = [CALL, {"role": "tool", "tool_call_id": "a", "content": "42"}]


def chat(*said):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(said)]


@pytest.mark.parametrize("unit", ["turn", "conversation"])
def test_every_call_of_a_tool_loop_is_read_alike(unit):
    first = Request({"messages": chat("Where is it?", "Here.", "And now?"), "tool_choice": "required"})
    later = Request({"messages": [*first.messages, *LOOP], "tool_choice": "auto"})
    assert Scope(unit).prefix(first).body == Scope(unit).prefix(later).body
    assert Scope(unit).prefix(later).question == {"turn": "And now?", "conversation": "Where is it?"}[unit]
    assert Scope(unit).draw(later) == Scope(unit).draw(Request.of("Where is it?"))


def scope_of(requests, **columns):
    rows = {"request": requests, "correct": 1, "input_tokens": 9, "output_tokens": 9, **columns}
    return job_of(
        pd.concat(pd.DataFrame(rows).assign(model=model) for model in ("small", "large")), max_stages=1
    )


def test_few_shot_examples_are_no_opening_so_each_request_has_a_draw_of_its_own():
    requests = [chat("What is 1 + 1?", "2", f"What is {n} + 7?") for n in range(40)]
    scope = scope_of(requests).scope
    assert len({scope.draw(Request.of(one)) for one in requests}) == 40
    assert (
        scope.opening(Request.of([*requests[3], *chat("x", "Ten.", "Sure?")[1:]])).question
        == "What is 3 + 7?"
    )


def test_a_greeting_that_many_conversations_share_does_not_join_them():
    requests = [one for n in range(40) for one in (chat("Hi"), chat("Hi", "Hello!", f"Where is parcel {n}?"))]
    job = scope_of(requests, conversation_id=[f"c{n // 2}" for n in range(80)])
    assert len(set(job.grid.group)) == 41
