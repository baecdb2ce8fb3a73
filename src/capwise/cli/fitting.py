"""The flags that say what policy is wanted, shared by study, fit and evaluate."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from capwise.cli.options import given, option, share_option

if TYPE_CHECKING:
    from capwise.pricing.prices import Prices
    from capwise.study.prepare import Options

Budget = Annotated[
    float | None,
    option("--budget", "USD_PER_1000", "The most accurate policy for this much a 1,000 requests."),
]
MaxDrop = Annotated[
    float | None,
    option("--max-drop", "POINTS", "The cheapest policy this near the baseline's accuracy. Default: 1."),
]
MaxDomainDrop = Annotated[
    float | None,
    option("--max-domain-drop", "POINTS", "The most that any one domain may lose to the baseline."),
]
Config = Annotated[
    Path | None,
    option("--config", "TOML", "The models' file of collect and serve, for the prices and limits in it."),
]
Confidence = Annotated[
    float | None, share_option("--confidence", "How sure each limit must be to hold. Default: 90%.")
]
MaxSilent = Annotated[float | None, share_option("--max-silent", "The highest silent-failure rate allowed.")]
MaxP95 = Annotated[float | None, option("--max-p95", "SECONDS", "The highest p95 latency allowed.")]
MaxStages = Annotated[int | None, option("--max-stages", "N", "1 is the plain router. Default: 3.")]
Checks = Annotated[
    list[str] | None,
    option(
        "--checks",
        "CHECK,...",
        "The checks that plans may use: learned, logprob, or any of cascade's; repeat it for more. "
        "Default: learned, and agrees, request and logprob where the log has what they read.",
    ),
]
Models = Annotated[str | None, option("--models", "MODEL,...", "Use only these models.")]
Caps = Annotated[str | None, option("--caps", "N,...", "Default: powers of two, and those recorded.")]
RouteOn = Annotated[
    list[str] | None,
    option(
        "--route-on",
        "COLUMN",
        "Also route on this key of the requests' metadata, or this column of the log; repeat it for more. "
        "Live requests then give it in their metadata.",
    ),
]
Pins = Annotated[
    list[str] | None,
    option(
        "--pin",
        "KEY=VALUE:MODEL,...",
        "Send requests with this metadata only to these models, as in region=eu:small; repeat it for more. "
        "The pins of a policy that is replaced are kept, unless one --pin is none.",
    ),
]
MethodName = Annotated[
    str | None,
    option(
        "--method",
        "NAME",
        "What predicts: blend (the default), knn, clusters, ridge, or paper, the recipe of arXiv 2608.12150. "
        "evaluate takes several, as in blend,knn, and sets them side by side.",
    ),
]
Embeddings = Annotated[
    str | None,
    option(
        "--embeddings",
        "MODEL_OR_FOLDER",
        "Give the method an ONNX sentence-embedding model, such as Xenova/all-MiniLM-L6-v2: a name on the "
        "Hugging Face hub, or a folder. Needs the embed extra, also where the policy runs.",
    ),
]
Scheduler = Annotated[str | None, option("--scheduler", "ADDRESS", "Run folds on this Dask scheduler.")]


def fit_options(flags: Mapping[str, Any]) -> "Options":
    """The library's options among a command's parsed flags."""
    from capwise.core.errors import CapwiseError
    from capwise.study.prepare import Options

    options = given(**{name: flags[name] for name in Options.__annotations__})
    if "models" in options:
        options["models"] = _items(options["models"])
    if "caps" in options:
        caps = _items(options["caps"])
        if not all(cap.isdecimal() and int(cap) for cap in caps):
            raise CapwiseError(
                f"--caps takes whole numbers from 1 up, as in 64,256, not {options['caps']!r}."
            )
        options["caps"] = [int(cap) for cap in caps]
    return cast(Options, options)


def with_earlier_pins(options: "Options", folder: Path) -> "Options":
    """Those of the policy in `folder` stay, unless the user gives them anew or drops them."""
    from capwise.policy.store import NO_PINS, stored_pins

    pins = list(options.get("pin") or ())
    for pin in () if NO_PINS in pins else stored_pins(folder):
        rule = f"{pin.key}={pin.value}:"
        if not any(one.casefold().startswith(rule.casefold()) for one in pins):
            pins.append(rule + ",".join(pin.models))
    return {**options, "pin": pins}


def price_source(prices: Path | None, config: Path | None) -> "Prices":
    if config is None:
        return prices
    from capwise.endpoints.config import load_config, price_list

    return price_list(load_config(config).models, prices)


def _items(listed: str) -> list[str]:
    return [item.strip() for item in listed.split(",") if item.strip()]
