import pytest

from capwise import compose_plan, run_study
from tests.tables import PRICES, planted


@pytest.fixture(scope="session")
def study():
    """Of a generated log, with a cascade of the user's own."""
    plan = compose_plan(["small", "large"], "answer")
    return run_study(planted(300), PRICES, max_stages=1, max_drop=3, plan=plan)
