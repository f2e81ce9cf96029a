"""The IR's pure operations, in LLVM."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from withgrad.backends.cpu import kernels
from withgrad.backends.cpu.scheduling.costs import is_half_power
from withgrad.backends.cpu.writer import RARELY, REALS, SCALARS, Val, Writer, constant, single
from withgrad.ir import integers
from withgrad.ir.algebra import FUSIBLE
from withgrad.ir.nodes import BOOL, FLOAT, FLOAT32, INT, Node, Type
from withgrad.ops.elementwise import BY_NAME

# A sum may always absorb a product, but only products marked fusible allow it: the user's own
# arithmetic rounds exactly as NumPy's does.
_FLOAT = {"add": "fadd contract", "subtract": "fsub contract", "divide": "fdiv"}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_INTRINSICS = {"absolute": "fabs", "sqrt": "sqrt", "copysign": "copysign"} | {
    name: name for name in ("floor", "ceil", "trunc", "rint")
}
_RELATIONS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
_OVERFLOWS = {"add": "sadd", "subtract": "ssub", "multiply": "smul"}
_TYPE_CODES = {"double": "d", "float": "f", "i64": "q", "i1": "?"}
_IDENTITIES = {
    ("add", "double"): -0.0,
    ("add", "i64"): 0,
    ("add", "i1"): False,
    ("maximum", "double"): float("-inf"),
    ("maximum", "i64"): -(2**63),
    ("maximum", "i1"): False,
    ("minimum", "double"): float("inf"),
    ("minimum", "i64"): 2**63 - 1,
    ("minimum", "i1"): True,
}


def identity(op: str, scalar: str) -> Val:
    """What changes nothing when it is combined with a value."""
    if scalar == "float":
        return single(identity(op, "double"))
    return constant(_IDENTITIES[op, scalar])


def combine(w: Writer, op: str, a: Val, b: Val) -> Val:
    """`add`, `maximum` or `minimum`, on any type."""
    if a.scalar == "i1":
        return w.binary("and" if op == "minimum" else "or", a, b)
    if a.scalar == "i64":
        return w.add(a, b) if op == "add" else w.intrinsic("s" + op[:3], a, b)
    if op == "add":
        return w.binary(_FLOAT[op], a, b)
    # The inner choice is one instruction, and already gives `b` if that is NaN.
    chosen = w.select(w.binary("fcmp ogt" if op == "maximum" else "fcmp olt", a, b), a, b)
    return (
        chosen
        if a.number is not None and a.number == a.number
        else w.select(w.binary("fcmp uno", a, a), a, chosen)
    )


def compute(w: Writer, node: Node, args: list[Val]) -> Val:
    if node.op == "cast":
        return as_real(w, args[0], SCALARS[node.type])
    if node.type is FLOAT32 or any([arg.scalar == "float" for arg in args]):
        args = list(map(single, args))
    op, x = node.op, args[0]
    if op in ("assume", "identity"):
        return x
    if op == "where":
        return w.select(*args)
    if op in ("maximum", "minimum"):
        return combine(w, op, *(args[::-1] if args[1].number is not None else args))
    if op in _RELATIONS or op in ("equal", "not_equal"):
        return w.binary(_comparison(op, x.scalar), *args)
    if op == "convert":
        return _convert(w, x, node.type)
    if op == "narrow":
        return widen(w, narrow(w, x, node.attr), node.attr)
    if op in _BITWISE:
        return w.binary(_BITWISE[op], *args)
    found = _on_floats(w, node, args) if x.scalar in REALS else _on_integers(w, node, args)
    return found or _through_ufunc(w, node, args)


def _comparison(op: str, scalar: str) -> str:
    if op in _RELATIONS:
        return {"i64": "icmp s", "i1": "icmp u"}.get(scalar, "fcmp o") + _RELATIONS[op]
    if scalar in REALS:
        return "fcmp oeq" if op == "equal" else "fcmp une"
    return "icmp eq" if op == "equal" else "icmp ne"


def as_real(w: Writer, x: Val, scalar: str) -> Val:
    """A float of either size, in the size given."""
    x = single(x) if scalar == "float" else x
    return (
        x if x.scalar == scalar else w.cast("fptrunc" if scalar == "float" else "fpext", x, scalar)
    )


def _convert(w: Writer, x: Val, kind: Type) -> Val:
    if x.scalar == "i1":
        choices = map(constant, (1, 0) if kind is INT else (1.0, 0.0))
        return w.select(x, *(map(single, choices) if kind is FLOAT32 else choices))
    if kind is not INT:
        return w.cast("sitofp", x, SCALARS[kind])
    representable = w.binary("fcmp olt", w.intrinsic("fabs", x), constant(2.0**63))
    return w.select(representable, w.cast("fptosi", x, "i64"), constant(-(2**63)))


def stored_type(dtype: np.dtype[Any]) -> str:
    return (
        {4: "float", 8: "double"}[dtype.itemsize] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"
    )


def narrow(w: Writer, x: Val, dtype: np.dtype[Any]) -> Val:
    """A value as memory of some dtype holds it."""
    if dtype.kind == "f":
        return as_real(w, x, stored_type(dtype))
    if dtype.itemsize == 8:
        return x
    return w.cast("zext" if dtype.kind == "b" else "trunc", x, stored_type(dtype))


def widen(w: Writer, x: Val, dtype: np.dtype[Any]) -> Val:
    if dtype.itemsize == 8 or dtype.kind == "f":
        return x
    if dtype.kind == "b":
        return w.binary("icmp ne", x, Val("0", "i8", number=0))
    return w.cast("sext" if dtype.kind == "i" else "zext", x, "i64")


def _on_floats(w: Writer, node: Node, args: list[Val]) -> Val | None:
    op, x = node.op, args[0]
    if op in _FLOAT:
        return w.binary(_FLOAT[op], *args)
    if op == "multiply":
        return w.binary("fmul contract" if node.attr == FUSIBLE else "fmul", *args)
    if op == "reciprocal":
        return w.binary("fdiv", constant(1.0), x)
    if op == "square":
        return w.binary("fmul", x, x)
    if op == "negative":
        return Val(w.let(f"fneg {w.typed(x)}"), x.scalar, x.vector)
    if op in ("fmax", "fmin"):
        wins = w.binary("fcmp oge" if op == "fmax" else "fcmp ole", *args)
        return w.select(w.binary("or", wins, w.binary("fcmp uno", args[1], args[1])), *args)
    if op == "signbit":
        return w.binary("fcmp olt", w.intrinsic("copysign", constant(1.0), x), constant(0.0))
    if op == "chain":
        zeros = [w.binary("fcmp oeq", factor, constant(0.0)) for factor in args]
        return w.select(w.binary("or", *zeros), constant(0.0), w.binary("fmul", *args))
    if op in _INTRINSICS:
        return w.intrinsic(_INTRINSICS[op], *args)
    if op == "power" and is_half_power(node):
        return _half_power(w, x, args[1].number)
    if x.scalar == "float" and op not in kernels.SINGLE_KERNELS:
        if op != "power" and op not in kernels.KERNELS and _has_single_loop(op):
            return None
        wide = Node(op, node.args, FLOAT if node.type is FLOAT32 else node.type, node.attr)
        result = compute(w, wide, [_as_double(w, arg) for arg in args])
        return as_real(w, result, "float") if node.type is FLOAT32 else result
    if op == "power":  # one number goes to the C library, as in Python and NumPy
        is_one = not any(arg.varies for arg in args)
        return w.intrinsic("pow", *args) if is_one else _power(w, node, *args)
    if op == "zeta" and x.number == 2.0:
        op, operands = "trigamma", args[1:]
    elif op in kernels.KERNELS:
        operands = args
    else:
        return None
    return _mended(w, node, args, kernels.call(w, op, *operands), kernels.holds(w, op, *operands))


def _as_double(w: Writer, x: Val) -> Val:
    return as_real(w, x, "double") if x.number is None else constant(x.number)


def _has_single_loop(op: str) -> bool:
    """Whether a ufunc has a float32 loop. `zeta` has one, but also a faster float64 kernel."""
    signatures = getattr(BY_NAME[op].function, "types", ())
    return op != "zeta" and any(set(codes.partition("-")[0]) == {"f"} for codes in signatures)


def _half_power(w: Writer, x: Val, exponent: float) -> Val:
    """Powers such as 1.5, by a square root. Like pow, it treats -0 and -inf as positive."""
    is_lowest = w.binary("fcmp oeq", x, constant(-math.inf))
    base = w.select(is_lowest, constant(math.inf), w.binary("fadd", x, constant(0.0)))
    result = w.intrinsic("sqrt", base)
    for _ in range(int(abs(exponent))):
        result = w.binary("fmul", result, base)
    return result if exponent > 0 else w.binary("fdiv", constant(1.0), result)


def _power(w: Writer, node: Node, x: Val, y: Val) -> Val:
    """exp(y log x) in lanes with a fractional exponent; whole powers, which can be exact, are."""
    fractional = w.binary("fcmp olt", w.intrinsic("floor", y), y)
    smooth = w.spread(w.binary("and", fractional, w.binary("fcmp ogt", x, constant(-math.inf))))
    quick = kernels.call(w, "exp", w.binary("fmul", y, kernels.call(w, "log", x)))
    return _mended(w, node, [x, y], w.spread(quick), smooth)


def _mended(w: Writer, node: Node, args: list[Val], quick: Val, holds: Val | None) -> Val:
    """A quick result, with the ufunc's own in the lanes where that does not hold."""
    if holds is None:
        return quick
    result, fails = w.stack(w.type(quick)), w.binary("xor", holds, constant(True))
    w.do(f"store {w.typed(quick)}, ptr {result}, align 8")
    with w.when(w.any(w.masked(fails) if fails.vector else fails), RARELY):
        mixed = w.select(holds, quick, _through_ufunc(w, node, args))
        w.do(f"store {w.typed(mixed)}, ptr {result}, align 8")
    return quick._replace(text=w.let(f"load {w.type(quick)}, ptr {result}, align 8"))


def _on_integers(w: Writer, node: Node, args: list[Val]) -> Val | None:
    op, x, y = node.op, args[0], args[-1]
    if op in ("add", "subtract"):
        return w.add(x, y, 1 if op == "add" else -1)
    if op == "multiply":
        return w.multiply(x, y)
    if op == "invert":
        return w.binary("xor", x, constant(True if x.scalar == "i1" else -1))
    if op == "absolute":
        return w.intrinsic("smax", x, w.add(constant(0), x, -1))
    if op == "fits":
        x, y = w.alike(x, y)
        pair = f"{{{w.type(x)}, {w.wide('i1') if x.vector else 'i1'}}}"
        symbol = f"llvm.{_OVERFLOWS[node.attr]}.with.overflow.{w.suffix('i64', x.vector)}"
        overflow = w.let(f"extractvalue {pair} {w.call(pair, symbol, w.typed(x), w.typed(y))}, 1")
        return w.binary("xor", Val(overflow, "i1", x.vector), constant(True))
    if op in ("floor_divide", "remainder"):
        bounds = (*integers.span(node.args[0]), (y.number or 0) - 1)
        if all(0 <= bound < 2**31 for bound in bounds):  # an index, which divides quickly in lanes
            opcode = "urem" if op == "remainder" else "udiv"
            short = w.binary(opcode, w.cast("trunc", x, "i32"), y._replace(scalar="i32"))
            return w.cast("zext", short, "i64")
        return _divide(w, x, y)[op == "remainder"]
    if op in ("left_shift", "right_shift"):
        small = w.binary("icmp ult", y, constant(64))
        if op == "right_shift":
            return w.binary("ashr", x, w.select(small, y, constant(63)))
        return w.select(small, w.binary("shl", x, y), constant(0))
    return None


def _divide(w: Writer, x: Val, y: Val) -> tuple[Val, Val]:
    """NumPy's floor quotient and remainder, which never trap: dividing by zero gives zero."""
    zero, one = constant(0), constant(1)
    awkward = w.binary("icmp ult", w.add(y, one), constant(2))  # 0 or -1
    divisor = w.select(awkward, one, y)
    quotient, rest = w.binary("sdiv", x, divisor), w.binary("srem", x, divisor)
    differs = w.binary("icmp slt", w.binary("xor", rest, divisor), zero)
    rounded_up = w.binary("and", w.binary("icmp ne", rest, zero), differs)
    quotient = w.select(rounded_up, w.add(quotient, one, -1), quotient)
    return w.select(awkward, w.multiply(x, y), quotient), w.select(rounded_up, w.add(rest, y), rest)


def _through_ufunc(w: Writer, node: Node, args: list[Val]) -> Val:
    """Calls the ufunc's own C loop on all lanes at once."""
    args = w.alike(*args)
    result = Val("", SCALARS[node.type], args[0].vector)
    lanes = w.lanes if result.vector else 1
    codes = "".join(_TYPE_CODES[value.scalar] for value in (*args, result)).replace("?", "B")
    pointers, steps = w.stack("ptr", len(args) + 1), w.stack("i64", len(args) + 2)
    w.do(f"store i64 {lanes}, ptr {steps}")
    for position, value in enumerate((*args, result)):
        cell = w.stack("i64", lanes)
        if value is not result:
            w.do(f"store {w.typed(value)}, ptr {cell}, align 8")
        w.do(f"store ptr {cell}, ptr {w.let(f'getelementptr ptr, ptr {pointers}, i64 {position}')}")
        step = w.let(f"getelementptr i64, ptr {steps}, i64 {position + 1}")
        w.do(f"store i64 {1 if value.scalar == 'i1' else REALS.get(value.scalar, 8)}, ptr {step}")
    # The loop's data pointer may be null, which a symbol cannot be, so it is linked one past.
    data = f"@wg.data.{node.op}.{codes}"
    w.module.declare(f"{data} = external global i8")
    context = w.let(f"getelementptr i8, ptr {data}, i64 -1")
    strides = w.let(f"getelementptr i64, ptr {steps}, i64 1")
    w.call(
        "void",
        f"wg.loop.{node.op}.{codes}",
        *(f"ptr {p}" for p in (pointers, steps, strides, context)),
    )
    if node.type is BOOL:
        stored = result._replace(scalar="i8")
        loaded = stored._replace(text=w.let(f"load {w.type(stored)}, ptr {cell}, align 1"))
        return w.binary("icmp ne", loaded, Val("0", "i8", number=0))
    return result._replace(text=w.let(f"load {w.type(result)}, ptr {cell}, align 8"))
