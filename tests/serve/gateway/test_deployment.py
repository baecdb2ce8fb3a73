from pathlib import Path

import pytest

from capwise.core.arm import Arm
from capwise.core.errors import CapwiseError
from capwise.serve.gateway.deployment import load_deployment
from capwise.serve.gateway.settings import Settings
from tests.serve.serving import save_policy

EVERY_ADDRESS = "0.0.0.0"


@pytest.fixture
def load(tmp_path, upstream):
    """Loading opens no port."""

    def deployment(*stages, policy=None, **settings):
        policy = policy or save_policy(tmp_path / "policy", *(stages or ["small@8"]))
        return load_deployment(Settings(policy, **{"base_url": upstream.url, **settings}))

    return deployment


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"host": EVERY_ADDRESS}, "set CAPWISE_TOKEN to a bearer token, or pass --no-auth"),
        ({"host": ""}, "set CAPWISE_TOKEN"),
        ({"host": "::"}, "set CAPWISE_TOKEN"),
        ({"base_url": None}, "either --config or --base-url"),
        ({"api_key_env": "NO_SUCH_KEY"}, "NO_SUCH_KEY.* is not set"),
        ({"canary": 0.1}, "--baseline"),
        ({"baseline": "large"}, "goes with --canary or --shadow"),
        ({"canary": 5, "baseline": "large"}, "a share from 0 to 1"),
        ({"canary": 0.1, "shadow": True, "baseline": "large"}, "not both"),
        ({"shadow": True, "baseline": "unheard-of"}, "no price for unheard-of"),
        ({"budget": 0}, "--budget takes dollars"),
        ({"budget": 1, "confidence": 0.9}, "do not go with --budget"),
        ({"max_drop_points": 1}, "no bounds"),
        ({"mirror": 0.1}, "--mirror SHARE and --outcomes FILE.jsonl go together"),
        ({"mirror": 5, "outcomes": Path("o.jsonl")}, "--mirror is a share"),
        ({"mirror": 1, "outcomes": Path("o.csv")}, "end its name in .jsonl"),
        ({"mirror": 1, "outcomes": Path("o.jsonl"), "log": Path("o.jsonl")}, "must be two files"),
        ({"timeout_s": 0}, "--timeout"),
        ({"log_prompts": True}, "drop --no-log"),
    ],
)
def test_a_mistake_is_named_before_serving(load, settings, message):
    with pytest.raises(CapwiseError, match=message):
        load(**settings)


def test_beyond_loopback_a_token_or_the_opt_out_will_do(load, monkeypatch):
    assert load(host=EVERY_ADDRESS, no_auth=True).token is None
    monkeypatch.setenv("CAPWISE_TOKEN", "open-sesame")
    deployment = load(host=EVERY_ADDRESS)
    assert deployment.token == "open-sesame"
    assert "open-sesame" not in repr(deployment)


def test_a_config_that_lacks_one_of_the_policys_models_is_refused(load, tmp_path, upstream):
    (tmp_path / "m.toml").write_text(f'[models.small]\nbase_url = "{upstream.url}"')
    with pytest.raises(CapwiseError, match="has no model 'large'"):
        load("small@8", "large@64", base_url=None, config=tmp_path / "m.toml")


def test_the_date_in_a_baselines_name_is_no_cap(load, tmp_path, upstream):
    name, price = "claude-3-opus@20240229", "price = {input_usd_per_mtok = 15, output_usd_per_mtok = 75}"
    (tmp_path / "m.toml").write_text(f'[models."{name}"]\nbase_url = "{upstream.url}"\n{price}')
    for text, cap in ((name, None), (f"{name}@64", 64)):
        deployment = load(base_url=None, config=tmp_path / "m.toml", baseline=text, shadow=True)
        assert deployment.baseline.arms == (Arm(name, cap),)


@pytest.mark.parametrize(("rates", "warned"), [("1,2", False), ("1,3", True)])
def test_prices_that_differ_from_the_policys_get_a_warning(load, tmp_path, rates, warned):
    (tmp_path / "p.csv").write_text(f"model,input_usd_per_mtok,output_usd_per_mtok\nsmall,{rates}")
    assert (
        any("other prices for small" in said for said in load(prices=tmp_path / "p.csv").warnings) == warned
    )


def test_a_python_check_is_not_even_imported_unless_allowed(load, tmp_path):
    mark, rule = tmp_path / "ran", tmp_path / "rule.py"
    rule.write_text("def check(q, r, e):\n    return True\n")
    policy = save_policy(tmp_path / "saved", ("small@8", f"python:{rule}:check"))
    rule.write_text(f"open({str(mark)!r}, 'w').close()\n{rule.read_text()}")
    with pytest.raises(CapwiseError, match="--allow-python"):
        load(policy=policy)
    assert not mark.exists()
    load(policy=policy, allow_python=True)
    assert mark.exists()


def test_a_check_on_a_column_that_only_the_log_had_is_refused(load):
    load(("small@8", "expr:latency_s < 5"))
    with pytest.raises(CapwiseError, match="cannot read the column `confidence`"):
        load(("small@8", "expr:confidence > 0.5"))
