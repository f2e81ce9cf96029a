"""Runs one case as plain Python, eagerly and compiled, and says whether they agree."""

import contextlib
import io
import traceback
import warnings
from typing import NamedTuple

import numpy as np

import withgrad as wg
from tests.fuzz.cases import REALS, RNG
from withgrad.trees import leaves

PROGRAM_ERRORS = (IndexError, ValueError, ArithmeticError)
STEPS = (1e-6, 1e-5, 1e-7, 1e-8)


class Verdict(NamedTuple):
    """`kind` is one of HARMLESS, or names a fault."""

    kind: str
    detail: str = ""

    HARMLESS = (
        *("agreed", "agreed on an error", "another error"),
        *("CompileError", "eager TypeError", "unusable"),
    )

    @property
    def is_fault(self):
        return self.kind not in self.HARMLESS


class Stop(Exception):
    """Ends a comparison with the verdict in its arguments."""


class Outcome(NamedTuple):
    result: object
    error: Exception | None
    arguments: list
    effects: tuple  # what it printed, and the generator's next number

    def numbers(self, with_arguments):
        parts = (self.result, self.arguments if with_arguments else None)
        return [np.asarray(leaf) for leaf in leaves(parts)]


def attempt(function, arguments):
    RNG.bit_generator.state = np.random.PCG64(0).state
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            result, error = function(*arguments), None
        except Exception as caught:
            result, error = None, caught
    return Outcome(result, error, arguments, (printed.getvalue(), RNG.random()))


def direction(reals):
    return tuple([np.cos(3.0 * real + _positions(real) + k) + 0.5 for k, real in enumerate(reals)])


def _positions(real):
    """They keep equal values from moving together."""
    return np.arange(np.size(real)).reshape(np.shape(real))[()]


def transformed(f, case):
    """The function of the case's mode. Derivatives are in one tuple of the real arguments."""
    chosen = tuple(k for k, name in enumerate(REALS) if name not in case.constant)

    def loss(reals, arguments):
        merged = list(arguments)
        for position, real in zip(chosen, reals):
            merged[position] = real
        return f(*merged)

    def grad(*arguments):
        return wg.value_and_grad(f, chosen)(*arguments)

    def later(*arguments):
        """The gradient is asked for in a branch, after the data it used has been overwritten."""
        arguments = [np.copy(a) if k in (0, 2, 6, 8) else a for k, a in enumerate(arguments)]
        reals = tuple([arguments[k] for k in chosen])
        value, pull_back = wg.vjp(lambda point: loss(point, arguments), reals)
        for k in (0, 2, 6, 8):
            arguments[k][...] = 0
        return value, pull_back(1.0)[0] if arguments[4] < 100 else reals

    def descent(*arguments):
        reals = tuple([arguments[k] for k in chosen])
        for _ in range(6):
            slopes = wg.grad(loss)(reals, arguments)
            reals = tuple([real - 0.01 * np.tanh(g) for real, g in zip(reals, slopes)])
        return reals

    def hvp(*arguments):
        reals = tuple([arguments[k] for k in chosen])
        return wg.hvp(lambda point: loss(point, arguments))(reals, direction(reals))

    def jvp(*arguments):
        reals = tuple([arguments[k] for k in chosen])
        return wg.jvp(lambda point: loss(point, arguments), (reals,), (direction(reals),))

    modes = {mode.__name__: mode for mode in (grad, later, descent, hvp, jvp)}
    return {"value": f, **modes}[case.mode], chosen


def _describe(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {place.name}: {str(error)[:200]}"


def _size(array):
    return np.abs(array[np.isfinite(array)].astype(float)).max(initial=0)


def _gap(a, b):
    """The largest difference, which is infinite unless inf and NaN stand in the same places."""
    equal = (a == b) | ((a != a) & (b != b))
    gaps = np.abs(a.astype(float) - b.astype(float))[~equal]
    return np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0)


class Comparison:
    def __init__(self, case):
        self.case, self.plain = case, case.function()
        self.function, self.chosen = transformed(self.plain, case)
        self.compiled = wg.jit(self.function)
        self.tolerance = 1e-4 if case.dtype == "float32" and "z" in case.source[40:] else 1e-9
        if case.special:  # a limit is less exact than a formula
            self.tolerance = max(self.tolerance, 1e-5)

    def run(self, call):
        case = self.case
        with np.errstate(over="raise"):
            plain = attempt(self.plain, case.arguments(call))
        if isinstance(plain.error, FloatingPointError | OverflowError):
            raise Stop("unusable", "it overflows")
        if plain.error is not None and not isinstance(plain.error, PROGRAM_ERRORS):
            raise Stop("unusable", type(plain.error).__name__)
        expected = plain
        if case.mode != "value":
            expected = attempt(self.function, case.arguments(call))
            self.check_eager(plain, expected, call)
        for _ in range(2):  # the second call reuses the first one's buffers
            found = attempt(self.compiled, case.arguments(call))
            if isinstance(found.error, wg.CompileError):
                raise Stop("CompileError", found.error.reason)
            self.check_errors("compiled", expected, found, call)
            self.check_numbers("compiled", expected, found, self.function, call)
            if found.effects != expected.effects:
                raise Stop("compiled effects", f"{found.effects}, expected {expected.effects}")
        return "agreed" if plain.error is None else "agreed on an error"

    def check_eager(self, plain, eager, call):
        if isinstance(eager.error, TypeError):
            raise Stop("eager TypeError", str(eager.error))
        if self.case.mode == "descent":  # later steps leave the point that plain Python ran at
            return
        self.check_errors("eager", plain, eager, call)
        if plain.error is None and self.case.mode != "hvp":
            value = eager._replace(result=eager.result[0])
            self.check_numbers("eager", plain, value, self.plain, call)
        if (
            plain.error is None
            and not self.case.nonfinite
            and "no_gradient" not in self.case.source
        ):
            self.check_slope(eager, call)

    def check_errors(self, who, expected, found, call):
        if type(expected.error) is not type(found.error):
            if found.error is None:
                raise Stop(f"{who} missed an error", f"call {call}: {_describe(expected.error)}")
            errors = (expected.error, found.error)
            if who == "compiled" and all(isinstance(error, PROGRAM_ERRORS) for error in errors):
                # Of several iterations that would raise, compiled code may reach any one first.
                raise Stop("another error", " for ".join(type(e).__name__ for e in errors[::-1]))
            raise Stop(
                f"{who} raised {_describe(found.error).partition(':')[0]}",
                f"call {call}: {_describe(found.error)}; expected {expected.error!r}",
            )

    def check_numbers(self, who, expected, found, reference, call):
        writes = reference is self.function and (self.case.mode == "value" or not expected.error)
        wanted, got = expected.numbers(writes), found.numbers(writes)
        forms = [[(a.shape, a.dtype) for a in arrays] for arrays in (wanted, got)]
        if forms[0] != forms[1]:
            raise Stop(f"{who} shape or dtype", f"call {call}: {forms[1]}, expected {forms[0]}")
        scale = max([1.0] + [_size(a) for a in expected.numbers(False) if a.dtype == float])
        for position, (a, b) in enumerate(zip(wanted, got)):
            if self.case.nonfinite and self.case.mode != "value" and not np.isfinite(a).all():
                continue  # inf or NaN in a derivative depends on the order of its factors
            gap = _gap(a, b)
            if gap <= (self.tolerance * max(scale, _size(a)) if a.dtype.kind == "f" else 0):
                continue
            for noise in range(1, 6):
                other = self.disturbed(reference, call, noise).numbers(writes)
                enough = min(gap, _size(a) or gap) / 100
                if len(other) != len(wanted) or _gap(a, other[position]) >= enough:
                    raise Stop("unusable", "rounding decides its result")
            if self.case.special and who == "compiled" and not self.is_smooth(call):
                raise Stop("unusable", "the modes differ at a kink")
            wrong = np.flatnonzero(~np.isclose(a, b, 1e-9, 1e-12, equal_nan=True))[:4]
            detail = f"at {wrong}: {b.flat[wrong]}, expected {a.flat[wrong]}"
            raise Stop(f"{who} number", f"call {call}, leaf {position} {detail}")

    def disturbed(self, reference, call, noise):
        """A reference's outcome, with the inputs and the maths library off by a few roundings."""
        function = self.case.function(noise)
        if reference is not self.plain:
            function, _ = transformed(function, self.case)
        outcome = attempt(function, self.case.arguments(call, noise))
        assert outcome.error is None or isinstance(outcome.error, PROGRAM_ERRORS), outcome.error
        return outcome

    def is_smooth(self, call):
        """Whether plain Python's values fit one polynomial, of the mode's order, all round."""
        order, rng = 2 if self.case.mode == "hvp" else 1, np.random.default_rng(0)

        def height(way, step):
            arguments = self.case.arguments(call)
            for k, part in zip(self.chosen, way):
                arguments[k] += step * part
            result, error, *_ = attempt(self.plain, arguments)
            return np.nan if error else float(result)

        def terms(way, step):
            """The first two Taylor coefficients, from one side."""
            steps = np.arange(5)
            heights = np.array([height(way, k * step) for k in steps])
            fit = np.linalg.solve(np.vander(steps, increasing=True), heights - heights[0])
            return fit[1 : order + 1] / step ** steps[1 : order + 1]

        start, step = self.case.arguments(call), 1e-6 if order == 1 else 1e-4
        for number in range(4):
            u, v = ([rng.normal(size=np.shape(start[k]))[()] for k in self.chosen] for _ in "uv")
            if number == 0:  # a corner where all are positive escapes random directions
                u = list(map(abs, u))
            ways = u, v, [a + b for a, b in zip(u, v)], [a - b for a, b in zip(u, v)]
            ahead, behind = (np.array([terms(w, h) for w in ways]) for h in (step, -step))
            # Slopes add, and curvatures keep the parallelogram law.
            laws = [[1, 1, -1, 0] @ ahead[:, 0], [2, 2, -1, -1] @ ahead[:, -1] * (order - 1)]
            misses = np.abs([*(ahead - behind).ravel(), *laws])
            if not misses.max() <= 2e-4 * (1 + np.abs(ahead).max()):
                return False
        return True

    def check_slope(self, eager, call):
        """Compares with central differences, which count only where two step sizes agree."""
        mode, start = self.case.mode, self.case.arguments(call)
        way = direction([start[k] for k in self.chosen])

        def along(slopes):
            return sum(np.sum(slope * part) for slope, part in zip(slopes, way))

        def height(step):
            arguments = self.case.arguments(call)
            for k, part in zip(self.chosen, way):
                arguments[k] += step * part
            function = wg.grad(self.plain, self.chosen) if mode == "hvp" else self.plain
            result, error, *_ = attempt(function, arguments)
            return np.nan if error else along(result) if mode == "hvp" else result

        def slope_in(result):
            return result[1] if mode == "jvp" else along(result if mode == "hvp" else result[1])

        slope, estimates = slope_in(eager.result), []
        for step in STEPS:
            up, down = height(step), height(-step)
            estimates.append((up - down) / (2 * step))
            if abs(estimates[-1] - slope) <= 1e-6 * (1 + abs(slope)) + 1e-14 * abs(up) / step:
                return
        if abs(estimates[0] - estimates[1]) <= 1e-5 * (1 + abs(estimates[0])):
            if not abs(estimates[0] - slope) <= 1e-3 * (1 + abs(estimates[0])):
                if self.case.special and not self.is_smooth(call):
                    return
                # Differences step right over a term such as sin(1e20 * x), whose slope is noise.
                for noise in range(1, 6):
                    other = slope_in(self.disturbed(self.function, call, noise).result)
                    if 100 * abs(other - slope) >= abs(estimates[0] - slope):
                        raise Stop("unusable", "rounding decides its result")
                raise Stop("eager derivative", f"call {call}: {slope}, expected {estimates}")


def judge(case):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"), case.machine():
        try:
            comparison = Comparison(case)
        except SyntaxError:  # shrinking took a `break` out of its loop
            return Verdict("unusable", "SyntaxError")
        try:
            return Verdict(min([comparison.run(call) for call in range(len(case.shapes))]))
        except Stop as stop:
            return Verdict(*stop.args)
