"""The patterns of `match` statements."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from withgrad.errors import CompileError
from withgrad.ir.nodes import Value
from withgrad.staging.containers import items
from withgrad.staging.context import now
from withgrad.staging.control import iteration
from withgrad.staging.control.branches import branch, distribute
from withgrad.staging.interpreter import attributes, operators
from withgrad.staging.interpreter.objects import call
from withgrad.staging.interpreter.operators import truth
from withgrad.staging.values import Staged, boolean, python_type

Test = Callable[[], Value]
_MATCH_THEMSELVES = (bool, int, float, str, tuple, list, dict, set)


def matches(pattern: ast.pattern, subject: Staged) -> Value:
    """Whether the subject fits the pattern, whose names are bound on the way."""
    return truth(distribute(lambda value: boolean(_matches(pattern, value)), subject))


def _in_turn(tests: Sequence[Test], until: bool = False) -> Value:
    """`all` of the tests, or `any` of them, each staged only where it is reached."""
    if not tests:
        return not until
    arms = (lambda: until, lambda: boolean(_in_turn(tests[1:], until)))
    return truth(branch(tests[0](), arms[not until], arms[until]))


def _bind(name: str | None, value: Staged) -> bool:
    if name is not None:
        now.interpreter.frame.variable(name).set(value)
    return True


def _matches(pattern: ast.pattern, subject: Staged) -> Value:
    visit = now.interpreter.visit
    match pattern:
        case ast.MatchValue(value):
            return truth(operators.operate("eq", subject, visit(value)))
        case ast.MatchSingleton(constant):
            return truth(operators.is_same(subject, constant))
        case ast.MatchAs(inner, name):
            tests = [] if inner is None else [functools.partial(matches, inner, subject)]
            return _in_turn([*tests, lambda: _bind(name, subject)])
        case ast.MatchOr(options):
            return _in_turn([functools.partial(matches, p, subject) for p in options], True)
        case ast.MatchSequence(parts):
            return issubclass(python_type(subject), Sequence) and _sequence(parts, subject)
        case ast.MatchMapping(keys, parts, None):
            entries = [functools.partial(_entry, p, subject, visit(k)) for k, p in zip(keys, parts)]
            return issubclass(python_type(subject), dict) and _in_turn(entries)
        case ast.MatchClass():
            return _instance(pattern, visit(pattern.cls), subject)
    raise CompileError("a `**rest` pattern cannot be compiled", "use `if` instead")


def _sequence(parts: list[ast.pattern], subject: Staged) -> Value:
    if python_type(subject) is str:
        return False
    values = iteration.unpack(subject)
    for position, part in enumerate(parts):
        if isinstance(part, ast.MatchStar) and len(values) >= len(parts) - 1:
            end = len(values) - (len(parts) - position - 1)
            values[position:end] = [now.heap.born(values[position:end])]
    tests = [
        functools.partial(_bind, part.name, value)
        if isinstance(part, ast.MatchStar)
        else functools.partial(matches, part, value)
        for part, value in zip(parts, values)
    ]
    return len(parts) == len(values) and _in_turn(tests)


def _entry(pattern: ast.pattern, subject: Staged, key: Staged) -> Value:
    present = truth(operators.contains(subject, key))
    return _in_turn([lambda: present, lambda: matches(pattern, items.get_item(subject, key))])


def _attribute(pattern: ast.pattern, subject: Staged, name: str) -> Value:
    present = truth(call(hasattr, subject, name))
    return _in_turn(
        [lambda: present, lambda: matches(pattern, attributes.get_attribute(subject, name))]
    )


def _instance(pattern: ast.MatchClass, cls: Any, subject: Staged) -> Value:
    tests = [lambda: truth(call(isinstance, subject, cls)), lambda: _fields(pattern, cls, subject)]
    return _in_turn(tests)


def _fields(pattern: ast.MatchClass, cls: Any, subject: Staged) -> Value:
    if cls in _MATCH_THEMSELVES and pattern.patterns:
        return matches(pattern.patterns[0], subject)
    names = attributes.get_attribute(cls, "__match_args__") if pattern.patterns else ()
    pairs = [*zip(pattern.patterns, names), *zip(pattern.kwd_patterns, pattern.kwd_attrs)]
    return _in_turn([functools.partial(_attribute, part, subject, name) for part, name in pairs])
