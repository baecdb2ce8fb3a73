"""Commands: serve, monitor and export."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from capwise.cli.options import AsJson, PolicyFolder, share_option

app = typer.Typer()

_Config = Annotated[
    Path | None,
    Option("--config", metavar="TOML", help="The models' endpoints and settings, as for collect."),
]
_BaseUrl = Annotated[str | None, Option("--base-url", metavar="URL", help="One endpoint for every model.")]
_KeyVariable = Annotated[
    str | None, Option("--api-key-env", metavar="NAME", help="The variable with the key for --base-url.")
]
_AllowPython = Annotated[bool, Option("--allow-python", help="Run the Python checks that the policy names.")]
_Log = Annotated[
    Path, Option("--log", metavar="JSONL", help="The decision log, from the folder that the server runs in.")
]
_NoLog = Annotated[bool, Option("--no-log", help="Keep no decision log.")]
_MaxDrop = Annotated[
    float | None,
    Option(
        "--max-drop", metavar="POINTS", help="Serve the cheapest point within this drop, with no new fit."
    ),
]
_Confidence = Annotated[
    float | None, share_option("--confidence", "That the drop holds. Default: as fitted.")
]


@app.command()
def serve(
    policy: PolicyFolder,
    config: _Config = None,
    base_url: _BaseUrl = None,
    api_key_env: _KeyVariable = None,
    prices: Annotated[
        Path | None, Option(metavar="CSV", help="Today's prices. Default: those in --config or the policy.")
    ] = None,
    budget: Annotated[
        float | None,
        Option(
            metavar="USD_PER_1000",
            help="Hold the policy's real spend just under this, by moving along its ladder. "
            "No request is refused.",
        ),
    ] = None,
    max_drop: _MaxDrop = None,
    confidence: _Confidence = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Beyond loopback, needs a bearer token in CAPWISE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8000,
    workers: Annotated[int, Option(metavar="N", min=1, max=256, help="Processes to serve with.")] = 1,
    no_auth: Annotated[bool, Option("--no-auth", help="Serve beyond loopback without a token.")] = False,
    allow_python: _AllowPython = False,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For each call. Default: timeout_s in --config, or 600.")
    ] = None,
    max_body_mib: Annotated[int, Option(metavar="N", min=1, help="Larger requests get 413.")] = 16,
    abort_loops: Annotated[
        bool, Option("--abort-loops", help="Stop a reply that repeats itself, and escalate.")
    ] = False,
    distrust_stop: Annotated[
        bool, Option("--distrust-stop", help="Count a reply that fills its cap as cut, even if it says stop.")
    ] = False,
    baseline: Annotated[
        str | None,
        Option(
            metavar="MODEL[@CAP]",
            help="Answers what --canary or --shadow keeps from the policy, and all until POLICY exists.",
        ),
    ] = None,
    canary: Annotated[
        float | None, Option(metavar="SHARE", help="Give the policy this share of traffic, from 0 to 1.")
    ] = None,
    shadow: Annotated[bool, Option("--shadow", help="Only log what the policy would have chosen.")] = False,
    log: _Log = Path("decisions.jsonl"),
    no_log: _NoLog = False,
    log_prompts: Annotated[bool, Option("--log-prompts", help="Put each request's messages in it.")] = False,
    mirror: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="After replying, also send this share of conversations, from 0 to 1, to every model "
            "that the policy was fitted on (if it was not fitted: all in --config). That costs money.",
        ),
    ] = None,
    outcomes: Annotated[
        Path | None,
        Option(metavar="JSONL", help="Append the mirror's prompts, replies and feedback here, for fit."),
    ] = None,
) -> None:
    """Serve a policy as the OpenAI-compatible model "capwise". SIGHUP reloads it."""
    from capwise.core.errors import import_extra

    for module in ("prometheus_client", "starlette", "uvicorn"):
        import_extra(module, "serve")

    from capwise.cli.output import console
    from capwise.report.terminal import text
    from capwise.serve.gateway import server
    from capwise.serve.gateway.deployment import Deployment
    from capwise.serve.gateway.settings import Settings

    def announce(deployment: Deployment, url: str) -> None:
        lines = [f'Serving policy {deployment.policy.id} as the model "capwise" at {url}']
        if baseline:
            lines.append(
                f"The policy answers {deployment.policy_share * 100:g}% of traffic, and {baseline} the rest."
            )
        if budget:
            lines.append(f"Budget: ${budget:g} per 1,000 requests.")
        elif (limit := deployment.policy.max_drop_points) is not None:
            lines.append(f"Limit: --max-drop {limit:g} at --confidence {deployment.policy.confidence:g}.")
        if mirror:
            models = ", ".join(arm.model for arm in deployment.mirrored)
            lines.append(
                f"{mirror * 100:g}% of conversations also go to {models}, and are stored in {outcomes}"
            )
        lines.append("No decision log." if no_log else f"Decision log: {log}")
        console(stderr=True).print(text("\n".join(lines)), soft_wrap=True)

    settings = Settings(
        policy=policy,
        config=config,
        base_url=base_url,
        api_key_env=api_key_env,
        prices=prices,
        host=host,
        port=port,
        workers=workers,
        no_auth=no_auth,
        allow_python=allow_python,
        timeout_s=timeout,
        max_body_mib=max_body_mib,
        abort_loops=abort_loops,
        distrust_stop=distrust_stop,
        baseline=baseline,
        canary=canary,
        shadow=shadow,
        log=None if no_log else log,
        log_prompts=log_prompts,
        budget=budget,
        max_drop_points=max_drop,
        confidence=confidence,
        mirror=mirror,
        outcomes=outcomes,
    )
    server.serve(settings, announce)


@app.command()
def monitor(
    policy: PolicyFolder,
    logs: Annotated[
        list[Path],
        typer.Argument(metavar="DECISIONS...", help="Decision logs, of serve, LiteLLM or Policy.run."),
    ],
    labels: Annotated[
        Path | None,
        Option(
            metavar="CSV",
            help="Labels beside those from POST /feedback: correct, and request_id or conversation_id.",
        ),
    ] = None,
    since: Annotated[
        datetime | None,
        Option(metavar="TIME", parser=datetime.fromisoformat, help="ISO 8601; local time if it has no zone."),
    ] = None,
    tolerance: Annotated[
        float,
        Option(
            metavar="POINTS", help="How far a share may move, and the canary's limit if the policy has none."
        ),
    ] = 2.0,
    mix_tolerance: Annotated[float, Option(metavar="POINTS", help="How far a plan's share may move.")] = 5.0,
    cost_tolerance: Annotated[float, Option(metavar="SHARE", help="How far spend may move.")] = 0.1,
    latency_tolerance: Annotated[float, Option(metavar="SHARE", help="How far latency may rise.")] = 0.25,
    as_json: AsJson = False,
) -> None:
    """Give the canary's verdict and compare traffic with the forecast; exit 1 if worse, or on drift."""
    from capwise.cli.output import emit
    from capwise.policy.policy import Policy
    from capwise.report.monitor import render_monitoring
    from capwise.serve import monitor as monitoring

    result = monitoring.monitor(
        Policy.load(policy),
        logs,
        labels=labels,
        since=since,
        tolerance_points=tolerance,
        mix_tolerance_points=mix_tolerance,
        cost_tolerance=cost_tolerance,
        latency_tolerance=latency_tolerance,
    )
    emit(result, render_monitoring, as_json)
    if result.alarm:
        raise typer.Exit(1)


@app.command()
def export(
    policy: PolicyFolder,
    litellm: Annotated[
        bool, Option("--litellm", help="For LiteLLM's proxy: the only target so far.")
    ] = False,
    config: _Config = None,
    base_url: _BaseUrl = None,
    api_key_env: _KeyVariable = None,
    max_drop: _MaxDrop = None,
    confidence: _Confidence = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write it.")] = Path("capwise-litellm"),
    allow_python: _AllowPython = False,
    log: _Log = Path("decisions.jsonl"),
    no_log: _NoLog = False,
    as_json: AsJson = False,
) -> None:
    """Write a LiteLLM config and a hook that runs the policy inside its proxy."""
    import shlex

    from capwise.cli.output import emit
    from capwise.core.errors import CapwiseError
    from capwise.report.terminal import text
    from capwise.serve.litellm.export import export_litellm

    if not litellm:
        raise CapwiseError("Name what to export for: --litellm.")
    result = export_litellm(
        policy,
        out,
        config=config,
        base_url=base_url,
        api_key_env=api_key_env,
        log=None if no_log else log,
        allow_python=allow_python,
        max_drop=max_drop,
        confidence=confidence,
    )
    message = (
        f"Wrote {out}. With capwise installed in LiteLLM's environment, run\n"
        f"  litellm --host 127.0.0.1 --config {shlex.quote(str(result.config))}\n"
        'and ask for the model "capwise".'
    )
    emit(result, lambda _: text(message), as_json)
