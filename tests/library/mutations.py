"""Random changes to a call: to the type, layout, shape and values of its data, and to its options.

Options come from the real function's signature and docstring, so a new stand-in needs no entry.
"""

import copy
import dataclasses
import functools
import re
import warnings

import numpy as np
from scipy import special

from tests.library.check import constant
from withgrad.library.signatures import POSITIONAL, signature_of

LAYOUTS = ("fortran", "strided", "reversed", "read-only", "list", "tuple")
DTYPES = (np.float32, np.int64, np.int32, np.uint8, np.bool_)
_BY_NAME = {
    "axis": (0, 1, -1, -2, None, (0, 1), (-1, 0), (1,), ()),
    "dtype": (float, np.float32, int, bool),
    "order": ("C", "F", "K", "A"),
    "shape": (3, (2, 2), ()),
    "size": (None, 3, (2, 3), (), 0),
    "casting": ("safe", "unsafe", "no"),
}
_BY_NAME["axes"] = _BY_NAME["axis"]
_FLAGS = ("keepdims", "copy", "stable", "density", "extrapolate", "bounds_error")


@dataclasses.dataclass(frozen=True)
class Laid:
    """An array that the call receives in some layout, or as a sequence."""

    value: np.ndarray
    layout: str = "C"
    is_constant: bool = False


@dataclasses.dataclass(frozen=True)
class Call:
    function: object
    args: tuple
    keywords: dict
    original: object = None  # the real function whose signature `args` and `keywords` follow
    changes: tuple = ()
    is_arbitrary: bool = False  # whether a part may have NaN for a derivative, having no one value
    has_slope: bool = True  # whether finite differences can show its derivative
    is_split: bool = False  # whether the result holds the real and imaginary parts of another
    rounding: float = 0.0  # the size of the numbers whose rounding even a tiny result inherits

    @classmethod
    def of(cls, function, args, keywords, original=None):
        keywords = {name: _marked(value) for name, value in keywords.items()}
        return cls(function, _marked(tuple(args)), keywords, original)

    def leaves(self):
        found = []
        self.mapped(lambda leaf: found.append(leaf))
        return found

    def mapped(self, change):
        def visit(x):
            return type(x)(map(visit, x)) if type(x) in (list, tuple) else change(x)

        args, keywords = visit(self.args), {k: visit(v) for k, v in self.keywords.items()}
        return dataclasses.replace(self, args=args, keywords=keywords)

    def arrays(self):
        return [leaf for leaf in self.leaves() if isinstance(leaf, Laid)]


def _marked(x, is_constant=False):
    if isinstance(x, constant):
        return _marked(x.value, True)
    if type(x) in (list, tuple):
        return type(x)([_marked(part, is_constant) for part in x])
    if type(x) is np.ndarray and x.dtype.kind in "fiub":
        return Laid(x, "C", is_constant)
    return Laid(np.array(x), "number", is_constant) if isinstance(x, float) else x


def pick(rng, options):
    return options[rng.integers(len(options))]


def _on_data(change):
    """A change to one array of a call, or, with the same random choices, to all of them."""

    @functools.wraps(change)
    def mutate(call, rng):
        if not call.arrays():
            return call
        chosen, everywhere, seed = (
            pick(rng, call.arrays()),
            rng.random() < 0.35,
            rng.integers(2**32),
        )

        def visit(leaf):
            if leaf is not chosen and not (everywhere and isinstance(leaf, Laid)):
                return leaf
            new = change(leaf.value, np.random.default_rng(seed))
            if isinstance(new, dict):
                return dataclasses.replace(leaf, **new)
            is_array = leaf.layout == "number" and np.ndim(new) > 0
            return Laid(np.array(new), "C" if is_array else leaf.layout, leaf.is_constant)

        return call.mapped(visit)

    return mutate


@_on_data
def dtype(a, rng):
    kind = np.dtype(pick(rng, DTYPES))
    if kind.kind == "b":
        return a > 0
    if kind.kind != "f" and a.dtype.kind == "f":
        a = np.clip(np.rint(3 * np.nan_to_num(a, posinf=9, neginf=-9)), -100, 100)
    return (abs(a) if kind.kind == "u" else a).astype(kind)


@_on_data
def layout(a, rng):
    return {"layout": pick(rng, LAYOUTS if a.ndim else ("C", "number", "scalar"))}


@_on_data
def untracked(a, rng):
    return {"is_constant": True}


def _with_one(a, rng, value):
    a = a.copy()
    if a.size:
        a.flat[pick(rng, (0, -1, rng.integers(a.size)))] = value
    return a


@_on_data
def nan(a, rng):
    return _with_one(a, rng, np.nan) if a.dtype.kind == "f" else a


@_on_data
def infinity(a, rng):
    return _with_one(a, rng, pick(rng, (np.inf, -np.inf))) if a.dtype.kind == "f" else a


@_on_data
def zero(a, rng):
    return _with_one(a, rng, 0) if rng.random() < 0.8 else np.zeros_like(a)


@_on_data
def tie(a, rng):
    if a.size == 0 or rng.random() < 0.3:
        return np.rint(a).astype(a.dtype)
    value = a.flat[rng.integers(a.size)]
    return _with_one(a, rng, value) if rng.random() < 0.7 else np.full_like(a, value)


@_on_data
def values(a, rng):
    if a.dtype.kind != "f":
        return np.flip(a) if a.dtype.kind != "i" else a + pick(rng, (1, -1, -3))
    return pick(rng, (-a, abs(a), 7 * a, a + 30, a * rng.uniform(0.5, 1.5, a.shape)))


@_on_data
def scale(a, rng):
    factor = pick(rng, (1e-170, 1e-20, 1e-8, 1e8, 1e20, 1e170))
    # A lone number may set the size of the result.
    return a * factor if a.dtype == float and a.size > 1 else a


@_on_data
def shape(a, rng):
    way, axis = rng.integers(7), rng.integers(60) % max(a.ndim, 1)
    if way == 0:
        return a[None] if rng.random() < 0.5 else a[..., None]
    if way == 1:
        return np.stack([a, a * 1.1 if a.dtype.kind == "f" else a])
    if a.size == 0 or a.ndim == 0:
        return a[None][:0] if way == 2 else a
    if way == 2:
        return a.flat[0] if rng.random() < 0.5 else a.take(0, axis)
    if way == 3:
        return a[(slice(rng.integers(3)),) * a.ndim]
    return a.T if way == 4 else a.take(range(min(rng.integers(3), a.shape[axis])), axis)


def option(call, rng):
    """Changes a whole number or a flag that is already there."""
    places = [k for k, leaf in enumerate(call.leaves()) if type(leaf) in (int, bool)]
    chosen, counter = pick(rng, places or [None]), iter(range(10**6))

    def visit(x):
        if next(counter) != chosen:
            return x
        if type(x) is bool:
            return not x
        return pick(rng, (0, 1, -1, -x, x + 1, x - 1, x + 3, np.int64(x), Laid(np.array(x))))

    return call.mapped(visit)


_signature = functools.cache(signature_of)


def _parameters(call):
    signature = call.original and _signature(call.original)
    return [] if signature is None else list(signature.parameters.values())


def _docstring(original):
    if getattr(original, "__objclass__", None) is np.ndarray:  # it only refers to the function
        original = getattr(np, original.__name__, original)
    return original.__doc__ or ""


@functools.cache
def _documented(original, name):
    """The quoted words in what a docstring says of one parameter."""
    found = re.search(rf"^( *){name} ?:.*\n(\1 +.*\n|\n)*", _docstring(original), re.M)
    return sorted(set(re.findall(r"['\"]([\w -]{1,24})['\"]", found[0]))) if found else []


def _candidates(call, name, default, rng):
    first = next((leaf.value for leaf in call.arrays()), np.ones(3))
    like = [first.shape, first.shape[-1:], first.shape[:1]]
    if name == "where":
        return [np.array(rng.random(pick(rng, like)) < 0.6), True]
    if name in _BY_NAME and type(default) is not int or name == "axis":
        return _BY_NAME[name]
    if type(default) is bool or name in _FLAGS:
        return (True, False)
    words = _documented(call.original, name)
    if isinstance(default, str):
        return words or [default]
    numbers = [0, 1, 2, -1]
    if re.search(rf"^ *{name} ?: int\b", _docstring(call.original), re.M):
        return [*numbers, 3]
    if name.startswith("subset"):
        return [(0, 1), (1, 1)]
    if type(default) is int:
        return [*numbers, 3, *words[:3]]
    return [
        *numbers,
        constant(0.5),
        *words[:5],
        *[rng.uniform(0.5, 2, extents) for extents in like],
    ]


def keyword(call, rng):
    """Gives, or changes, one of the real function's optional arguments."""
    parameters = _parameters(call)
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        names = re.findall(r"^ *(\w+) : .*optional", call.original.__doc__ or "", re.M)
        defaults = dict.fromkeys([*names, "keepdims", "where", "initial"]) | defaults
    is_elementwise = type(call.original) is np.ufunc or call.original is special.softplus
    names = [name for name in defaults if name not in ("out", "output", "where" * is_elementwise)]
    names = [name for name in names if not name.startswith("overwrite")]  # which spoil an input
    if not names:
        return call
    name = pick(rng, names)
    value = _marked(pick(rng, _candidates(call, name, defaults[name], rng)))
    given = [p.name for p in parameters if p.kind in POSITIONAL][: len(call.args)]
    if name not in given:
        return dataclasses.replace(call, keywords={**call.keywords, name: value})
    args = [value if k == given.index(name) else x for k, x in enumerate(call.args)]
    return dataclasses.replace(call, args=tuple(args))


def output(call, rng):
    """Gives an array for the result. It must fit, or NumPy itself may overrun its memory."""
    names = [p.name for p in _parameters(call)[len(call.args) :] if p.name in ("out", "output")]
    plain = copy.deepcopy(call.mapped(lambda x: x.value if isinstance(x, Laid) else x))
    try:
        result = call.function(*plain.args, **plain.keywords)
        out = np.ones(result.shape, pick(rng, (result.dtype, result.dtype, float, np.float32)))
    except Exception:
        return call
    if not names:
        return call
    keywords = {name: _marked(out) for name in names}
    if type(call.original) is np.ufunc and getattr(np, call.original.__name__, 0) is call.original:
        keywords |= (
            {"where": _marked(np.array(rng.random(out.shape) < 0.6))} if rng.random() < 0.5 else {}
        )
    return dataclasses.replace(call, keywords=call.keywords | keywords)


def spelling(call, rng):
    """The same call, with every argument that can be by position, or else by name."""
    parameters, args, keywords = _parameters(call), list(call.args), dict(call.keywords)
    positional = [p for p in parameters if p.kind in POSITIONAL]
    if rng.random() < 0.5:
        for p in positional[len(args) :]:
            if p.name not in keywords and not isinstance(p.default, int | float | str | None):
                break
            args.append(keywords.pop(p.name, p.default))
    else:
        while 0 < len(args) <= len(positional):
            p = positional[len(args) - 1]
            if p.kind is p.POSITIONAL_ONLY or p.name == "self":
                break
            keywords = {p.name: args.pop()} | keywords  # so that the data keep their order
    return dataclasses.replace(call, args=tuple(args), keywords=keywords)


_OF_DATA = [dtype, dtype, layout, untracked, nan, infinity, zero, tie, values, scale, shape, shape]


def mutated(call, rng, is_undefined):
    """A few changes, or None if they lead to a call that must not even be tried."""
    changes = [*_OF_DATA, option]
    if any(p.default is not p.empty or p.kind is p.VAR_KEYWORD for p in _parameters(call)):
        changes += [keyword] * 7
    changes += [spelling] * bool(_parameters(call))
    chosen = [pick(rng, changes) for _ in range(pick(rng, (1, 1, 2, 2, 3)))]
    if rng.random() < 0.1 and {"out", "output"} & {p.name for p in _parameters(call)}:
        chosen.append(output)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for change in chosen:
            if change is output and is_undefined(call):
                return None
            call = dataclasses.replace(change(call, rng), changes=(*call.changes, change.__name__))
    return None if is_undefined(call) else call
