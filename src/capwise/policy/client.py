"""Running a policy in the user's own process, over any client that takes a chat body."""

import copy
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from capwise.core.completion import Completion, as_dict, read_completion, read_refusal
from capwise.core.errors import CapwiseError
from capwise.core.faults import Problem, retry_after_s
from capwise.core.history import adapt_history
from capwise.core.request import (
    CAP_FIELDS,
    InvalidParameter,
    Request,
    RequestLike,
    client_cap,
    estimate_input_tokens,
    require_shallow,
    without_metadata,
)
from capwise.plans.flow import Status, Step
from capwise.plans.plan import Plan
from capwise.plans.spec import require_live
from capwise.policy.breaker import Breaker
from capwise.policy.decisions import Call, CappedBy, capped_by, keep_record, start_log, total_cost_usd
from capwise.policy.limits import require_billable
from capwise.policy.routing import Routing
from capwise.policy.run import Run

Client = Callable[[dict[str, Any]], Any]
AsyncClient = Callable[[dict[str, Any]], Awaitable[Any]]

# No outage raises one of these. Failing over would hide the mistake, and rest every model.
_BUGS = (
    *(NameError, AttributeError, TypeError, LookupError, ArithmeticError, AssertionError),
    *(ImportError, SyntaxError, NotImplementedError, RecursionError),
)
_NO_BUDGET = 1e12  # an infinite one, as JSON can hold it


@dataclass(frozen=True)
class Served:
    """What `Policy.run` returns."""

    response: Any  # the reply to serve, as the client gave it; None if `status` is "failed"
    status: Status  # accepted; exhausted: no reply passed its check; failed: there is none to serve
    model: str | None  # whose reply it is
    cost_usd: float  # of all calls, at the policy's prices; NaN if a charge has no known rate
    calls: tuple[Call, ...]
    request_id: str  # as in the decision log
    conversation_id: str
    max_tokens: int | None  # the cap that the reply ran under
    capped_by: CappedBy | None  # whose cap that was
    retry_after_s: float | None  # if it failed, and a server asked for a wait
    error: Exception | None = field(repr=False)  # the last that the client raised


class Endpoints:
    """What a policy has learned about the user's endpoints, kept from one request to the next."""

    def __init__(self) -> None:
        self.breaker = Breaker()
        self.renamed_cap: set[str] = set()  # models that take only max_completion_tokens


class ClientRun:
    """One request. What the client raises is a failed call, unless it is a bug."""

    def __init__(
        self,
        policy: Routing,
        endpoints: Endpoints,
        request: RequestLike,
        *,
        budget: float | None,
        log: str | Path | None,
    ) -> None:
        body = _body_of(request)
        self._body, self._request = without_metadata(body, policy.metadata_keys), as_request(body)
        for given in (self._request.body, as_dict(body.get("extra_body"))):
            require_billable(given, policy.prices)
        self._decision = policy.route(self._request, budget=budget)
        for stage in self._decision.stages:
            require_live(stage.check)
        self._endpoints, self._budget, self._log = endpoints, budget, None if log is None else Path(log)
        if self._log:
            start_log(self._log)

        def fallbacks() -> Iterator[Plan]:  # a generator, so that only a failure pays for predicting again
            yield from policy.fallbacks(self._request, budget=budget)

        plan = Plan(self._decision.stages)
        self._run = Run(policy, self._request, plan, fallbacks(), breaker=endpoints.breaker)
        self._responses: list[Any] = []  # one for each attempt
        self._error: Exception | None = None

    def run(self, call: Client) -> Served:
        def ask(step: Step, *, renamed: bool = False) -> Completion:
            started, body = time.perf_counter(), self._body_for(step, renamed=renamed)
            try:
                response = call(body)
            except Exception as error:
                if not renamed and self._refuses_max_tokens(step, error):
                    return ask(step, renamed=True)
                return self._raised(step, error, started)
            if inspect.isawaitable(response):
                getattr(response, "close", lambda: None)()
                raise CapwiseError("This client is asynchronous: use `await policy.arun(request, call)`.")
            return self._returned(step, response, started, renamed=renamed)

        with self._logged():
            self._run.follow(ask)
        return self._served()

    async def arun(self, call: AsyncClient) -> Served:
        async def ask(step: Step, *, renamed: bool = False) -> Completion:
            started, body = time.perf_counter(), self._body_for(step, renamed=renamed)
            try:
                response = call(body)
                response = await response if inspect.isawaitable(response) else response
            except Exception as error:
                if not renamed and self._refuses_max_tokens(step, error):
                    return await ask(step, renamed=True)
                return self._raised(step, error, started)
            return self._returned(step, response, started, renamed=renamed)

        with self._logged():
            await self._run.afollow(ask)
        return self._served()

    def _body_for(self, step: Step, *, renamed: bool) -> dict[str, Any]:
        body = {name: value for name, value in self._body.items() if name not in (*CAP_FIELDS, "n")}
        adapted = adapt_history(self._request.messages, step.arm.model)
        messages = body["messages"] if adapted == self._request.messages else adapted
        # A client that edits its messages must not change what the next stage is asked.
        body |= {"model": step.arm.model, "messages": copy.deepcopy(messages)}
        if step.arm.cap is not None:
            body["max_completion_tokens" if renamed else self._cap_field(step)] = step.arm.cap
        return body | {"logprobs": True} if step.logprobs else body

    def _cap_field(self, step: Step) -> str:
        newer = step.arm.model in self._endpoints.renamed_cap or self._body.get("max_completion_tokens")
        return "max_completion_tokens" if newer else "max_tokens"

    def _refuses_max_tokens(self, step: Step, error: Exception) -> bool:
        """OpenAI's reasoning models do. They are asked again, under the other name."""
        problem = Problem(_status(error) or 0, _problem(error), self._sent(step))
        return (
            step.arm.cap is not None and self._cap_field(step) == "max_tokens" and problem.refuses_max_tokens
        )

    def _returned(self, step: Step, response: Any, started: float, *, renamed: bool = False) -> Completion:
        self._responses.append(response)
        completion = read_completion(_as_json(response), self._sent(step), time.perf_counter() - started)
        if renamed and not completion.failed:  # for every caller, so only once it is seen to help
            self._endpoints.renamed_cap.add(step.arm.model)
        return completion

    def _raised(self, step: Step, error: Exception, started: float) -> Completion:
        if isinstance(error, _BUGS) and _status(error) is None:
            raise error
        if (cut := getattr(error, "completion", None)) is not None:  # openai's parse() raises on a cut reply
            return self._returned(step, cut, started)
        self._error, completion = error, read_error(error, self._sent(step), time.perf_counter() - started)
        self._responses.append(completion.body)
        return completion

    def _sent(self, step: Step) -> dict[str, Any]:
        return {**self._request.body, "max_tokens": step.arm.cap}

    @contextmanager
    def _logged(self) -> Iterator[None]:
        try:
            yield
        finally:  # whatever happened, the calls were made
            if self._log:
                point = self._budget and min(self._budget, _NO_BUDGET)
                keep_record(self._log, self._run.record(self._decision, operating_point=point))

    def _served(self) -> Served:
        run, response = self._run, None
        (status, served), calls = run.outcome(), run.calls
        cap = served.step.arm.cap if served else None
        if served is not None:
            response = self._responses[[attempt is served for attempt in run.attempts].index(True)]
            if served.step.logprobs and not self._request.body.get("logprobs"):
                response = _with(response, "logprobs", None)
            if served.result == "truncated":
                response = _with(response, "finish_reason", "length")
        return Served(
            response=response,
            status=status,
            model=served.step.arm.model if served else None,
            cost_usd=total_cost_usd(calls),
            calls=calls,
            request_id=run.id,
            conversation_id=run.conversation_id,
            max_tokens=cap,
            capped_by=capped_by(cap, client_cap(self._body)),
            retry_after_s=None if served else run.retry_after_s,
            error=self._error,
        )


def read_error(error: Exception, sent: Mapping[str, Any], latency_s: float) -> Completion:
    """What a client raised for the body `sent`, as a failed call."""
    name = type(error).__name__
    if "Timeout" in name:  # the server may have read the prompt, and billed it
        billed: dict[str, Any] = {"input_tokens": estimate_input_tokens(sent), "tokens_estimated": True}
        return Completion(fault="lost", error="timeout", latency_s=latency_s, **billed)
    if status := _status(error):
        own = getattr(getattr(error, "response", error), "headers", None)
        wait_s = retry_after_s(getattr(error, "litellm_response_headers", None) or own or {})
        return replace(read_refusal(status, _problem(error), sent, latency_s), retry_after_s=wait_s)
    return Completion(fault="unreachable", error=name, latency_s=latency_s)


def as_request(given: RequestLike) -> Request:
    """`Request.of`, for what a program passes: that may hold an SDK's objects."""
    if isinstance(given, str | Request):
        return Request.of(given)
    require_shallow(given if isinstance(given, Mapping) else {"messages": given})
    return Request.of(_as_json(given))


def _body_of(request: RequestLike) -> Mapping[str, Any]:
    if isinstance(request, str | Request):
        request = Request.of(request).body
    if not isinstance(request, Mapping | Sequence):
        raise CapwiseError(f"A request is text, a list of messages or a dict, not {type(request).__name__}.")
    body = request if isinstance(request, Mapping) else {"messages": list(request)}
    if body.get("stream"):
        raise InvalidParameter(
            "stream", "cannot be used here, since checks read whole replies: `serve` streams"
        )
    return body


def _as_json(value: Any) -> Any:
    """An SDK's objects, in a reply or among a request's messages, as they are on the wire."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, type) and hasattr(value, "model_json_schema"):  # response_format=APydanticModel
        return {"type": "json_schema", "json_schema": {"schema": value.model_json_schema()}}
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True, warnings=False)
    # An SDK's mark for "not given" is false.
    return to_jsonable_python(value, fallback=lambda one: getattr(one, "__dict__", None)) if value else None


def _with(response: Any, name: str, value: object) -> Any:
    """A copy with that field of its choice changed: the client's own object may be in a cache."""
    response = copy.deepcopy(response)
    choice = (response["choices"] if isinstance(response, Mapping) else response.choices)[0]
    if isinstance(choice, dict):
        choice[name] = value
    else:
        object.__setattr__(choice, name, value)
    return response


def _status(error: Exception) -> int | None:
    """Where the openai and anthropic SDKs, LiteLLM, httpx, requests, aiohttp and urllib keep it."""
    holders = error, getattr(error, "response", None)
    found = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
    return next((status for status in found if isinstance(status, int) and status >= 400), None)


def _problem(error: Exception) -> object:
    return getattr(error, "body", None) or str(error)
