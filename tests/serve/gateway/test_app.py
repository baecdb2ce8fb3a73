import json

import openai
import pytest

from capwise.core.price import Price
from tests.serve.serving import QUESTION, save_policy
from tests.upstream import Response, completion

PATH = "/v1/chat/completions"


def test_the_only_model_is_capwise(serve):
    models = serve().client().models
    assert [model.id for model in models.list()] == [models.retrieve("capwise").id] == ["capwise"]
    with pytest.raises(openai.NotFoundError, match="The only model here is 'capwise'"):
        models.retrieve("small")


@pytest.mark.parametrize("body", [{"question": "What is 2 + 2?"}, {"messages": QUESTION}])
def test_route_gives_the_decision_and_calls_nobody(serve, upstream, body):
    gateway = serve(("small@8", "answer"), "large@64")
    stages = gateway.http.post("/route", json=body | {"max_tokens": 32}).json()["stages"]
    assert [(stage["model"], stage["max_tokens"]) for stage in stages] == [("small", 8), ("large", 32)]
    assert (upstream.requests, gateway.records()) == ([], [])


@pytest.mark.parametrize("body", [{}, {"question": 4}])
def test_route_names_what_it_lacks(serve, body):
    response = serve().http.post("/route", json=body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, "question")


def test_metrics_count_what_the_log_records(serve, upstream):
    upstream.script.append(completion("It", "length", (10, 8)))
    gateway = serve()
    for body in ({}, {}, {"model": "other"}):
        gateway.post(**body)
    assert [gateway.metric(name) for name in ("requests", "calls", "escalations", "refusals")] == [2, 3, 1, 1]
    assert gateway.metric("cost_usd") == pytest.approx(
        sum(record["cost_usd"] for record in gateway.records())
    )


@pytest.mark.parametrize(
    ("body", "status", "param"),
    [
        ({"model": "large"}, 404, "model"),
        ({"model": None}, 400, "model"),
        ({"messages": []}, 400, "messages"),
        ({"messages": "hello"}, 400, "messages"),
        ({"messages": ["hello"]}, 400, "messages[0]"),
        ({"messages": [{"role": "user", "content": 4}]}, 400, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [{"text": 4}]}]}, 400, "messages[0].content"),
        ({"max_tokens": 0}, 400, "max_tokens"),
        ({"max_tokens": True}, 400, "max_tokens"),
        ({"max_completion_tokens": "9"}, 400, "max_completion_tokens"),
        ({"n": 2}, 400, "n"),
        ({"metadata": {"tags": [0] * 10**5}}, 400, "metadata"),
        ({"best_of": 5}, 400, "best_of"),
        ({"service_tier": "priority"}, 400, "service_tier"),
        ({"messages": QUESTION * 20_001}, 400, "messages"),
        ({"stream": "yes"}, 400, "stream"),
        ({"stream_options": 1}, 400, "stream_options"),
        ({"api_base": "elsewhere"}, 400, "api_base"),
        ({"models": ["large"]}, 400, "models"),
        ({"fallbacks": ["large"]}, 400, "fallbacks"),
        ({"extra_body": {"model": "large"}}, 400, "extra_body"),
    ],
)
def test_a_bad_request_is_refused_before_any_call(serve, upstream, body, status, param):
    response = serve().post(**body)
    assert (response.status_code, response.json()["error"]["param"]) == (status, param)
    assert upstream.requests == []


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"\xff", b'{"a": NaN}', b"[" * 100_000], ids=range(6))
def test_a_body_that_is_no_json_object_gets_400(serve, content):
    response = serve().http.post(PATH, content=content)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_json")


@pytest.mark.parametrize("path", [PATH, "/route"])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit_gets_413(serve, path, chunked):
    gateway = serve(max_body_mib=1)
    body = json.dumps({"model": "capwise", "messages": QUESTION}).encode().ljust(2**20)
    statuses = [
        gateway.http.post(path, content=iter([b]) if chunked else b).status_code for b in (body, body + b" ")
    ]
    assert statuses == [200, 413]


@pytest.mark.parametrize(("path", "status"), [("/v1/embeddings", 404), (PATH, 405)])
def test_a_wrong_url_gets_an_openai_error(serve, path, status):
    response = serve().http.get(path)
    assert (response.status_code, response.json()["error"]["code"]) == (status, "unknown_url")


def test_a_token_guards_everything_but_health(serve, upstream, monkeypatch):
    monkeypatch.setenv("CAPWISE_TOKEN", "open-sesame")
    gateway = serve()
    for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Basic open-sesame"}):
        for path in (PATH, "/route", "/feedback", "/v1/models", "/metrics"):
            assert gateway.http.post(path, headers=headers).status_code == 401
    assert upstream.requests == []
    assert gateway.http.get("/health").json()["status"] == "ok"
    assert gateway.client("open-sesame").chat.completions.create(model="capwise", messages=QUESTION).choices


def test_without_a_token_a_web_page_cannot_spend_money(serve):
    assert serve().post({"origin": "null"}).status_code == 403


@pytest.mark.parametrize("path", [PATH, "/route", "/feedback", "/v1/models", "/health", "/metrics", "/none"])
def test_without_a_token_every_route_refuses_a_foreign_host(serve, path):
    response = serve().http.get(path, headers={"host": "shop.example:8000"})
    assert (response.status_code, response.json()["error"]["code"]) == (403, "foreign_host")


def test_private_names_are_a_gateways_own_only_with_no_auth(serve):
    hosts = (
        "LOCALHOST:1",
        "[::1]:8000",
        "gateway:8000",
        "192.0.2.1",
        "a.b.svc.cluster.local",
        "localhost.example",
    )
    for no_auth, own in ((False, 2), (True, 5)):
        http = serve(no_auth=no_auth).http
        assert [http.get("/metrics", headers={"host": h}).is_success for h in hosts] == [
            n < own for n in range(6)
        ]


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/messages", "/v1/messages/count_tokens"])
def test_the_other_apis_point_to_litellm(serve, path):
    response = serve().http.post(path, json={})
    assert (response.status_code, "export --litellm" in response.text) == (404, True)


@pytest.mark.parametrize(("named", "times"), [({}, 2), ({"service_tier": "default"}, 1)])
def test_a_service_tier_with_a_price_is_billed(serve, upstream, tmp_path, named, times):
    prices = {"small": Price(1, 2, service_tiers=(Price(2, 4, service_tier="priority"),))}
    upstream.script.append(Response(completion().body | named))
    gateway = serve(policy=save_policy(tmp_path / "policy", "small@8", prices=prices))
    assert gateway.ask(service_tier="priority").account["cost_usd"] == pytest.approx(times * 20e-6)
