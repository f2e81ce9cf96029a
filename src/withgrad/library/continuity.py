"""Whether an operation makes a program jump, given the library functions that it is inside.

The library compares and rounds in many functions that are continuous all the same: `np.max` and
`softmax`, say. Those are declared here. Inside any other, each operation counts as it would in the
user's own code. Both modes ask `judge`.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import linalg, special, stats

from withgrad.library import special_ufuncs, transcendental  # noqa: F401
from withgrad.ops import registry
from withgrad.ops.continuity import JUMP, KINK, POSSIBLE_JUMP, SMOOTH, UNLIKELY_JUMP, Continuity
from withgrad.ops.elementwise import BY_FUNCTION, BY_NAME, declare
from withgrad.ops.overloaded import COMPARISONS as _COMPARISON_OPERATORS
from withgrad.ops.ranges import Ranges

F = TypeVar("F", bound=Callable[..., object])
T = TypeVar("T")
Variables = Mapping[str, Any]
# The worst that an operation inside a function can amount to.
Declaration = Continuity | Callable[[str, Variables], Continuity]

COMPARISONS = frozenset(ufunc.__name__ for ufunc in _COMPARISON_OPERATORS.values())
ORDERING = "max, min or sorted"  # stands for the module in a call of one of these builtins
NO_DERIVATIVE = "no derivative"  # stands for any operation on whole arrays that passes none on
_POLES_BELOW_ZERO = frozenset(["gammaln", "betaln"])
_SOLVES = frozenset(["solve", "solve_triangular"])
# These may be unbounded where one operand is zero, at the edge of their domain. Here is its place.
_LIKE_LOGARITHMS = {
    **dict.fromkeys("log log2 log10 boxcox exp1 y0 y1 k0 k1 k0e k1e".split(), 0),
    **dict.fromkeys("xlogy expn yv yn kv kn kve".split(), 1),
}


class Call(NamedTuple):
    """A running function of withgrad's own."""

    module: str
    name: str  # qualified; for a nested function, that of the outermost
    variables: Callable[[], Variables]


_declared: dict[tuple[str, str], Declaration] = {}
_trusted: set[tuple[str, str]] = set()


def continuous(function: F) -> F:
    """Declares that nothing a function does is a jump or a kink, apart from its callbacks."""
    _trusted.add((function.__module__, function.__qualname__))
    return function


def as_user(function: Callable[[T], Any], x: T) -> Any:
    """`function(x)`. Its frame marks where user code begins, even if that is just `np.floor`."""
    return function(x)


def _own_continuity(operation: str) -> Continuity:
    if operation in BY_NAME:
        return BY_NAME[operation].continuity
    if operation in _SMOOTH_PRIMITIVES:
        return SMOOTH
    return JUMP if operation == NO_DERIVATIVE else POSSIBLE_JUMP


def judge(operation: str, calls: Iterable[Call], is_in_try: Callable[[], bool]) -> Continuity:
    """`calls` lead from the operation out to the user's code, which may catch their errors."""
    own = found = _own_continuity(operation)
    is_users = True
    for module, name, variables in calls if found else ():
        if (module, name) in _trusted:
            return SMOOTH
        is_users = False
        for scope in (name, name.partition(".")[0], ""):
            declared = _declared.get((module, scope))
            if declared is not None:
                worst = declared(operation, variables()) if callable(declared) else declared
                found = min(found, worst)
                break
    if operation == "stop" and (is_users or found is SMOOTH):
        return SMOOTH
    return POSSIBLE_JUMP if found < POSSIBLE_JUMP <= own and is_in_try() else found


def _deciding_position(operation: str) -> int | None:
    if operation in _SOLVES:
        return 0
    return BY_NAME[operation].at_zero_of if operation in BY_NAME else None


def deciding(operation: str, operands: Sequence[T]) -> Sequence[T]:
    """The operands that decide where an operation jumps."""
    position = _deciding_position(operation)
    if position is None:
        return operands
    x = operands[position]
    stays_zero = isinstance(x, int | float | np.ndarray | np.generic) and not np.all(x)
    return operands if stays_zero else [x]


def in_range(
    found: Continuity, operation: str, operands: Sequence[Hashable], ranges: Ranges
) -> Continuity:
    """A verdict, revised by whether the operands reach where the operation breaks."""
    if operation in COMPARISONS and found is not JUMP:
        gap = ranges.of(operands[0]).plus(ranges.of(operands[1]).negated())
        if not ranges.may_be_nan.isdisjoint(operands):  # which Python's `max` passes over
            return max(found, UNLIKELY_JUMP)
        return SMOOTH if gap.avoids_zero else found
    if operation in _POLES_BELOW_ZERO:
        is_clear = all(ranges.of(x).low >= 0 for x in operands)
        return SMOOTH if is_clear and ranges.may_touch_zero.isdisjoint(operands) else found
    position = _deciding_position(operation)
    if position is None or operation in _SOLVES:
        return found
    if ranges.of(operands[position]).avoids_zero:
        return SMOOTH
    if found is KINK and operation in _LIKE_LOGARITHMS:
        # Zero is the edge of the domain, unless the operand comes back from it as abs(x) does.
        return POSSIBLE_JUMP if operands[position] in ranges.may_touch_zero else SMOOTH
    if operation == "arctan2" and ranges.of(operands[1]).low > 0:
        return SMOOTH
    if operation in ("power", "float_power"):
        low, high, _ = ranges.of(operands[1])
        if low > 0 or low == high == 0:
            return SMOOTH if low >= 2 or (low == high and low % 1 == 0) else min(found, KINK)
    return found


# Operations

_SMOOTH_PRIMITIVES = frozenset(
    "cast sum_over matmul chain_matmul stack join running_sum running_product product slide "
    "feedback exact_sum".split()
)
_SMOOTH_SPECIAL = (
    "expm1 log1p exp2 exp10 cosm1 expit logit log_expit xlog1py entr rel_entr kl_div huber "
    "pseudo_huber exprel boxcox1p inv_boxcox inv_boxcox1p erf erfc erfi erfcx dawsn erfinv "
    "erfcinv ndtr log_ndtr ndtri ndtri_exp rgamma loggamma gammainc gammaincc "
    "gammaincinv gammainccinv betainc betaincc betaincinv betainccinv stdtr stdtrit j0 j1 i0 i1 "
    "jv iv ellipk ellipe owens_t"
)
declare(SMOOTH, *[getattr(special, name) for name in _SMOOTH_SPECIAL.split()])
for _name, _position in _LIKE_LOGARITHMS.items():
    declare(KINK, BY_NAME[_name], at_zero_of=_position)
declare(POSSIBLE_JUMP, special.expi, at_zero_of=0)
declare(POSSIBLE_JUMP, special_ufuncs.hurwitz_zeta)
declare(KINK, special.i0e, special.i1e, special.cbrt, at_zero_of=0)


# Functions


def _apart_from_checks(operation: str, variables: Variables) -> Continuity:
    """Its comparisons only raise errors, or choose between formulas that meet."""
    return SMOOTH if _own_continuity(operation) is JUMP else JUMP


def _apart_from_kinks(operation: str, variables: Variables) -> Continuity:
    return KINK if _own_continuity(operation) is KINK else SMOOTH


def _unless_singular(operation: str, variables: Variables) -> Continuity:
    return POSSIBLE_JUMP if operation in ("divide", "reciprocal", *_SOLVES) else SMOOTH


def _ordering(operation: str, variables: Variables) -> Continuity:
    """Python's `max`, `min` or `sorted`: continuous if they order plain numbers by their values."""
    # Sequences are compared by looking for their first unequal items.
    return JUMP if operation == "equal" or variables.get("key") is not None else KINK


def _interpolation(operation: str, variables: Variables) -> Continuity:
    """It jumps to a given `left` or `right`, and where its table repeats a point."""
    has_ends = variables.get("left") is not None or variables.get("right") is not None
    if has_ends and operation in ("less", "greater"):
        return JUMP
    points = variables["xp"]
    if type(points) is not np.ndarray:
        return UNLIKELY_JUMP
    return KINK if np.all(np.diff(points) > 0) else JUMP


def _unless_signed(operation: str, variables: Variables) -> Continuity:
    return JUMP if variables.get("return_sign") else SMOOTH


def _norm(operation: str, variables: Variables) -> Continuity:
    """The Euclidean one has a corner at a single point, which draws of a vector do not feel."""
    order = variables.get("ord")
    return JUMP if order == 0 else SMOOTH if order in (None, 2, "fro") else KINK


def _density(operation: str, variables: Variables) -> Continuity:
    """It jumps at an end of its support, which the argument often never reaches."""
    return POSSIBLE_JUMP if operation in COMPARISONS else JUMP


def _tail(operation: str, variables: Variables) -> Continuity:
    return JUMP if variables["self"].family.discrete else KINK


def _quantile(operation: str, variables: Variables) -> Continuity:
    return JUMP if variables["self"].family.discrete else SMOOTH


def _stand_ins(declaration: Declaration, owner: object, names: str) -> None:
    for original in [getattr(owner, name) for name in names.split()]:
        if original not in BY_FUNCTION:
            stand_in = registry.FUNCTIONS[original]
            name = stand_in.__qualname__.partition(".<locals>")[0]
            _declared[stand_in.__module__, name] = declaration


def _within(declaration: Declaration, module: str, names: str = "") -> None:
    """Some functions of one of withgrad's modules, or else all of them."""
    for name in names.split() or [""]:
        _declared[f"withgrad.{module}", name] = declaration


registry.load_library()
_stand_ins(SMOOTH, np, "sinc asarray_chkfinite")
_stand_ins(SMOOTH, np.linalg, "det cholesky eigvalsh svdvals")
_stand_ins(SMOOTH, linalg, "det cholesky eigvalsh svdvals cho_factor expm sqrtm")
_stand_ins(_unless_singular, np.linalg, "solve inv matrix_power")
_stand_ins(_unless_singular, linalg, "solve inv solve_triangular cho_solve")
_stand_ins(POSSIBLE_JUMP, linalg, "lstsq pinv solve_banded solve_toeplitz")
_stand_ins(POSSIBLE_JUMP, linalg, "solve_sylvester solve_discrete_are solve_continuous_are")
_stand_ins(POSSIBLE_JUMP, linalg, "solve_discrete_lyapunov solve_continuous_lyapunov")
_stand_ins(SMOOTH, special, "softmax log_softmax multigammaln")
_stand_ins(KINK, np, "max min ptp sort median quantile percentile")
_stand_ins(KINK, stats, "trim_mean iqr median_abs_deviation")
_stand_ins(KINK, statistics, "median")
_stand_ins(POSSIBLE_JUMP, np, "nan_to_num nansum nanmean nanmax nanmin nanstd nanvar nanmedian")
_stand_ins(POSSIBLE_JUMP, np.linalg, "slogdet eigh eig eigvals svd qr lstsq pinv")
_stand_ins(POSSIBLE_JUMP, linalg, "eigh svd qr logm lu_factor lu_solve")
_stand_ins(POSSIBLE_JUMP, special, "factorial comb perm polygamma zeta")
_stand_ins(_interpolation, np, "interp")
_stand_ins(_apart_from_checks, np, "average std var cov corrcoef polyfit geomspace")
_stand_ins(_apart_from_checks, stats, "entropy gmean hmean sem zscore skew kurtosis boxcox")
_stand_ins(_apart_from_checks, math, "exp log pow fsum")  # `exp` stands for all of one argument
_stand_ins(_apart_from_checks, statistics, "mean fmean variance pvariance")
_stand_ins(_apart_from_checks, math, "dist")
_stand_ins(_unless_signed, special, "logsumexp")
_stand_ins(_norm, np.linalg, "norm vector_norm")
_declared[ORDERING, ""] = _ordering
_within(SMOOTH, "staging.prelude.ordering", "_require_in_order")
_within(SMOOTH, "library.stats_api", "Distribution.__init__ Distribution._standard")
_within(SMOOTH, "library.stats_api", "Distribution.mean Distribution.var Distribution.entropy")
_within(_density, "library.stats_api", "Distribution._log_density")
_within(_tail, "library.stats_api", "Distribution._tail")
_within(_quantile, "library.stats_api", "Distribution._quantile")
_within(_apart_from_kinks, "library.families.continuous")
_within(_apart_from_kinks, "library.families.discrete")
_within(_apart_from_kinks, "library.multivariate")
_within(_apart_from_kinks, "library.random_api")
_within(UNLIKELY_JUMP, "library.interpolate_api", "PiecewisePolynomial BSpline cubic_spline")
_within(POSSIBLE_JUMP, "library.interpolate_api")
_within(POSSIBLE_JUMP, "library.distance_api")
_within(POSSIBLE_JUMP, "custom")
_within(SMOOTH, "derivatives", "value_of")  # the user wants no derivative of that
_within(SMOOTH, "missing")
_within(SMOOTH, "library.basics", "length_of")
_within(SMOOTH, "library.math_module", "_exact_sum_kernel")
_within(SMOOTH, "library.signal_api", "_by_method")
_within(SMOOTH, "library.stencils")
