"""What is known about integers: their bounds, and their form as sums of other integers."""

from __future__ import annotations

import numpy as np

from withgrad.ir.nodes import BOOL, Form, Node, Span, Value, type_of

LOWEST, HIGHEST = -(2**63), 2**63 - 1
ANY = (LOWEST, HIGHEST)
MAX_EXTENT = 2**40
MAX_TRIPS = 2**56  # more iterations than any loop lives to run


def exact_span(op: str, a: Span, b: Span) -> Span:
    """The bounds of a sum, difference or product that does not wrap."""
    if op == "add":
        return a[0] + b[0], a[1] + b[1]
    if op == "subtract":
        return a[0] - b[1], a[1] - b[0]
    corners = (a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])
    return min(corners), max(corners)


def fits(bounds: Span) -> bool:
    return LOWEST <= bounds[0] and bounds[1] <= HIGHEST


def span(value: Value) -> Span:
    if type(value) is not Node:
        return int(value), int(value)
    if value.span is None:
        bounds = _span(value)
        value.span = bounds if fits(bounds) else ANY
    return value.span


def _span(node: Node) -> Span:
    op, args = node.op, node.args
    if op in ("add", "subtract", "multiply"):
        return exact_span(op, span(args[0]), span(args[1]))
    if op == "loop":
        return 0, max(min(span(args[0])[1] - 1, MAX_TRIPS), 0) if args else MAX_TRIPS
    if op == "assume":
        return node.attr  # type: ignore[no-any-return]
    if op == "length":
        return 0, MAX_EXTENT
    if op == "identity":
        return span(args[0])
    if op in ("maximum", "minimum"):
        pick = max if op == "maximum" else min
        a, b = span(args[0]), span(args[1])
        return pick(a[0], b[0]), pick(a[1], b[1])
    if op == "where":
        a, b = span(args[1]), span(args[2])
        return min(a[0], b[0]), max(a[1], b[1])
    if op == "convert" and type_of(args[0]) is BOOL:
        return 0, 1
    if op in ("remainder", "floor_divide"):
        (low, high), divisor = span(args[0]), span(args[1])
        if op == "remainder" and divisor[0] >= 0:
            return 0, max(divisor[1] - 1, 0)
        if op == "floor_divide" and divisor[0] > 0:
            return min(low // divisor[0], low // divisor[1]), max(
                high // divisor[0], high // divisor[1]
            )
    if op in ("narrow", "load"):
        limits = np.iinfo(node.attr if op == "narrow" else args[0].attr.dtype)
        return int(limits.min), int(limits.max)
    return ANY


def combine(a: Form, b: Form, factor: int) -> Form:
    """`a + factor * b`."""
    terms = dict(a[1])
    for node, multiple in b[1].items():
        total = terms.get(node, 0) + factor * multiple
        if total:
            terms[node] = total
        else:
            terms.pop(node, None)
    return a[0] + factor * b[0], terms


def form_of(op: str, a: Value, b: Value) -> Form | None:
    """The form of `a op b`, if it is linear and cannot wrap."""
    if not fits(exact_span(op, span(a), span(b))):
        return None
    if op != "multiply":
        return combine(form(a), form(b), 1 if op == "add" else -1)
    if type(b) is not Node:
        return combine((0, {}), form(a), int(b))
    return None if type(a) is Node else combine((0, {}), form(b), int(a))


def form(value: Value) -> Form:
    if type(value) is not Node:
        return int(value), {}
    if value.form is None:
        found = None
        if value.op in ("add", "subtract", "multiply"):
            found = form_of(value.op, *value.args)
        elif value.op == "identity":
            found = form(value.args[0])
        value.form = found or (0, {value: 1})
    return value.form


def _bounds_on(node: Node, from_below: bool) -> list[Form]:
    if node.op == "loop" and node.args and not from_below:
        count = node.args[0]
        counts = [count]
        if type(count) is Node and count.op == "maximum" and count.args[1] == 0:
            counts.append(count.args[0])  # inside the loop, the count is positive
        return [combine(form(c), (1, {}), -1) for c in counts]
    if node.op == ("maximum" if from_below else "minimum"):
        return [form(arg) for arg in node.args]
    if node.op == "remainder" and not from_below and span(node.args[1])[0] > 0:
        return [combine(form(node.args[1]), (1, {}), -1)]
    return []


def is_nonnegative(total: Form, depth: int = 4) -> bool:
    """Whether a form is provably at least zero, given the ranges of the loops it is in."""
    constant, terms = total
    if constant + sum([k * span(node)[k < 0] for node, k in terms.items()]) >= 0:
        return True
    if depth:
        for node in sorted(terms, key=lambda term: -term.serial):
            rest = constant, {other: k for other, k in terms.items() if other is not node}
            for bound in _bounds_on(node, terms[node] > 0):
                if is_nonnegative(combine(rest, bound, terms[node]), depth - 1):
                    return True
    return False


def at_most(a: Value, b: Value, gap: int = 0) -> bool:
    """Whether `a + gap <= b` is provable."""
    constant, terms = combine(form(b), form(a), -1)
    return is_nonnegative((constant - gap, terms))


def in_bounds(buffer: Node, index: tuple[Value, ...]) -> bool:
    """Whether an access is safe wherever its index is defined, whatever was checked before."""
    return (
        len(index) == len(buffer.args)
        and not buffer.attr.growable
        and all(at_most(0, i) and at_most(i, n, 1) for i, n in zip(index, buffer.args))
    )
