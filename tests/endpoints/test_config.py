import pytest

from capwise.core.errors import CapwiseError
from capwise.endpoints.chat import build_request
from capwise.endpoints.config import ModelConfig, known_prices, load_config

URL = "http://127.0.0.1:1/v1"


@pytest.fixture
def load(tmp_path):
    def run(toml, **options):
        (tmp_path / "models.toml").write_text(toml)
        return load_config(tmp_path / "models.toml", **options)

    return run


def test_models_inherit_defaults_but_a_key_stays_with_its_endpoint(load):
    config = load(
        f'[defaults]\nbase_url = "{URL}"\napi_key_env = "KEY"\nsystem = "Be brief."\n'
        '[models.a]\n[models."b/c"]\nmodel = "d"\nbase_url = "http://127.0.0.1:2/v1/"\n[judge]\nmodel = "j"'
    )
    found = [(m.model, m.api_key_env, m.system) for m in (*config.models.values(), config.judge)]
    assert found == [("a", "KEY", "Be brief."), ("d", None, "Be brief."), ("j", "KEY", None)]


def test_a_default_key_with_no_default_endpoint_never_goes_to_two(load):
    toml = f'[defaults]\napi_key_env = "KEY"\n[models.a]\nbase_url = "{URL}"\n[models.b]\nbase_url = '
    assert [model.api_key_env for model in load(f'{toml}"{URL}/"').models.values()] == ["KEY", "KEY"]
    own = load(f'{toml}"http://127.0.0.1:2/v1"\napi_key_env = "OWN"')
    assert [model.api_key_env for model in own.models.values()] == ["KEY", "OWN"]
    for other in (
        '"http://127.0.0.1:2/v1"',
        f'"{URL}"\n[judge]\nmodel = "j"\nbase_url = "http://127.0.0.1:2"',
    ):
        with pytest.raises(CapwiseError, match="that key would go to several endpoints"):
            load(toml + other)


def test_one_reply_is_asked_for_by_leaving_n_out():
    chat = {"messages": [{"role": "user", "content": "Why?"}], "n": 1}
    assert "n" not in build_request(ModelConfig(model="m", base_url=URL), chat, 8)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("temprature = 0", "models.a.temprature: Extra inputs"),
        ('api_key = "sk-secret"', "models.a.api_key: Extra inputs"),
        ('api_key_env = "sk-secret"', "models.a.api_key_env"),
        ('base_url = "http://me:sk-secret@127.0.0.1/v1"', "no password"),
        ('base_url = "localhost:11434"', "must be a URL"),
        ('prompt = "Be brief."', "must contain {question}"),
        ("extra_body = {max_tokens = 5}", "cannot set max_tokens"),
        ("price = {input_usd_per_mtok = 1}", "output_usd_per_mtok: Field required"),
    ],
)
def test_a_bad_setting_is_named_without_its_value(load, line, message):
    with pytest.raises(CapwiseError, match=message) as raised:
        load(f'[defaults]\nbase_url = "{URL}"\n[models.a]\n{line}')
    assert "sk-secret" not in str(raised.value)


def test_a_newer_file_asks_for_an_upgrade(load):
    with pytest.raises(CapwiseError, match=r"version 2.*upgrade"):
        load("version = 2\nnovelty = true")


def test_an_unknown_model_lists_the_files(load):
    with pytest.raises(CapwiseError, match="no model 'b'; it has: a"):
        load(f'[models.a]\nbase_url = "{URL}"', models=["b"])


def test_a_graders_file_is_found_beside_the_config(load, tmp_path):
    (tmp_path / "own.py").touch()
    assert load('[graders]\nsums = "own.py:f"').graders == {"sums": f"{tmp_path}/own.py:f"}


def test_prices_come_from_the_list_then_the_config_then_list_prices(tmp_path):
    free = {"input_usd_per_mtok": 0, "output_usd_per_mtok": 0}
    models = {
        name: ModelConfig(model=model, base_url=URL, price=price)
        for name, model, price in [
            ("a", "x", free),
            ("b", "x", free),
            ("c", "gpt-4o", None),
            ("d", "x", None),
        ]
    }
    (tmp_path / "prices.csv").write_text("model,input_usd_per_mtok,output_usd_per_mtok\na,1,2\n")
    sources = {
        name: price.source.split()[0] for name, price in known_prices(models, tmp_path / "prices.csv").items()
    }
    assert sources == {"a": "prices.csv", "b": "config", "c": "genai-prices"}


def test_a_request_gets_the_models_prompt_and_keeps_the_rest():
    model = ModelConfig(model="m", base_url=URL, system="Be brief.", prompt='{question} Use {"answer": 1}.')
    image = {"type": "image_url", "image_url": {"url": "data:"}}
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    last = {"role": "user", "content": [{"type": "text", "text": "Why {question}?"}, image]}
    chat = {"messages": [{"role": "system", "content": "Ours."}, *earlier, last], "top_p": 0.5}
    assert build_request(model, chat | {"max_completion_tokens": 9}, 64) == {
        "model": "m",
        "messages": [
            {"role": "system", "content": "Be brief.\n\nOurs."},
            *earlier,
            {
                "role": "user",
                "content": [{"type": "text", "text": 'Why {question}? Use {"answer": 1}.'}, image],
            },
        ],
        "top_p": 0.5,
        "max_tokens": 64,
    }
    assert chat["messages"][0]["content"] == "Ours."


@pytest.mark.parametrize(
    ("field", "off"),
    [
        ("chat_template_kwargs", {"enable_thinking": False}),
        ("reasoning_effort", "none"),
        ("reasoning", {"enabled": False}),
        ("thinking", {"type": "disabled"}),
    ],
)
def test_the_thinking_switch_is_spelled_as_the_server_wants(field, off):
    model = ModelConfig(model="m", base_url=URL, thinking=False, thinking_field=field)
    assert build_request(model, {"messages": []}, None)[field] == off
