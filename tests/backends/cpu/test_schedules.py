"""How loops are run, as `explain` reports it, and that each way gives NumPy's numbers."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import withgrad as wg
from benchmarks.science_programs import cosmic_distances
from withgrad.backends.cpu import emit
from withgrad.ir.nodes import walk

RNG = np.random.default_rng(0)


def check(f, *args):
    """Compares compiled with uncompiled, and gives the report."""
    g = wg.value_and_grad(f)
    for found, expected in zip(*map(wg.trees.leaves, (wg.jit(g)(*args), g(*args)))):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)
    return wg.explain(g, *args)


def relax(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.1 * np.sin(u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum(u**2)


def test_checkpointed_memory_grows_as_the_square_root():
    u = np.zeros(10_000)
    sizes = [wg.explain(wg.grad(relax), u, steps).largest_buffer for steps in (10**4, 10**6)]
    assert sizes[1] <= 11 * sizes[0]
    assert sizes[1] <= 2 * len(u) * 10**3


def test_open_lengths_choose_checkpoints_at_run_time(monkeypatch):
    monkeypatch.setenv("WITHGRAD_TAPE_BYTES", "40000")
    compiled = wg.jit(wg.grad(relax))
    for size, steps in ((150, 5), (160, 7), (170, 90), (140, 3)):
        u = RNG.normal(size=size)
        np.testing.assert_allclose(compiled(u, steps), wg.grad(relax)(u, steps), rtol=1e-9)
    assert len(compiled.variants) == 2


@pytest.mark.parametrize("size", [7, 11, 16, 18, 19, 35, 67])
def test_stencils_of_every_remainder(size):
    assert "SIMD" in str(check(relax, RNG.normal(size=size), 6))


@pytest.mark.parametrize("width", [7, 14, 15, 21, 42])
def test_wide_stencils_on_rows_of_every_remainder(width):
    def spread(u):
        u = u.copy()
        for _ in range(5):
            around = u[1:-1, 4:] - u[1:-1, :-4] + u[2:, 1:-3] * u[:-2, 3:-1]
            u[1:-1, 2:-2] += 0.1 * around * u[1:-1, 2:-2]
        return np.sum(u**2)

    assert "SIMD" in str(check(spread, RNG.normal(size=(9, width))))


def test_a_recurrence_says_why_it_is_sequential():
    def smooth(a, x):
        level = np.zeros(len(x))
        for t in range(2, len(x)):
            level[t] = a * level[t - 1] - 0.1 * level[t - 2] + np.exp(a * x[t])
        return np.sum(level**2)

    report = str(check(smooth, 0.4, RNG.normal(size=150)))
    assert "sequential, because an iteration uses what an earlier one wrote" in report
    assert "for t in range(2, len(x)):" in report


def test_rows_with_branches_and_inner_loops_run_in_lanes():
    def total(a, x):
        result = 0.0
        for value in x:
            root = a * value
            while abs(root * root - a * value) > 1e-9:
                root = 0.5 * (root + a * value / root)
            result += np.log(root) if value > 1 else root**a
        return result

    report = check(total, 1.3, RNG.uniform(0.1, 3, 103))
    assert all(s.how.startswith("SIMD") for s in report.steps if s.location.text.startswith("for"))


def test_rows_that_make_arrays_of_their_own_lengths_run_in_lanes():
    def total(a, counts, x):
        result = 0.0
        for count, value in zip(counts, x):
            terms = np.zeros((count, 2))
            for k in range(1, count):
                terms[k] = np.sin(a * value + terms[k // 2, 1]), np.exp(-terms[k - 1, 0])
            result += np.sum(terms) / (1 + len(terms))
        return result

    report = check(total, 1.3, RNG.integers(0, 9, 103), RNG.uniform(0.1, 3, 103))
    assert any(s.how.startswith("SIMD") for s in report.steps if "zip" in s.location.text)


@pytest.mark.parametrize(
    ("shape", "how"),
    [
        ((9, 13, 7), "SIMD kernel"),
        ((5, 70, 131), "SIMD kernel"),
        ((1500, 90, 70), "SIMD kernel"),
        ((6025, 9, 41), "SIMD kernel"),
        ((190, 200, 210), "BLAS"),
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_matrix_products(shape, how, transposed):
    m, n, k = shape
    pair = RNG.normal(size=(m, k)), RNG.normal(size=(n, k) if transposed else (k, n))
    report = check(lambda p: np.sum(np.sin(p[0] @ (p[1].T if transposed else p[1]))), pair)
    assert {step.how for step in report.steps if step.what == "matrix product"} == {how}


@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_tall_product_and_the_loops_around_it_share_threads(monkeypatch, threads):
    monkeypatch.setenv("WITHGRAD_THREADS", threads)
    X = RNG.normal(size=(20_001, 24))
    report = check(lambda W: np.sum(np.tanh(X @ W)) + np.sum(X[1:] @ W), RNG.normal(size=(24, 7)))
    assert "BLAS" not in str(report) and "on threads" in str(report)


def test_tall_products_of_open_length():
    slope = wg.grad(lambda p, X: np.sum(np.sin(np.tanh(X @ p[0].T) @ p[1])))
    compiled, p = wg.jit(slope), (RNG.normal(size=(33, 21)), RNG.normal(size=(33, 6)))
    for rows in (100, 101, 5, 12, 13, 372, 9000):
        X = RNG.normal(size=(rows, 21))
        for found, expected in zip(compiled(p, X), slope(p, X)):
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)
    assert len(compiled.variants) == 2


def roughness(u):
    down, across = u[2:] - u[:-2], u[:, 1:] - u[:, :-1]
    return np.sum(np.sqrt(1 + down**2)) + np.sum(np.sqrt(1 + across.ravel()[::-1] ** 2))


def curvature(u):
    return np.sum(np.log1p((u[3:] - 2 * u[1:-2] + u[:-3]) ** 2))


@pytest.mark.parametrize(
    ("f", "shapes"),
    [(roughness, [(403, 500), (5, 90_000), (300, 700)]), (curvature, [150_001, 9, 200_000])],
)
def test_the_reverse_of_a_large_stencil_needs_no_copies_for_threads(monkeypatch, f, shapes):
    monkeypatch.setenv("WITHGRAD_THREADS", "3")
    compiled = wg.jit(wg.grad(f))
    for shape in shapes:  # the later ones are open lengths
        u = RNG.normal(size=shape)
        np.testing.assert_allclose(compiled(u), wg.grad(f)(u), rtol=1e-9, atol=1e-12)
    report = wg.explain(wg.grad(f), u)
    assert "on threads" in str(report)
    assert all(b.size < 100 for b in report.buffers if b.role == "partial sums")


def test_a_long_chain_of_large_arrays_reuses_their_memory():
    def chain(x):
        x = np.cumsum(np.cumsum(np.cumsum(x)[::-1] / 1e4)[::-1] / 1e4)[::-1] / 1e4
        x = np.cumsum(np.cumsum(np.cumsum(x)[::-1] / 1e4)[::-1] / 1e4)[::-1] / 1e4
        return x @ x

    compiled, x = wg.jit(chain), RNG.normal(size=10_000)
    np.testing.assert_allclose(compiled(x), chain(x))
    homes = [node.attr.home for node in walk(compiled.variants[0].scheduled) if node.op == "alloc"]
    homes = [home for home in homes if home is not None]
    assert len(homes) >= 6 and len(set(homes)) <= 3


@pytest.mark.parametrize("rows", [9, 16, 37])
def test_a_wide_layer_in_a_row_loop_becomes_matrix_products(rows):
    def loss(p, X):
        return sum(np.sum(np.tanh(p[0] @ x) @ p[1]) ** 2 if x[0] > -1 else 0.0 for x in X)

    p = RNG.normal(size=(21, 19)), RNG.normal(size=(21, 14))
    assert "each batch of rows" in str(check(loss, p, RNG.normal(size=(rows, 19))))


def test_masked_nan_rows_stay_out_of_a_products_gradient():
    X = RNG.normal(size=(40, 30))
    X[3] = np.nan
    check(lambda W: np.nansum(np.tanh(X @ W)), RNG.normal(size=(30, 20)))
    assert np.isfinite(wg.jit(wg.grad(lambda W: np.nansum(X @ W)))(np.ones((30, 20)))).all()


def test_whole_powers_are_exact_in_lanes():
    x, y = np.full(40, 3.0), np.arange(40) / 2
    found = wg.jit(lambda x, y: x**y)(x, y)
    np.testing.assert_array_equal(found[::2], 3.0 ** y[::2])
    np.testing.assert_allclose(found, x**y, rtol=1e-14)


def test_half_powers_are_as_in_numpy():
    def powers(x):
        return np.stack([x**-3.5, x**-1.5, x**-0.5, x**1.5, x**2.5])

    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -2.0, 1e300, 1e-300, *RNG.uniform(0, 9, 30)])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(wg.jit(powers)(x), powers(x), rtol=1e-15)


@pytest.mark.parametrize("dtype", [float, np.float32, np.int8, bool])
def test_reversed_and_interleaved_elements_in_lanes(dtype):
    def f(x, y):
        y[::-1] += x[::2]
        return x[::-1] * x, x[1::2] * x[:-1:2]

    compiled = wg.jit(f)
    for size in (7, 75, 129):  # the last is an open length
        x = RNG.uniform(0, 9, size).round().astype(dtype)
        ours, theirs = x[::2].copy(), x[::2].copy()
        for found, expected in zip((*compiled(x, ours), ours), (*f(x, theirs), theirs)):
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(("side", "how"), [(200, "SIMD kernel"), (600, "BLAS")])
def test_a_long_loop_beside_a_large_product_gets_threads(side, how):
    def f(a, x):
        scale = np.mean(a @ a)
        return np.sum(np.exp(np.sin(scale * x)))

    args = RNG.normal(size=(side, side)), RNG.normal(size=1_000_000)
    steps = wg.explain(f, *args).steps
    assert {step.how for step in steps if step.what == "matrix product"} == {how}
    assert any("on threads" in step.how for step in steps if "np.exp" in step.location.text)
    assert wg.jit(f)(*args) == pytest.approx(f(*args), rel=1e-12)


def test_a_few_roots_of_integrals_share_threads_and_never_call_python():
    p, data = cosmic_distances.inputs("small", 1)
    both = wg.value_and_grad(cosmic_distances.loss)
    value, slopes = wg.jit(both)(p, *data)
    assert value == pytest.approx(cosmic_distances.loss(p, *data), rel=1e-10)
    for name in p:
        up, down = (cosmic_distances.loss({**p, name: p[name] + h}, *data) for h in (1e-5, -1e-5))
        assert slopes[name] == pytest.approx((up - down) / 2e-5, rel=1e-6)
    steps = wg.explain(both, p, *data).steps
    assert not any("sequential" in s.how for s in steps if "zip" in s.location.text)
    assert not any("interpreter" in s.how for s in steps)


def test_a_solver_in_lanes_is_written_once_for_every_remainder(monkeypatch):
    def decay(t, y, rate):
        return -rate * y

    def f(rates):
        total = 0.0
        for rate in rates:
            found = solve_ivp(decay, (0, 2), [1.0], t_eval=[1, 2], args=(rate,), rtol=1e-9)
            total += np.sum(found.y)
        return total

    verdicts, is_bulky = [], emit._is_bulky
    monkeypatch.setattr(emit, "_is_bulky", lambda n: verdicts.append(is_bulky(n)) or verdicts[-1])
    compiled = wg.jit(wg.grad(f))
    for size in (37, 41, 16, 3, 70):  # all but the first are of an open length
        rates = RNG.uniform(0.1, 2, size)
        expected = -np.exp(-rates) - 2 * np.exp(-2 * rates)
        np.testing.assert_allclose(compiled(rates), expected, atol=1e-4)
    assert any(verdicts)
