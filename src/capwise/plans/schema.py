"""The JSON Schema check. It fetches nothing, and no schema can hang it, though any client may send one."""

import copy
import json
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any, Literal

import regex

from capwise.answers.patterns import Pattern, compile_pattern, search
from capwise.answers.values import read_json
from capwise.core.errors import CapwiseError
from capwise.plans.check import Reply
from capwise.plans.rules import TextRule, compiled, found, text_of

TIMEOUT_S = 1.0  # of CPU, for one reply
# Of a request's own schema.
MAX_SCHEMA_CHARS = 2**20
MAX_UNROLLED_CHARS = 20_000

_LEAST_REPEATS = re.compile(r"([)}]?)\{(\d{1,18})")
_VERBOSE = re.compile(r"\(\?[a-zA-Z0-9]*x")  # it lets spaces and comments hide a repeat's count


class SchemaTimeout(Exception):
    """A rejection, which is reported."""


@dataclass(frozen=True)
class Schema(TextRule):
    schema: dict[str, Any] = field(hash=False)
    kind: Literal["schema"] = field(default="schema", kw_only=True)

    def __post_init__(self) -> None:
        _ = self._validator  # a faulty schema is an error now, not a rejection of every reply

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.schema,)  # the validator's class is made at run time

    @cached_property
    def _validator(self) -> Any:
        try:
            _require_valid(self.schema)
            validator, parts = _validator_for(copy.deepcopy(self.schema))
        except RecursionError as error:
            raise CapwiseError("The JSON Schema is nested too deeply.") from error
        for part in parts:
            for pattern in (*part.get("patternProperties", ()), part.get("pattern", "")):
                compiled(pattern)
        return validator

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        value = read_json(text_of(reply))
        return value is not None and _all_valid([(self._validator, value)], found)

    def describe(self) -> str:
        title = self.schema.get("title")
        return f"it is JSON that fits the schema{f' {title}' if title else ''}"


def all_fit(pairs: Iterable[tuple[object, object]]) -> bool:
    """Whether each value fits its schema, which came with a request. Nothing of a schema is kept."""

    def validator(schema: object) -> Any:
        if len(text := json.dumps(schema)) > MAX_SCHEMA_CHARS:
            raise CapwiseError(f"A request's schema is over the limit of {MAX_SCHEMA_CHARS:,} characters.")
        return _validator_for(json.loads(text))[0]

    checked = ((validator(schema), value) for schema, value in pairs if isinstance(schema, dict))
    return _all_valid(checked, lambda pattern, text: search(_small_pattern(pattern), text) is not None)


@lru_cache(maxsize=32)
def _small_pattern(pattern: str) -> Pattern:
    """Compiling unrolls each counted repeat, so a few characters can take tens of MiB."""
    repeats = [(bool(closing), int(count)) for closing, count in _LEAST_REPEATS.findall(pattern)]
    nested = math.prod(max(count, 1) for of_group, count in repeats if of_group)
    length = len(pattern) + sum(count for of_group, count in repeats if not of_group)
    if nested * length > MAX_UNROLLED_CHARS or _VERBOSE.search(pattern):
        raise CapwiseError(f"A request's pattern may unroll to over {MAX_UNROLLED_CHARS:,} characters.")
    try:
        return compile_pattern(pattern)
    finally:
        regex.purge()  # its own cache would keep hundreds


@dataclass(frozen=True)
class _Work:
    """One reply's validation."""

    found: Callable[[str, str], bool]
    deadline: float
    # By a reference's place and its value, which is held so that its id stays its own.
    verdicts: dict[tuple[int, int], tuple[bool, object]] = field(default_factory=dict)

    def go_on(self) -> None:
        if time.thread_time() > self.deadline:
            raise SchemaTimeout(f"Checking a reply against its schema took over {TIMEOUT_S:g} s.")

    def matches(self, pattern: str, text: str) -> bool:
        self.go_on()
        return self.found(pattern, text)


_work: ContextVar[_Work] = ContextVar("work")


def _all_valid(pairs: Iterable[tuple[Any, object]], found: Callable[[str, str], bool]) -> bool:
    token = _work.set(_Work(found, time.thread_time() + TIMEOUT_S))
    try:
        for validator, value in pairs:
            _work.get().verdicts.clear()
            if not validator.is_valid(value):
                return False
        return True
    finally:
        _work.reset(token)


def _draft(schema: dict[str, Any]) -> Any:
    # Imported here, since most runs have no schema and it takes a while to load.
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, default=Draft202012Validator)


def _require_valid(schema: dict[str, Any]) -> None:
    from jsonschema import SchemaError

    try:
        json.dumps(schema, allow_nan=False)  # TOML has dates and infinity, which a policy could not store
        _draft(schema).check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise CapwiseError(f"The JSON Schema is not valid at {error.json_path}: {error.message}.") from error
    except (TypeError, ValueError, AttributeError) as error:
        raise CapwiseError(f"The JSON Schema is not valid: {error}.") from error


def _validator_for(schema: dict[str, Any]) -> tuple[Any, list[dict[str, Any]]]:
    """The validator, and every subschema. `schema` is changed."""
    from referencing import Registry
    from referencing.jsonschema import specification_with

    draft = _draft(schema)
    root = specification_with(draft.ID_OF(draft.META_SCHEMA)).create_resource(schema)
    # Crawled once, or each reference to an anchor would search the whole schema.
    registry: Any = Registry().with_resource(root.id() or "", root).crawl()
    parts = list(_parts(root, registry.resolver(root.id() or ""), set()))
    for part in parts:
        part.pop("$schema", None)  # it would switch back to the stock validator, and its patterns
    keywords = {keyword for part in parts for keyword in part}
    if {"patternProperties", "unevaluatedProperties"} <= keywords:
        raise CapwiseError(
            "A JSON Schema with patternProperties cannot use unevaluatedProperties: use additionalProperties."
        )
    static = keywords.isdisjoint({"$dynamicRef", "$recursiveRef"})
    return _bounded(draft, static_references=static)(schema, registry=Registry()), parts


def _parts(resource: Any, resolver: Any, seen: set[int]) -> Iterator[dict[str, Any]]:
    """Every subschema, with those that only a reference reaches."""
    from referencing import Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    part = resource.contents
    if not isinstance(part, dict) or id(part) in seen:
        return
    seen.add(id(part))
    if work := _work.get(None):
        work.go_on()
    yield part
    for child in resource.subresources():
        yield from _parts(child, resolver.in_subresource(child), seen)
    for reference in (part[keyword] for keyword in ("$ref", "$dynamicRef") if keyword in part):
        try:
            target = resolver.lookup(reference)
        except Unresolvable as error:
            raise CapwiseError(
                f"The JSON Schema refers to {reference}, which is not inside it: "
                "nothing is fetched, so copy that part under $defs."
            ) from error
        yield from _parts(Resource.from_contents(target.contents, DRAFT202012), target.resolver, seen)


@cache
def _bounded(draft: Any, *, static_references: bool) -> Any:
    """The draft's validator, with a time limit on the whole and on each pattern."""
    from jsonschema import ValidationError, validators

    def reference(validator: Any, target: str, value: Any, schema: Any) -> Iterator[Any]:
        """Once for each value, or parts that share a part would take exponential time."""
        verdicts, key = _work.get().verdicts, (id(schema), id(value))
        if key not in verdicts:
            errors = draft.VALIDATORS["$ref"](validator, target, value, schema)
            verdicts[key] = next(errors, None) is None, value
        if not verdicts[key][0]:
            yield ValidationError(f"does not fit {target}")

    keywords = _timed_keywords(draft) | ({"$ref": reference} if static_references else {})
    bounded = validators.extend(draft, keywords)
    evolve = bounded.evolve

    def evolve_in_time(validator: Any, **changes: Any) -> Any:
        """Every step into a subschema passes here."""
        _work.get().go_on()
        return evolve(validator, **changes)

    bounded.evolve = evolve_in_time
    return bounded


def _timed_keywords(draft: Any) -> dict[str, Any]:
    """The keywords that run a pattern, which jsonschema would hand to `re` without a time-out."""
    from jsonschema import ValidationError

    def pattern(validator: Any, expected: str, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, str) and not _work.get().matches(expected, value):
            yield ValidationError(f"does not match {expected}")

    def pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> Iterator[Any]:
        for key in value if isinstance(value, dict) else ():
            for expected, subschema in patterns.items():
                if _work.get().matches(expected, key):
                    yield from validator.descend(value[key], subschema)

    def additional_properties(validator: Any, allowed: Any, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, dict):
            patterns, matches = schema.get("patternProperties", ()), _work.get().matches
            rest = {key: item for key, item in value.items() if not any(matches(p, key) for p in patterns)}
            named = {"properties": schema.get("properties", {})}
            yield from draft.VALIDATORS["additionalProperties"](validator, allowed, rest, named)

    return {
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
    }
