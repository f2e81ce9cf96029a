"""The vector kernels against mpmath, with and without fused multiply-adds."""

import functools
import platform
import re

import llvmlite.binding as llvm
import mpmath
import numpy as np
import pytest
import scipy.special

import withgrad as wg
from withgrad.backends.cpu.kernels import KERNELS, define
from withgrad.backends.cpu.scheduling.costs import SIMD_FUNCTIONS

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

CPUS = ["", "x86-64"] if platform.machine() in ("x86_64", "AMD64") else [""]
UNARY = [name for name in KERNELS if name not in ("arctan2", "hypot")]
MAX_ULPS = (
    dict.fromkeys(KERNELS, 4.0)
    | dict.fromkeys(["exp", "expm1", "log", "log1p", "sin", "cos"], 2.0)
    | dict.fromkeys(["erfc", "erfcx", "ndtr", "log_ndtr", "gammaln", "psi"], 8.0)
    | {"tanh": 3.0}
)
EXACT = {
    "erfcx": lambda x: mpmath.exp(x * x) * mpmath.erfc(x) if x < 1e9 else mpmath.pi**-0.5 / x,
    "ndtr": mpmath.ncdf,
    "log_ndtr": lambda x: mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x)),
    "logit": lambda p: mpmath.log(p / (1 - p)),
    "gammaln": mpmath.loggamma,
    "psi": mpmath.digamma,
    "trigamma": lambda x: mpmath.psi(1, x),
}
TINY, HUGE = np.finfo(float).tiny, np.finfo(float).max
EDGES = [0.0, 5e-324, 1.5e-323, TINY, 1e-200, 2.0**-54, 1.0, 20.0, 746.0, 1e22, HUGE, np.inf]


def ufunc(name):
    if name == "trigamma":
        return lambda x: scipy.special.zeta(2.0, x)
    return getattr(np, name, None) or getattr(scipy.special, name)


@functools.cache
def compiled(name, cpu):
    function = ufunc(name)
    return wg.jit(lambda *x: function(*x))


def evaluate(name, *x, cpu=""):
    with pytest.MonkeyPatch.context() as patch:
        if cpu:
            patch.setenv("WITHGRAD_CPU", cpu)
        return compiled(name, cpu)(*x)


def with_neighbours(x):
    return np.concatenate([np.nextafter(x, -np.inf), x, np.nextafter(x, np.inf)])


def arguments(name, n):
    """Points with finite results: all magnitudes, and the places where each method is weakest."""
    rng = np.random.default_rng(0)
    parts = [rng.uniform(-1, 1, 2 * n), rng.normal(0, 8, n), 2 ** rng.uniform(-1074, 1024, n)]
    parts += [-(2 ** rng.uniform(-60, 10, n)), np.array(EDGES[1:-1]), -np.array(EDGES[1:-1])]
    near_one = 1 + rng.choice([-1, 1], n) * 2 ** rng.uniform(-53, 0, n)
    if name in ("exp", "expm1"):
        parts += [rng.uniform(-746, -700, n), rng.uniform(700, 710, n), [np.log(HUGE)]]
    elif name in ("log", "log1p"):
        shifted = [near_one, rng.uniform(0.5, 3, n), 2 ** rng.uniform(-53, 0, n)]
        parts += [np.concatenate(shifted) - (name == "log1p"), rng.uniform(0, TINY, n)]
    elif name in ("sin", "cos", "tan"):
        turns = np.append(rng.integers(1, 90_000, n), 29 * 2 ** np.arange(12))  # 29: closest of all
        parts += [with_neighbours(turns * (np.pi / 2)), rng.uniform(-2e5, 2e5, n)]
    elif name in ("gammaln", "psi"):
        parts += [near_one, 2 * near_one, 1.4616321449683622 * near_one, rng.uniform(0, 6, n)]
    else:
        parts += [near_one, near_one / 2, rng.uniform(-37, 37, n)]
    x = np.concatenate(parts)
    low, high = KERNELS[name].domain or (-np.inf, np.inf)
    with np.errstate(all="ignore"):
        return x[np.isfinite(ufunc(name)(x)) & (low < x) & (x < high)]


def errors_in_ulps(exact, results):
    ulps = np.spacing(np.abs([float(value) for value in exact]).clip(max=HUGE / 1.5))
    return np.array([float(abs(e - y) / u) for e, y, u in zip(exact, results.tolist(), ulps)])


@pytest.mark.parametrize("name", UNARY)
def test_error_in_ulps(name):
    x = arguments(name, 400 if MAX_ULPS[name] < 4 else 150)
    function = EXACT.get(name) or getattr(mpmath, name.replace("arc", "a"))
    with mpmath.workprec(160):
        exact = [function(mpmath.mpf(point)) for point in x]
        for cpu in CPUS:
            errors = errors_in_ulps(exact, evaluate(name, x, cpu=cpu))
            assert errors.max() <= MAX_ULPS[name], (cpu, x[errors.argmax()])


def assert_as_ufunc(name, *x, cpu, rtol):
    with np.errstate(all="ignore"):
        expected = ufunc(name)(*x)
    result = evaluate(name, *x, cpu=cpu)
    np.testing.assert_allclose(result, expected, rtol=rtol, atol=0)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("name", UNARY)
def test_edges_are_as_in_numpy_and_scipy(name, cpu):
    x = np.array([*EDGES, np.nan, np.nextafter(np.log(HUGE), np.inf), 2, 0.5])
    if name != "gammaln":  # SciPy's has no correct digit here
        x = np.append(x, np.nextafter(1, 2))
    x = np.concatenate([x, -x, with_neighbours(np.array(KERNELS[name].domain or ()))])
    # SciPy rounds the square inside its Gaussian tails.
    rtol = 1e-15 if hasattr(np, name) else 1e-12
    assert_as_ufunc(name, x, cpu=cpu, rtol=rtol)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("name", ["arctan2", "hypot"])
def test_points_all_round_the_plane(name, cpu):
    x = np.array([*EDGES, np.nan, *np.random.default_rng(0).uniform(0, 3, 20)])
    x = np.concatenate([x, -x])
    assert_as_ufunc(name, x[:, None], x, cpu=cpu, rtol=1e-15)


@pytest.mark.parametrize("name", UNARY)
def test_result_depends_on_neither_lane_count_nor_neighbours(name):
    x = np.append(arguments(name, 100), [np.nan, np.inf, -np.inf, 0.0, -1.0])
    order, expected = np.random.default_rng(1).permutation(len(x)), evaluate(name, x)
    np.testing.assert_array_equal(evaluate(name, x[order]), expected[order])
    np.testing.assert_array_equal([evaluate(name, point) for point in x], expected)
    np.testing.assert_array_equal(evaluate(name, x[-10:]), expected[-10:])


@pytest.mark.parametrize("cpu", CPUS)
def test_bounded_functions_stay_bounded(cpu):
    # Otherwise a derivative such as 1 - tanh(x)**2 would change sign.
    assert evaluate("tanh", np.linspace(15, 21, 100_000), cpu=cpu).max() == 1
    assert evaluate("expm1", np.linspace(-41, -30, 100_000), cpu=cpu).min() == -1
    assert evaluate("cos", np.linspace(-1e-7, 1e-7, 1001), cpu=cpu).max() == 1
    assert evaluate("cosh", np.linspace(-1e-7, 1e-7, 1001), cpu=cpu).min() == 1
    assert evaluate("erf", np.linspace(5, 7, 1001), cpu=cpu).max() == 1


def test_the_cost_model_knows_every_kernel():
    assert SIMD_FUNCTIONS == set(KERNELS) - {"trigamma"}  # which is a case of zeta


@pytest.mark.parametrize(
    "triple, cpu",
    [("x86_64-linux-gnu", "x86-64"), ("x86_64-linux-gnu", "haswell"), ("aarch64-linux-gnu", "")],
)
@pytest.mark.parametrize("name", KERNELS)
def test_arithmetic_stays_in_vector_registers(name, triple, cpu):
    try:
        target = llvm.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"llvmlite for {platform.machine()} cannot generate {triple}")
    definition, declarations = define(name, 4)
    module = llvm.parse_assembly("\n".join([*declarations, definition.replace("internal ", "")]))
    module.triple = triple
    assembly = target.create_target_machine(cpu=cpu, codemodel="small").emit_assembly(module)
    assert not re.search(r"(add|sub|mul|div|cvt)\w*sd\s|\bf(m?add|m?sub|mul|div)\s+d\d", assembly)
    assert not re.search(r"\b(callq|bl)\s", assembly)
