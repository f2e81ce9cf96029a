"""Compares one call of a stand-in with the real function.

What is compared is the result, the arguments after the call, and the result once more after the
arguments have been overwritten, which shows a view or an object that follows its input.
"""

import copy
import dataclasses
import functools
import warnings

import numpy as np
from numpy.linalg import LinAlgError

import withgrad as wg
from tests.judge import is_refusal
from tests.library.check import _filled, _Slot, _through_every_stand_in
from tests.library.mutations import Laid

# A call that the real function rejects for its types never ran in plain Python, whatever the data,
# so it has no right answer to miss. Every other error must be raised by the stand-in too.
_ILL_TYPED = (TypeError, AttributeError, NotImplementedError)
POINTS = np.array([0.4, 2.2, 3.4])
# How to read a result that is an object. The first that the real one allows is used.
READINGS = [
    lambda result: result(POINTS),
    lambda result: result.logpdf(POINTS),
    lambda result: result.logpmf(np.arange(3)),
]


def _laid_out(x, layout):
    if layout == "number":
        return x
    if layout == "complex":
        return x * (0.8 + 0.5j) + 0.1j * x * x
    if layout == "scalar":
        return np.array(x)[()]
    if layout == "fortran":
        return np.array(x.T, order="C").T
    if layout == "strided":
        return np.repeat(x, 2, -1)[..., ::2]
    if layout == "reversed":
        return x[::-1].copy()[::-1]
    if layout == "list":
        return x.tolist()
    if layout == "tuple":
        return tuple(x.tolist())
    x = np.array(x, order="C")
    return np.broadcast_to(x, x.shape) if layout == "read-only" else x


def _copies(result):
    if isinstance(result, tuple | list):
        return [copied for part in result for copied in _copies(part)]
    if result is None:
        return []
    copied = np.array(result)
    if np.iscomplexobj(copied):  # which of its parts a NaN or an infinity spoils is not defined
        return [np.where(np.isfinite(copied), np.array([copied.real, copied.imag]), np.nan)]
    return [copied]


def _is_data(result):
    if isinstance(result, tuple | list):
        return all(map(_is_data, result))
    return result is None or np.asarray(result).dtype.kind in "fiubc"


class Program:
    """A call, as a function of the list of its differentiated `inputs`."""

    def __init__(self, call):
        self.call, self.leaves = call, []
        template = call.mapped(self._slot)
        self.args, self.keywords = template.args, template.keywords
        self.tracked = [k for k, leaf in enumerate(self.leaves) if _is_tracked(leaf)]
        self.inputs = [_value(self.leaves[k]) for k in self.tracked]

    def _slot(self, leaf):
        if not isinstance(leaf, Laid):
            return leaf
        self.leaves.append(leaf if leaf.value.ndim or leaf.layout in _0D else _as_0d(leaf))
        return _Slot(len(self.leaves) - 1)

    def function(self, read=lambda result: result):
        function, tracked = self.call.function, tuple(self.tracked)
        args, keywords = _with_own_generators(self.args), self.keywords
        given = tuple([None if k in tracked else _value(x) for k, x in enumerate(self.leaves)])
        layouts = tuple([leaf.layout for leaf in self.leaves])
        writable = tuple([k for k, name in enumerate(layouts) if name in _WRITABLE])

        def f(inputs):
            data = [inputs[tracked.index(k)] if x is None else x for k, x in enumerate(given)]
            data = [_laid_out(x, layout) for x, layout in zip(data, layouts)]
            named = {name: _filled(value, data) for name, value in keywords.items()}
            result = function(*_filled(args, data), **named)
            seen = _copies(read(result)) + _copies([data[k] for k in writable])
            for k in writable:
                data[k][...] = data[k] * 1.25 if data[k].dtype.kind == "f" else 1
            return seen + _copies(read(result))

        return f


_0D, _WRITABLE = ("number", "scalar", "C", "complex"), ("C", "fortran", "strided", "reversed")


def _as_0d(leaf):
    return dataclasses.replace(leaf, layout="C")


def _is_tracked(leaf):
    return leaf.value.dtype.kind == "f" and not leaf.is_constant


def _value(leaf):
    return leaf.value.item() if leaf.layout == "number" else leaf.value


def _with_own_generators(args):
    return tuple([copy.deepcopy(x) if isinstance(x, np.random.Generator) else x for x in args])


def _outcome(compute):
    try:
        return compute()
    except Exception as error:
        return error


def _first_use(result):
    if hasattr(result, "logpdf"):
        return result.logpdf(POINTS)
    return result.logpmf(np.arange(3)) if hasattr(result, "logpmf") else result


def _reading(program):
    """How to turn the real result into arrays; None if there is no way."""
    seen = []
    _outcome(lambda: program.function(lambda result: seen.append(result))(program.inputs))
    if not seen:  # our object may raise the error only once it is used
        return _first_use
    if _outcome(lambda: _is_data(seen[0])) is True:
        return lambda result: result
    return next((f for f in READINGS if _outcome(lambda f=f: _is_data(f(seen[0]))) is True), None)


def _has_bytes(program):
    """NumPy and SciPy take booleans and bytes to float16 or float32, and withgrad may go wider."""
    return any(leaf.value.itemsize == 1 for leaf in program.leaves)


def _precision(program, expected):
    """The spacing of the coarsest floats that the real function may have worked in."""
    dtypes = [leaf.value.dtype for leaf in program.leaves] + [part.dtype for part in expected]
    dtypes += [np.dtype(np.float32)] * _has_bytes(program)
    return max([np.finfo(float).eps] + [np.finfo(d).eps for d in dtypes if d.kind == "f"])


def _nearby(program, read, eps, seed):
    """The real outcome once the data have moved by a few roundings. The first seeds keep ties."""

    def nudged(x):
        if not (isinstance(x, Laid) and x.value.dtype.kind == "f"):
            return x
        key = np.frexp(np.nan_to_num(x.value.astype(float)))[0]
        if x.value.ndim > 1 and seed > 2:  # only breaking its ties shows a singular matrix
            key = key + np.arange(key.size).reshape(key.shape)
        factor = 1 + 8 * eps * np.sin(1e4 * seed * key)
        return dataclasses.replace(x, value=np.array(x.value * factor, x.value.dtype))

    near = Program(program.call.mapped(nudged))
    return _outcome(lambda: near.function(read)(near.inputs))


def _in_floats(program):
    """Matrices of integers are factorised as floats, and so suffer rounding too."""

    def converted(x):
        is_whole = isinstance(x, Laid) and x.value.ndim > 1 and x.value.dtype.kind != "f"
        return dataclasses.replace(x, value=x.value.astype(float)) if is_whole else x

    return Program(program.call.mapped(converted))


def _noise(program, read, expected, eps):
    """How far rounding alone moves the real result."""
    noise, floated = [np.zeros(part.shape) for part in expected], _in_floats(program)
    same = _outcome(lambda: floated.function(read)(floated.inputs))
    if isinstance(same, list) and same and np.array_equal(same[0], expected[0]):
        program = floated
    for moved in [_nearby(program, read, eps, seed) for seed in range(1, 5)]:
        if isinstance(moved, list) and [x.shape for x in moved] == [x.shape for x in expected]:
            for total, new, old in zip(noise, moved, expected):
                if old.dtype.kind == "f":
                    np.fmax(total, np.nan_to_num(abs(new - old), posinf=0), out=total)
    return noise


def _is_singular_by_rounding(program, read, expected, found):
    """Whether one side found a matrix singular, and rounding alone changes the real verdict."""
    if isinstance(expected, LinAlgError) == isinstance(found, LinAlgError):
        return False
    outcomes = (_nearby(program, read, _precision(program, []), seed) for seed in range(3, 60))
    return any(isinstance(x, LinAlgError) != isinstance(expected, LinAlgError) for x in outcomes)


def _close(found, expected, eps, noise=0.0):
    if expected.dtype.kind != "f":
        return found == expected
    found, expected = found.astype(float), expected.astype(float)
    largest = np.max(abs(expected), where=np.isfinite(expected), initial=0)
    tolerance = eps**0.55 * abs(expected) + 200 * eps * largest + 30 * np.max(noise, initial=0)
    near = np.isfinite(expected) & (abs(found - expected) <= tolerance + np.finfo(float).tiny)
    near |= np.isinf(expected) & (found * np.sign(expected) > 1e150)  # it squared on the way
    return near | (found == expected) | (np.isnan(found) & np.isnan(expected))


def _compare_values(program, read, found, expected):
    if [x.shape for x in found] != [x.shape for x in expected]:
        return "shape", f"{[x.shape for x in found]} for {[x.shape for x in expected]}"
    for part, wanted in zip(found, expected):
        is_wider = wanted.dtype.kind == "f" and part.dtype == float and _has_bytes(program)
        if part.dtype != wanted.dtype and not is_wider:
            return "dtype", f"{part.dtype} for {wanted.dtype}"
    eps = _precision(program, expected)
    if program.call.is_split:  # as in `_copies`, an infinity and a NaN are all one
        found = [np.where(np.isfinite(a) | np.isfinite(b), a, b) for a, b in zip(found, expected)]
    if not _is_within([leaf.value for leaf in program.leaves], 1e100):
        # Where the real function has overflowed or underflowed, ours need not.
        found = [np.where(np.isfinite(b) & (b != 0), a, b) for a, b in zip(found, expected)]
    least = program.call.rounding * eps
    if all(np.all(_close(a, b, eps, least)) for a, b in zip(found, expected)):
        return None
    noises = _noise(program, read, expected, eps)
    for k, (part, wanted, noise) in enumerate(zip(found, expected, noises)):
        wrong = ~_close(part, wanted, eps, noise + least)
        if np.any(wrong):
            is_late = k >= len(expected) - (len(expected) - _writable_count(program)) // 2
            special = not np.any(np.isfinite(part[wrong]) | np.isfinite(wanted[wrong]))
            kind = "aliasing" if is_late else "infinity or NaN" if special else "value"
            return kind, f"{part[wrong][:3].tolist()} for {wanted[wrong][:3].tolist()} in part {k}"
    return None


def _writable_count(program):
    return sum(leaf.layout in _WRITABLE for leaf in program.leaves)


def _compare_slopes(program, read, expected, derivative, rng):
    """Compares one derivative with differences, if those show that the point is smooth."""
    inputs = program.inputs
    data = [*[leaf.value for leaf in program.leaves], *expected]
    if _precision(program, expected) > 1e-15 or not inputs or not _is_within(data, 1e100):
        return None
    weights = [_weights(part, rng) for part in expected]
    first, second = [[_direction(x, rng) for x in inputs] for _ in range(2)]

    def difference(direction, step):
        moved = [x + step * v for x, v in zip(inputs, direction)]
        moved = [float(new) if type(x) is float else np.array(new) for x, new in zip(inputs, moved)]
        parts = _outcome(lambda: program.function(read)(moved))
        if isinstance(parts, Exception) or [x.shape for x in parts] != [x.shape for x in expected]:
            return np.nan
        return _dot(weights, [1.0 * x - old for x, old in zip(parts, expected)]) / step

    cotangents = [w.astype(x.dtype) for w, x in zip(weights, expected)]
    tangents = [float(v) if type(x) is float else v for x, v in zip(inputs, first)]
    outcome = _outcome(lambda: derivative(program.function(read), inputs, cotangents, tangents))
    if isinstance(outcome, Exception) and is_refusal(outcome):
        return None
    found = np.nan if isinstance(outcome, Exception) else outcome
    slope = difference(first, 1e-6)
    if abs(found - slope) <= 1e-4 * abs(slope) + 1e-6:
        return None
    slopes = [slope, *[difference(first, step) for step in (-1e-6, 3e-5, -3e-5)]]
    for share in (1.0, -1.0, 4.0):  # at a kink, differences are not linear in the direction
        both = [u + share * v for u, v in zip(first, second)]
        slopes.append(difference(both, 1e-6) - share * difference(second, 1e-6))
    spread, wanted = np.ptp(slopes), np.mean(slopes[:2])
    if (
        not np.isfinite(spread)
        or not spread <= 1e-3 * abs(slope) + 1e-5
        or abs(found - wanted) <= 1e-4 * abs(found) + 3 * spread
    ):
        return None
    if isinstance(outcome, Exception):
        return "error in the derivative", repr(outcome)
    if np.isnan(found) and program.call.is_arbitrary:
        return None
    if np.isfinite(found) or (_is_within(data, 1e15) and all(np.isfinite(x).all() for x in data)):
        return "derivative", f"{found} for {wanted}"
    return None  # beside a NaN or an overflow, a derivative that is plainly lost misleads no one


def _reverse(run, f, inputs, cotangents, tangents):
    def gradient(inputs, cotangents):
        return wg.vjp(f, inputs)[1](cotangents)[0]

    return _dot(tangents, run(gradient)(inputs, cotangents))


def _forward(run, f, inputs, cotangents, tangents):
    def change(inputs, tangents):
        return wg.jvp(f, (inputs,), (tangents,))[1]

    return _dot(cotangents, run(change)(inputs, tangents))


def _dot(weights, arrays):
    return sum(np.sum(np.where(w == 0, 0, w * x)) for w, x in zip(weights, arrays))


def _direction(x, rng):
    return np.where(np.isfinite(x), _size(x) * rng.normal(size=np.shape(x)), 0)


def _is_within(arrays, limit):
    """Whether no finite number but zero is further than this factor from 1."""
    sizes = np.concatenate([[], *[np.ravel(abs(np.asarray(x, float))) for x in arrays]])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return np.all((sizes > 1 / limit) & (sizes < limit))


def _size(x):
    """A step in each element that is small beside it, or, for a zero, beside the others."""
    x = abs(np.asarray(x))
    typical = np.max(x, where=np.isfinite(x), initial=0) or 1.0
    return np.where(x == 0, typical, x)


def _weights(part, rng):
    if part.dtype.kind != "f":
        return np.zeros(part.shape)
    return np.where(
        np.isfinite(part),
        rng.normal(size=part.shape)
        / np.max(_size(np.nan_to_num(part, posinf=0, neginf=0)), initial=1e-300),
        0,
    )


def _builtin_kind(error):
    return next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")


def difference(call, mode, rng):
    """The kind and the details of how a call differs from the real one, or None.

    The modes are "tracked", "compiled", and "plain", which runs the stand-ins on plain arrays.
    """
    program = Program(call)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        read = _reading(program)
        if read is None:
            return None
        expected = _outcome(lambda: program.function(read)(program.inputs))
        f = program.function(read)
        modes = {
            "tracked": lambda inputs: wg.vjp(f, inputs)[0],
            "plain": lambda inputs: _through_every_stand_in(f, inputs),
            "compiled": lambda inputs: wg.jit(f)(inputs),
        }
        found = _outcome(lambda: modes[mode](program.inputs))
        if _is_singular_by_rounding(program, read, expected, found):
            return None
        if isinstance(found, Exception):
            if is_refusal(found) or isinstance(expected, Exception):
                return None
            return "error", repr(found)
        if isinstance(expected, _ILL_TYPED):
            return None
        if isinstance(expected, Exception):
            return f"no {_builtin_kind(expected).__name__}", repr(expected)
        found = [np.asarray(part) for part in found]
        wrong = _compare_values(program, read, found, expected)
        if wrong or mode == "plain" or not call.has_slope:
            return wrong
        run = wg.jit if mode == "compiled" else lambda function: function
        derivative = functools.partial(_forward if rng.random() < 0.3 else _reverse, run)
        return _compare_slopes(program, read, expected, derivative, rng)
