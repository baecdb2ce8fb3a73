"""The TOML file that describes the models, for `collect`, `grade` and `serve`."""

import ipaddress
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from capwise.core.errors import CapwiseError
from capwise.core.files import read_toml, validate
from capwise.core.finish import CapEffect
from capwise.core.price import LIMITS, Price
from capwise.core.request import CAP_FIELDS
from capwise.pricing import prices
from capwise.pricing.prices import MAX_USD, PriceList, read_prices
from capwise.pricing.providers import Endpoint

VERSION = 1
OPENAI_HOST = "api.openai.com"


def _real_price(usd: float) -> float:
    if usd > MAX_USD:
        raise ValueError("is too large to be a real price")
    return usd


_Usd = Annotated[float, Field(ge=0), AfterValidator(_real_price)]


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class _Limits(_Settings):
    context_window: int | None = Field(None, gt=0)
    tools: bool | None = None
    images: bool | None = None
    json_schema: bool | None = None
    cap_effect: CapEffect | None = None
    min_cap: int | None = Field(None, gt=0)


class _Rates(_Settings):
    input_usd_per_mtok: _Usd
    output_usd_per_mtok: _Usd
    cached_input_usd_per_mtok: _Usd | None = None
    cache_write_usd_per_mtok: _Usd | None = None
    cache_write_1h_usd_per_mtok: _Usd | None = None


class _Tier(_Rates):
    above_input_tokens: int = Field(gt=0)


class _AllRates(_Rates):
    input_audio_usd_per_mtok: _Usd | None = None
    cached_audio_usd_per_mtok: _Usd | None = None
    output_audio_usd_per_mtok: _Usd | None = None
    output_image_usd_per_mtok: _Usd | None = None
    tiers: tuple[_Tier, ...] = ()


class _ServiceTier(_AllRates):
    service_tier: str


class _Price(_AllRates, _Limits):
    usd_per_call: _Usd = 0.0
    usd_per_web_search: _Usd | None = None
    usd_per_file_search: _Usd | None = None
    usd_per_hosted_tool_call: _Usd | None = None
    service_tiers: tuple[_ServiceTier, ...] = ()
    source: str = "config file"


class ModelConfig(_Limits):
    """How to call one model. `model` is the id that the endpoint knows it by."""

    model: str = Field(min_length=1)
    base_url: str
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    price: _Price | None = None
    system: str | None = None
    prompt: str = "{question}"
    temperature: float | None = Field(None, ge=0)
    seed: int | None = None
    thinking: bool | None = None
    thinking_field: Literal["chat_template_kwargs", "reasoning_effort", "reasoning", "thinking"] = (
        "chat_template_kwargs"
    )
    extra_body: dict[str, JsonValue] = {}
    drop_params: tuple[str, ...] = ()
    cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    timeout_s: float = Field(600.0, gt=0)
    max_retries: int = Field(2, ge=0, le=20)

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must be a URL such as http://127.0.0.1:11434/v1")
        if "@" in parts.netloc or parts.query:
            raise ValueError("must hold no password or query: name the key's variable in api_key_env")
        return _bare(url)

    @field_validator("prompt")
    @classmethod
    def _asks_the_question(cls, prompt: str) -> str:
        if "{question}" not in prompt:
            raise ValueError("must contain {question}")
        return prompt

    @field_validator("extra_body", "drop_params")
    @classmethod
    def _leaves_the_arm_alone(cls, names: Collection[str], info: ValidationInfo) -> Collection[str]:
        for name in ("model", "messages", "stream", "n", *CAP_FIELDS):
            if name in names:
                raise ValueError(f"cannot {'set' if info.field_name == 'extra_body' else 'drop'} {name}")
        return names

    def api_key(self) -> str | None:
        """OPENAI_API_KEY is a default for OpenAI's own host only, so that it reaches no other provider."""
        variable = self.api_key_env or ("OPENAI_API_KEY" if self.is_openai else None)
        if variable is None:
            return None
        key = os.environ.get(variable, "").strip()
        shown = variable if variable.isupper() else "that api_key_env names"  # it may be a pasted key
        if not key:
            raise CapwiseError(f"The variable {shown}, with the key for {self.model}, is not set.")
        if not (key.isascii() and key.isprintable()):
            raise CapwiseError(f"The variable {shown} holds characters that no key has.")
        return key

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def is_openai(self) -> bool:
        return self.host == OPENAI_HOST


class JudgeConfig(ModelConfig):
    """`rubric` says what makes a reply correct."""

    rubric: str | None = None
    cap: int = Field(1024, gt=0)


class Config(_Settings):
    """`models` is keyed by the names used in outcome tables and policies. `graders` is keyed by domain."""

    version: int = VERSION
    models: dict[str, ModelConfig] = {}
    judge: JudgeConfig | None = None
    graders: dict[str, str] = {}
    _unselected: dict[str, ModelConfig] = PrivateAttr({})

    def selecting(self, names: Sequence[str]) -> "Config":
        selected = self.model_copy(update={"models": {name: self.models[name] for name in names}})
        selected._unselected = self.models
        return selected

    @property
    def judge_names(self) -> set[str]:
        """What a pin may call the judge: a model with its id and endpoint, or else its id alone."""
        if self.judge is None:
            return set()
        models, place = self._unselected | self.models, (self.judge.model, self.judge.base_url)
        same = {name for name, model in models.items() if (model.model, model.base_url) == place}
        return same | ({self.judge.model} - models.keys())

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if isinstance(data.get("version"), int) and data["version"] > VERSION:
            raise ValueError(f"this is version {data['version']} of the format: upgrade capwise to read it")
        data = dict(data)
        defaults, models, judge = data.pop("defaults", {}), data.get("models", {}), data.get("judge")
        if not isinstance(defaults, dict) or not isinstance(models, dict):
            raise ValueError("write [defaults] and [models.NAME] as tables, in single brackets")
        if "api_key_env" in defaults and "base_url" not in defaults:
            defaults = {**defaults, "base_url": _only_endpoint([*models.values(), judge])}
        data["models"] = {name: _inherit({"model": name, **defaults}, own) for name, own in models.items()}
        # The judge shares the candidates' endpoint, but not their prompts, sampling or price.
        shared = ("base_url", "api_key_env", "timeout_s", "max_retries")
        data["judge"] = _inherit({key: defaults[key] for key in shared if key in defaults}, judge)
        return data


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _only_endpoint(tables: Sequence[object]) -> object:
    """The endpoint that a default key is for, when [defaults] names none."""
    keyless = [own for own in tables if isinstance(own, dict) and "api_key_env" not in own]
    urls = {_bare(own.get("base_url")) for own in keyless}
    if len(urls) > 1:
        raise ValueError(
            "[defaults] has api_key_env but no base_url, so that key would go to several endpoints: "
            "set api_key_env beside the base_url that it is for"
        )
    return next(iter(urls), None)


def _inherit(defaults: dict[str, Any], own: object) -> object:
    if not isinstance(own, dict):
        return own
    if "base_url" in own and _bare(own["base_url"]) != _bare(defaults.get("base_url")):
        defaults = {**defaults, "api_key_env": None}  # the default endpoint's key stays with it
    return {**defaults, **own}


def _bare(url: object) -> str:
    return str(url or "").strip().rstrip("/").removesuffix("/chat/completions")


def load_config(
    path: Path | None,
    base_url: str | None = None,
    models: Sequence[str] = (),
    api_key_env: str | None = None,
    judge: str | None = None,
) -> Config:
    """The models of a TOML file (only `models`, if any are named), or `models` at one `base_url`."""
    if (path is None) == (base_url is None):
        raise CapwiseError("Give either --config or --base-url.")
    if path is None:
        endpoint = {"base_url": base_url, "api_key_env": api_key_env}
        validate(ModelConfig, {"model": "any", **endpoint}, "The command line")
        data = {
            "defaults": endpoint,
            "models": {name: {} for name in models},
            "judge": judge and {"model": judge},
        }
        return validate(Config, data, "The command line")
    if api_key_env is not None:
        raise CapwiseError("--api-key-env goes with --base-url: in a --config file, set api_key_env.")
    config = read_toml(path, Config)
    for name in (*models, *filter(None, [judge])):
        if name not in config.models:
            raise CapwiseError(f"{path} has no model {name!r}; it has: {', '.join(config.models) or 'none'}.")
    update: dict[str, object] = {
        "graders": {domain: _beside(path, grader) for domain, grader in config.graders.items()},
    }
    if judge:
        # A prompt that tells a candidate how to answer would mislead a judge.
        update["judge"] = JudgeConfig(**config.models[judge].model_dump(exclude={"system", "prompt"}))
    return config.model_copy(update=update).selecting(models or list(config.models))


def _beside(path: Path, grader: str) -> str:
    """A Python file that the config names is looked for beside it, and then in the working folder."""
    file = grader.rpartition(":")[0]
    return str(path.parent / grader) if file.endswith(".py") and (path.parent / file).is_file() else grader


def price_list(models: Mapping[str, ModelConfig], prices_file: Path | None = None) -> PriceList:
    """What a models' file and a price list say together, for any `prices` argument."""
    endpoints = {
        name: Endpoint(
            model.model,
            model.base_url,
            model.thinking,
            model.extra_body,
            validate(Price, model.price.model_dump(), f"The price of {name}") if model.price else None,
            model.model_dump(include=set(LIMITS), exclude_none=True),
        )
        for name, model in models.items()
    }
    return PriceList(read_prices(prices_file), endpoints)


def known_prices(models: Mapping[str, ModelConfig], prices_file: Path | None = None) -> dict[str, Price]:
    """Prices by name. Unknown ones are left out."""
    return prices.known_prices(models, price_list(models, prices_file))
