"""The commands that a study suggests, and the file of endpoints that they name."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from capwise.policy.policy import Policy

MODELS_FILE = "models.toml"

_HEAD = """\
# Where each model is served. Fill in base_url, here or under a model that has its own.
# `model` is the id that the endpoint knows it by. Give each model the settings that the log was run with.

[defaults]
base_url = ""  # such as "https://api.openai.com/v1"
# api_key_env = "MY_KEY"  # the variable that holds the key for that URL
"""


@dataclass(frozen=True)
class Files:
    """Where a study's files are, as the user's shell would name them."""

    policy: Path = Path("policy")
    config: Path = Path(MODELS_FILE)
    logs: Sequence[Path] = ()

    def serve(self, policy: Policy, max_drop: float | None = None) -> str:
        """Without `max_drop`, it serves the point that the policy was fitted for."""
        words = ["capwise", "serve", str(self.policy), "--config", str(self.config)]
        words += [] if max_drop is None else ["--max-drop", f"{max_drop:g}"]
        return shlex.join([*words, *(["--allow-python"] if policy.python_checks else [])])

    def named_in(self, words: str) -> str:
        """A fit suggests a `collect` command, and knows only the name of the log's file."""
        for log in self.logs[:1]:
            for name in (shlex.quote(log.name), "QUESTIONS"):
                words = words.replace(f"collect {name} ", f"collect {shlex.quote(str(log))} ")
        return words.replace(f"--config {MODELS_FILE}", f"--config {shlex.quote(str(self.config))}")


def models_to_fill_in(policy: Policy) -> str:
    """It names no endpoint, so that no request goes anywhere until the user says where."""
    # A JSON string is a TOML string too, but for this one control character.
    names = (json.dumps(name, ensure_ascii=False).replace("\x7f", "\\u007f") for name in policy.fitted_models)
    return _HEAD + "".join(f"\n[models.{name}]\nmodel = {name}\n" for name in names)
