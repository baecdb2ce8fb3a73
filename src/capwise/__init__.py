"""Decide how to spend LLM calls: which model, under which token cap, with which fallback.

These names are the public API. A log is a path, several paths or a data frame; results hold data frames.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from capwise.audit.compare import compare
    from capwise.audit.run import audit_log
    from capwise.core.arm import Arm
    from capwise.core.errors import CapwiseError
    from capwise.core.price import Price
    from capwise.core.request import Request
    from capwise.outcomes.read import read_log
    from capwise.plans.check import Reply, ToolCall
    from capwise.plans.compose import compose_plan, read_plan
    from capwise.plans.plan import Plan, Stage
    from capwise.policy.policy import Policy
    from capwise.readers.formats.common import ReadOptions
    from capwise.report.study import write_study
    from capwise.study.cascade import cascade
    from capwise.study.economics import Assumptions
    from capwise.study.evaluate import evaluate
    from capwise.study.fit import fit
    from capwise.study.replay import replay_policy
    from capwise.study.whole import run_study

__all__ = [
    "Arm",
    "Assumptions",
    "CapwiseError",
    "Plan",
    "Policy",
    "Price",
    "ReadOptions",
    "Reply",
    "Request",
    "Stage",
    "ToolCall",
    "audit_log",
    "cascade",
    "compare",
    "compose_plan",
    "evaluate",
    "fit",
    "read_log",
    "read_plan",
    "replay_policy",
    "run_study",
    "write_study",
]

# Imported on first use, so that the command line starts without pandas and XGBoost.
_MODULES = {
    "Arm": "core.arm",
    "Assumptions": "study.economics",
    "CapwiseError": "core.errors",
    "Plan": "plans.plan",
    "Policy": "policy.policy",
    "Price": "core.price",
    "ReadOptions": "readers.formats.common",
    "Reply": "plans.check",
    "Request": "core.request",
    "Stage": "plans.plan",
    "ToolCall": "plans.check",
    "audit_log": "audit.run",
    "cascade": "study.cascade",
    "compare": "audit.compare",
    "compose_plan": "plans.compose",
    "evaluate": "study.evaluate",
    "fit": "study.fit",
    "read_log": "outcomes.read",
    "read_plan": "plans.compose",
    "replay_policy": "study.replay",
    "run_study": "study.whole",
    "write_study": "report.study",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'capwise' has no attribute {name!r}")
        return getattr(import_module(f"capwise.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__  # what a notebook offers to complete
