"""A check written as a Python expression, which can read the reply and its row and do nothing else."""

import ast
import math
import operator
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import simpleeval

from capwise.answers.loops import loop_score
from capwise.answers.values import read_json, read_number
from capwise.core.errors import CapwiseError
from capwise.plans.check import LABELS, Agrees, Check, Missing, Reply
from capwise.plans.rules import calls_of, compiled, found, said, text_of

MAX_EXPRESSION_CHARS = 10_000
MAX_EXPRESSION_DEPTH = 100


def _agrees(question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
    calls_of(reply)
    return Agrees().accepts(question, reply, earlier)


# Any other name is a column. Each is worked out only if the expression names it.
_NAMES: dict[str, Callable[[str, Reply, Sequence[Reply]], Any]] = {
    "question": lambda question, reply, earlier: question,
    "model": lambda question, reply, earlier: reply.model,
    "output_tokens": lambda question, reply, earlier: reply.output_tokens,
    "response": lambda question, reply, earlier: text_of(reply),
    "json": lambda question, reply, earlier: read_json(text_of(reply)),
    "loop_score": lambda question, reply, earlier: loop_score(text_of(reply)),
    "answer": lambda question, reply, earlier: reply.answer,
    "number": lambda question, reply, earlier: read_number(said(reply)),
    "agrees": _agrees,
    "tool_calls": lambda question, reply, earlier: [asdict(call) for call in calls_of(reply)],
}
TEXT_NAMES = frozenset({"response", "json", "loop_score"})
ANSWER_NAMES = frozenset({"answer", "number", "agrees"})

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (abs, all, any, bool, float, int, len, max, min, str)},
    "sum": math.fsum,
    "round": lambda number, digits=None: round(float(number), digits),
    "matches": found,
}
# Nothing here can make a value much larger than the reply.
_METHODS = {
    str: {
        *("casefold", "lower", "upper", "strip", "lstrip", "rstrip", "split", "splitlines", "count", "find"),
        *("startswith", "endswith", "removeprefix", "removesuffix", "isdigit", "isalpha", "isalnum"),
    },
    dict: {"get", "keys", "values"},
    list: {"count", "index"},
    float: {"is_integer"},
}
_SYNTAX = (
    *(
        ast.Constant,
        ast.Name,
        ast.Attribute,
        ast.Subscript,
        ast.Slice,
        ast.Call,
        ast.List,
        ast.Tuple,
        ast.Set,
    ),
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.GeneratorExp, ast.ListComp),
    *(ast.comprehension, ast.expr_context, ast.boolop, ast.cmpop, ast.Not, ast.USub, ast.UAdd),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
)
_per_thread = threading.local()  # an evaluator holds the names of the reply that it is reading


@dataclass(frozen=True)
class Expression(Check):
    expression: str
    kind: Literal["expr"] = field(default="expr", kw_only=True)

    def __post_init__(self) -> None:
        if label := self.names & LABELS:
            raise CapwiseError(
                f"The check {self.expression!r} reads `{min(label)}`, but a check cannot see the label: "
                "it would not have one in deployment."
            )

    @cached_property
    def _tree(self) -> ast.expr:
        if len(self.expression) > MAX_EXPRESSION_CHARS:
            raise CapwiseError(f"An expression is over the limit of {MAX_EXPRESSION_CHARS:,} characters.")
        try:
            tree = ast.parse(f"({self.expression}\n)", mode="eval").body  # brackets let it span lines
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reason = getattr(error, "msg", "it is nested too deeply")
            raise CapwiseError(f"{self.expression!r} is not a valid expression: {reason}.") from error
        if fault := "it is not one condition" if isinstance(tree, ast.Tuple) else _fault(tree):
            raise CapwiseError(f"The expression {self.expression!r} is not allowed: {fault}.")
        return tree

    @cached_property
    def names(self) -> frozenset[str]:
        nodes = list(ast.walk(self._tree))
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        names = [node for node in nodes if isinstance(node, ast.Name) and id(node) not in called]
        bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        return frozenset(name.id for name in names) - bound

    @cached_property
    def columns(self) -> frozenset[str]:
        return self.names.difference(_NAMES)

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        values = {}

        def look_up(node: ast.Name) -> Any:
            name = node.id
            if name not in values:
                values[name] = (
                    _NAMES[name](question, reply, earlier) if name in _NAMES else reply.columns[name]
                )
            return values[name]

        evaluator = _evaluator()
        evaluator.names = look_up
        try:
            return bool(evaluator.eval(self.expression, self._tree))
        except (TypeError, AttributeError) as error:
            if empty := [name for name, value in values.items() if value is None and name in self.columns]:
                raise Missing(f"the {empty[0]}", reply.model) from error
            raise

    def reads_tool_calls(self) -> bool:
        return True

    def reads_earlier(self) -> bool:
        return "agrees" in self.names

    def reads_logprob(self, model: str, *, earlier: bool) -> bool:
        return "logprob" in self.names and not earlier

    def describe(self) -> str:
        return " ".join(self.expression.split())


def _fault(node: ast.AST, depth: int = 0, looping: bool = False) -> str | None:
    if depth > MAX_EXPRESSION_DEPTH:
        return f"it is nested over {MAX_EXPRESSION_DEPTH} deep"
    if not isinstance(node, _SYNTAX):
        return f"checks have no {type(node).__name__} syntax"
    if isinstance(node, ast.Attribute) and not any(node.attr in names for names in _METHODS.values()):
        return f"there is no method .{node.attr} (read a JSON field as json['name'])"
    if isinstance(node, ast.Call) and not isinstance(node.func, ast.Attribute):
        name = ast.unparse(node.func)
        if name not in _FUNCTIONS:
            return f"there is no function {name}; there are {', '.join(sorted(_FUNCTIONS))}"
        if name == "matches" and node.args and isinstance(node.args[0], ast.Constant):
            compiled(str(node.args[0].value))
    if isinstance(node, ast.GeneratorExp | ast.ListComp):
        if looping or len(node.generators) > 1:
            return "one `for` is inside another"
        looping = True
    return next(filter(None, (_fault(part, depth + 1, looping) for part in ast.iter_child_nodes(node))), None)


def _numeric(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """On text, `*` and `%` could fill the memory."""

    def apply(left: Any, right: Any) -> Any:
        if not isinstance(left, int | float) or not isinstance(right, int | float):
            raise TypeError(f"cannot do arithmetic on {type(left).__name__} and {type(right).__name__}")
        return operation(left, right)

    return apply


def _evaluator() -> Any:
    if not hasattr(_per_thread, "evaluator"):
        bounded = {ast.Mult: _numeric(operator.mul), ast.Mod: _numeric(operator.mod), ast.Pow: math.pow}
        operators = simpleeval.DEFAULT_OPERATORS | bounded
        _per_thread.evaluator = simpleeval.EvalWithCompoundTypes(operators, dict(_FUNCTIONS), None, _METHODS)
    return _per_thread.evaluator
