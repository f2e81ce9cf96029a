"""Stand-ins for the distributions of `scipy.stats`, frozen or not.

An invalid parameter or an argument outside the support is made NaN before any formula sees it.
That costs one selection, raises no warning, and sends nothing into the gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.stats._distn_infrastructure import rv_continuous_frozen, rv_discrete_frozen

from withgrad.errors import Refusal
from withgrad.library import descriptive, multivariate  # noqa: F401
from withgrad.library.families.continuous import CONTINUOUS
from withgrad.library.families.discrete import DISCRETE
from withgrad.library.families.family import Family
from withgrad.library.signatures import Incomplete
from withgrad.ops.core import Array
from withgrad.ops.elementwise import where
from withgrad.ops.primitive import primitive
from withgrad.ops.registry import implements, method

FAMILIES = CONTINUOUS | DISCRETE


def _parameters(name: str, args: tuple[Array, ...], keywords: dict[str, Array]) -> dict[str, Array]:
    family = FAMILIES[name]
    names = family.shapes + (("loc",) if family.discrete else ("loc", "scale"))
    given = dict(zip(names, args))
    if len(args) > len(names) or any([key in given or key not in names for key in keywords]):
        raise TypeError(f"{name} takes the parameters {', '.join(names)}, once each")
    given = {**given, **keywords}
    if not all([shape in given for shape in family.shapes]):
        raise TypeError(f"{name} needs the parameters {', '.join(family.shapes)}")
    return given


def _doubles(x: ArrayLike) -> Array:
    return np.asarray(x, np.float64)


@primitive(
    result=lambda *operands, name, side: np.empty(
        np.broadcast_shapes(*[x.shape for x in operands])
    )[()]
)
def _discrete_quantile(q: Array, *shapes: Array, name: str, side: str) -> Array:
    return getattr(getattr(stats, name), side)(q, *shapes)


class Distribution:
    """A family with its parameters."""

    def __init__(self, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        family, given = FAMILIES[name], _parameters(name, args, keywords)
        shapes = [_doubles(given[shape]) for shape in family.shapes]
        scale = _doubles(given.get("scale", 1.0))
        valid = scale > 0
        for condition in (
            [x > 0 for x in shapes] if family.valid is None else [family.valid(*shapes)]
        ):
            valid = valid & condition
        self.name, self.family = name, family
        self.loc, self.scale = _doubles(given.get("loc", 0.0)), where(valid, scale, np.nan)
        self.shapes = [where(valid, x, np.nan) for x in shapes]
        self.low, self.high = family.support(*self.shapes)

    def _formula(self, name: str) -> Any:
        formula = getattr(self.family, name)
        if formula is None:
            raise Refusal(
                f"withgrad does not support the {name} of scipy.stats.{self.name}",
                "write it with scipy.special",
            )
        return formula

    def _placed(self) -> Array:
        """Zero, in the shape of a location that is a number."""
        return where(self.loc == self.loc, 0.0, np.nan)

    def _standard(self, x: ArrayLike) -> Array:
        return (_doubles(x) - self.loc) / self.scale

    def _log_density(self, x: ArrayLike) -> Array:
        z, family = self._standard(x), self.family
        if self.low is None:
            return family.log_density(z, *self.shapes) - np.log(self.scale)
        outside = (z <= self.low) | (z == np.inf) if family.open_below else z < self.low
        if self.high is not None:
            outside = outside | (z > self.high)
        if family.discrete:
            whole = np.floor(z)
            outside, z = outside | (z > whole), whole
        value = family.log_density(where(outside, np.nan, z), *self.shapes)
        return where(outside, -np.inf, value if family.discrete else value - np.log(self.scale))

    def logpdf(self, x: ArrayLike) -> Array:
        if self.family.discrete:
            raise AttributeError(f"{self.name} is discrete: use pmf or logpmf")
        return self._log_density(x)

    def logpmf(self, k: int) -> Array:
        if not self.family.discrete:
            raise AttributeError(f"{self.name} is continuous: use pdf or logpdf")
        return self._log_density(k)

    def pdf(self, x: ArrayLike) -> Array:
        return np.exp(self.logpdf(x))

    def pmf(self, k: int) -> Array:
        return np.exp(self.logpmf(k))

    def _tail(self, formula: Any, x: ArrayLike, at_low: float, at_high: float) -> Array:
        z = self._standard(x)
        if self.low is None:
            return formula(z, *self.shapes)
        below = z < self.low if self.family.discrete else z <= self.low
        above = z >= (np.inf if self.high is None else self.high)
        inside = where(below | above, np.nan, np.floor(z) if self.family.discrete else z)
        return where(below, at_low, where(above, at_high, formula(inside, *self.shapes)))

    def _log_tail(
        self, formula: Any, tail: Any, x: ArrayLike, at_low: float, at_high: float
    ) -> Array:
        return self._tail(formula or (lambda *given: np.log(tail(*given))), x, at_low, at_high)

    def cdf(self, x: ArrayLike) -> Array:
        return self._tail(self._formula("cdf"), x, 0.0, 1.0)

    def sf(self, x: ArrayLike) -> Array:
        return self._tail(self._formula("sf"), x, 1.0, 0.0)

    def logcdf(self, x: ArrayLike) -> Array:
        return self._log_tail(self.family.logcdf, self._formula("cdf"), x, -np.inf, 0.0)

    def logsf(self, x: ArrayLike) -> Array:
        return self._log_tail(self.family.logsf, self._formula("sf"), x, 0.0, -np.inf)

    def _quantile(self, side: str, q: ArrayLike) -> Array:
        q = _doubles(q)
        if self.family.discrete:
            return _discrete_quantile(q, *self.shapes, name=self.name, side=side) + self.loc
        z = self._formula(side)(where((q > 0) & (q < 1), q, np.nan), *self.shapes)
        z = where(q == (0 if side == "ppf" else 1), -np.inf if self.low is None else self.low, z)
        z = where(q == (1 if side == "ppf" else 0), np.inf if self.high is None else self.high, z)
        return self.loc + self.scale * z

    def ppf(self, q: ArrayLike) -> Array:
        return self._quantile("ppf", q)

    def isf(self, q: ArrayLike) -> Array:
        return self._quantile("isf", q)

    def interval(self, confidence: Any) -> tuple[Array, Array]:
        confidence = _doubles(confidence)
        if np.any((confidence < 0) | (confidence > 1)):
            raise ValueError("confidence must be between 0 and 1 inclusive")
        return self.ppf((1.0 - confidence) / 2), self.ppf((1.0 + confidence) / 2)

    def median(self) -> Array:
        return self.ppf(0.5)

    def mean(self) -> Array:
        return self.loc + self.scale * self._formula("mean")(*self.shapes)

    def var(self) -> Array:
        return self.scale * self.scale * self._formula("var")(*self.shapes) + self._placed()

    def std(self) -> Array:
        return np.sqrt(self.var())

    def entropy(self) -> Array:
        return self._formula("entropy")(*self.shapes) + np.log(self.scale) + self._placed()


def _family_of(original: Any) -> str:
    """Both its class and its name identify a distribution: `vonmises_line` shares its class."""
    family = _FAMILY_OF.get(type(original))
    if family is None or original.name != family:
        raise Refusal(
            f"withgrad does not support the distribution {original.name}",
            "write its density with scipy.special",
        )
    return family


def _unfrozen(name: str, argument: str | None) -> Any:
    def evaluate(original: Any, *args: Any, **keywords: Any) -> Array:
        if argument in keywords:
            args = (keywords[argument], *args)
            keywords = {key: keywords[key] for key in keywords if key != argument}
        count = 0 if argument is None else 1
        distribution = Distribution(_family_of(original), args[count:], keywords)
        return getattr(distribution, name)(*args[:count])

    return evaluate


class Frozen(Incomplete):
    """Like SciPy's own, it keeps its parameters as they were given, and reads them at each use."""

    real, label = rv_continuous_frozen, "frozen distribution"

    def __init__(self, family: str, args: tuple[Array, ...], kwds: dict[str, Array]) -> None:
        _parameters(family, args, kwds)
        self.dist, self.args, self.kwds = getattr(stats, family), args, kwds


def _frozen(name: str, argument: str | None) -> Callable[..., Array]:
    """A method of a frozen distribution, ours or SciPy's."""

    def evaluate(frozen: Frozen, *args: Array, **keywords: Array) -> Array:
        if any([key != argument for key in keywords]):
            raise TypeError(f"{name}() got an unexpected keyword argument")
        distribution = Distribution(_family_of(frozen.dist), frozen.args, frozen.kwds)
        return getattr(distribution, name)(*args, *keywords.values())

    return evaluate


def methods_of(family: Family) -> dict[str, str | None]:
    """The supported methods, each with the name of its argument."""
    point = "k" if family.discrete else "x"
    methods: dict[str, str | None] = dict.fromkeys(
        ("logpmf", "pmf") if family.discrete else ("logpdf", "pdf"), point
    )
    if family.cdf:
        methods |= dict.fromkeys(("cdf", "sf", "logcdf", "logsf"), point)
    if family.ppf or family.discrete:
        methods |= {"ppf": "q", "isf": "q", "interval": "confidence", "median": None}
    summaries = {
        "mean": family.mean,
        "var": family.var,
        "std": family.var,
        "entropy": family.entropy,
    }
    return methods | {name: None for name, formula in summaries.items() if formula}


def _register(family: str) -> None:
    original = getattr(stats, family)
    implements(original)(lambda *args, **keywords: Frozen(family, args, keywords))
    frozen = rv_discrete_frozen if FAMILIES[family].discrete else rv_continuous_frozen
    for name, argument in methods_of(FAMILIES[family]).items():
        method(name, type(original))(_unfrozen(name, argument))
        keyword = "x" if argument == "k" and "pmf" not in name else argument
        setattr(Frozen, name, method(name, frozen)(_frozen(name, keyword)))


_FAMILY_OF = {type(getattr(stats, family)): family for family in FAMILIES}
for _family in FAMILIES:
    _register(_family)
