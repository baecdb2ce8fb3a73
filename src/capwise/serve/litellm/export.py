"""Writing a folder that LiteLLM's proxy can be started on."""

import json
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from capwise.core.errors import CapwiseError
from capwise.core.files import replacing
from capwise.core.price import AMOUNTS, RATES, Price, Tier
from capwise.core.wording import some
from capwise.endpoints.config import Config, ModelConfig, load_config
from capwise.policy.limits import dropped_pins
from capwise.policy.policy import Policy
from capwise.serve.deploying import MODEL_NAME, require_servable, serving_prices, spare_endpoints

PROVIDER = "capwise"
PROVIDED_MODEL = f"{PROVIDER}/policy"

_HOOK_FILE = "capwise_hook.py"
_FILES = {"config.yaml", _HOOK_FILE, "models.json", "policy", "__pycache__"}
# LiteLLM names a callback by its dotted path and passes it nothing, so the hook finds its folder this way.
_HOOK = '''"""Written by capwise export. LiteLLM loads `hook` from here."""

from pathlib import Path

from capwise.serve.litellm.hook import PolicyHook

hook = PolicyHook(Path(__file__).parent, log={log!r}, allow_python={allow_python!r}{limit})
'''
# LiteLLM refuses these for a model that it does not know.
_PASSED_ON = "allowed_openai_params: [reasoning_effort, verbosity]"
# It has no price, since the stages are booked. A price of 0 would let a key that is over its budget use it.
# The plan has its own failover, which LiteLLM's retries would only repeat and its cooldown would block.
_POLICY = f"""\
  - model_name: {MODEL_NAME}
    litellm_params:
      model: {PROVIDED_MODEL}
      {_PASSED_ON}
      num_retries: 0
      cooldown_time: 0
litellm_settings:
  callbacks: [capwise_hook.hook]
"""
_LITELLM_TIERS = (128_000, 200_000, 272_000)


@dataclass(frozen=True)
class Export:
    config: Path
    policy_id: str
    models: tuple[str, ...]
    warnings: tuple[str, ...] = ()


def export_litellm(
    policy_folder: Path,
    out: Path,
    *,
    config: Path | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    log: Path | None = Path("decisions.jsonl"),
    allow_python: bool = False,
    max_drop: float | None = None,
    confidence: float | None = None,
) -> Export:
    """Write LiteLLM's config, the hook, the models' settings and a copy of the policy. No key is written."""
    policy = Policy.load(policy_folder, allow_python=allow_python).within(max_drop, confidence)
    require_servable(policy, policy.plans)
    if MODEL_NAME in policy.fitted_models:
        raise CapwiseError(f"A model in the policy is called {MODEL_NAME}, which is the hook's own name.")
    if out.exists() and not _is_replaceable(out):
        raise CapwiseError(f"{out} holds something other than an earlier export: choose another --out.")
    earlier = Policy.load(out / "policy").pins if (out / "policy").exists() else ()
    if dropped := dropped_pins(earlier, policy.pins):
        raise CapwiseError(f"{dropped[0].describe()} This policy drops that pin: to do so, delete {out}.")

    def load(names: list[str]) -> dict[str, ModelConfig]:
        return load_config(config, base_url, names, api_key_env).models

    models, warnings = load(list(policy.models)), list[str]()
    models |= spare_endpoints(policy.fitted_models - models.keys(), load, warnings)
    prices = serving_prices(policy, models, None)
    entries = [_entry(name, model, prices[name]) for name, model in models.items()]
    if inexact := [name for name in models if not _can_bill(prices[name])]:
        warnings.append(
            f"LiteLLM's spend may leave out some rates of {some(inexact)}: usd_per_call, long prompts, "
            "service tiers, audio or tools. The decision log has them."
        )
    given = {"max_drop": max_drop, "confidence": confidence}
    limit = "".join(f", {name}={value!r}" for name, value in given.items() if value is not None)
    with replacing(out, inputs=[policy_folder, *([config] if config else [])]) as folder:
        folder.mkdir()
        policy.save(folder / "policy")
        files = {
            "config.yaml": f"model_list:\n{''.join(entries)}{_POLICY}",
            "models.json": Config(models=models).model_dump_json(indent=2) + "\n",
            _HOOK_FILE: _HOOK.format(log=log and str(log), allow_python=allow_python, limit=limit),
        }
        for name, content in files.items():
            (folder / name).write_text(content, encoding="utf-8")
    return Export(out / "config.yaml", policy.id, tuple(models), tuple(warnings))


def _is_replaceable(out: Path) -> bool:
    if not out.is_dir():
        return False
    present = {path.name for path in out.iterdir()}
    return not present or (_HOOK_FILE in present and present <= _FILES)


def _entry(name: str, model: ModelConfig, price: Price) -> str:
    variable = model.api_key_env or ("OPENAI_API_KEY" if model.is_openai else None)
    texts = {
        "model": f"openai/{model.model}",
        "api_base": model.base_url,
        # Given no key, LiteLLM would send OPENAI_API_KEY to any host.
        "api_key": f"os.environ/{variable}" if variable else "none",
    }
    numbers = {"timeout": model.timeout_s, **_rates(price, "")}
    for tier in price.tiers:
        if tier.above_input_tokens in _LITELLM_TIERS:
            numbers |= _rates(tier, f"_above_{tier.above_input_tokens // 1000}k_tokens")
    lines = [f"{key}: {_quoted(value)}" for key, value in texts.items()] + [_PASSED_ON]
    # YAML 1.1 reads 1e-07 as text.
    lines += [f"{key}: {Decimal(f'{value:.12g}'):f}" for key, value in numbers.items()]
    return f"  - model_name: {_quoted(name)}\n    litellm_params:\n" + "".join(
        f"      {line}\n" for line in lines
    )


def _rates(rates: Price | Tier, suffix: str) -> dict[str, float]:
    per_mtok = {
        "input_cost_per_token": rates.input_usd_per_mtok,
        "cache_read_input_token_cost": rates.cached_input_usd_per_mtok,
        "cache_creation_input_token_cost": rates.cache_write_usd_per_mtok,
        "output_cost_per_token": rates.output_usd_per_mtok,
    }
    usual = rates.input_usd_per_mtok
    return {name + suffix: (usual if rate is None else rate) / 1e6 for name, rate in per_mtok.items()}


def _can_bill(price: Price) -> bool:
    others = (getattr(price, name) for name in AMOUNTS if name not in RATES)
    return not (any(others) or price.service_tiers) and all(
        tier.above_input_tokens in _LITELLM_TIERS for tier in price.tiers
    )


def _quoted(text: str) -> str:
    """A JSON string is a YAML string, if characters beyond 16 bits are not escaped as pairs."""
    return json.dumps(text, ensure_ascii=False)
