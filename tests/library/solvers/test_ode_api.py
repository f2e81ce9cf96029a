"""`solve_ivp` and `odeint`, against SciPy's values and against derivatives known otherwise."""

import numpy as np
import pytest
from scipy.integrate import ODEintWarning, odeint, solve_ivp
from scipy.linalg import expm
from scipy.optimize import brentq

import withgrad as wg
from tests.judge import slope
from tests.library.solvers.modes import COMPILED_FIRST, MODES, cases
from withgrad.extend import steering

TIMES = np.array([0.0, 0.7, 1.5, 3.0])
P = np.array([0.9, 0.4, 1.2, 0.1, 3.0])


def pendulum(t, y, damping):
    return [y[1], -np.sin(y[0]) - damping * y[1] + 0.1 * np.cos(t)]


def swing(p, method, rtol):
    """Tracked in its state, its arguments, what it closes over, and all its times."""
    run = solve_ivp(
        lambda t, y, c: p[2] * np.array(pendulum(t, y, c)),
        (p[3], p[4]),
        [p[0], 0.0],
        method,
        p[3] + np.array([0.0, 0.3, 0.8]) * (p[4] - p[3]),
        args=(p[1],),
        rtol=rtol,
        atol=rtol * 1e-3,
    )
    return np.sum(run.y**2) + run.t[1]


@MODES
@pytest.mark.parametrize("method", cases(["RK45", "RK23", "DOP853", "BDF"], ["RK45", "BDF"]))
def test_value_and_gradient(mode, method):
    value, gradient = mode(wg.value_and_grad(swing))(P, method, 1e-6)
    assert value == pytest.approx(swing(P, method, 1e-6), 1e-5 if method == "BDF" else 1e-12)
    np.testing.assert_allclose(gradient, slope(lambda p: swing(p, "DOP853", 1e-13), P), 1e-4)


def test_the_steps_are_scipys():
    def run(damping):
        found = solve_ivp(pendulum, (20, 0), [1.0, 0.0], args=(damping,), max_step=1.1)
        return found.t, found["y"], found.nfev, found.status, int(found.success)

    for found, expected in zip(wg.jit(run)(-0.3), run(-0.3)):
        assert found == pytest.approx(expected, 1e-9)


@MODES
def test_second_derivatives(mode):
    def decay(p):
        return odeint(lambda y, t: -p[0] * y**2, p[1], [0.0, 1.0, 1.0, p[2]], rtol=1e-7)[-1, 0]

    x = np.array([0.5, 2.0, 1.5])
    exact = wg.hessian(lambda p: p[1] / (1 + p[0] * p[1] * p[2]))(x)
    np.testing.assert_allclose(mode(wg.hessian(decay))(x), exact, 1e-4, 1e-6)


@MODES
@pytest.mark.parametrize("method", cases(["RK45", "Radau"], ["RK45"]))
def test_the_derivative_has_its_own_error_control(mode, method):
    """At zero amplitude nothing happens, and any step suits the state."""

    def forced(amplitude):
        run = solve_ivp(
            lambda t, y: amplitude * np.sin(3 * t) - y, (0, 8), [0.0], method, rtol=1e-5
        )
        return run.y[0, -1]

    exact = (np.sin(24) - 3 * np.cos(24) + 3 * np.exp(-8)) / 10
    assert mode(wg.grad(forced))(0.0) == pytest.approx(exact, 1e-3)
    assert mode(lambda a: wg.jvp(forced, (a,), (1.0,))[1])(0.0) == pytest.approx(exact, 1e-3)


def test_a_derivative_that_only_steers_is_rougher_but_changes_no_value():
    def prey(p):
        def growth(t, z):
            return [(p[0] - p[1] * z[1]) * z[0], (p[3] * z[0] - p[2]) * z[1]]

        return solve_ivp(growth, (0, 20), [34.0, 6.0], rtol=1e-5, atol=1e-3).y[0, -1]

    @wg.jit
    def both(p):
        rough = wg.grad(lambda x: steering(lambda: prey(x)))(p)
        return rough, steering(lambda: wg.grad(prey)(p))

    p = np.array([0.55, 0.028, 0.8, 0.024])
    (rough, as_a_value), usual = both(p), wg.grad(prey)(p)
    assert 1e-6 < np.linalg.norm(rough - usual) / np.linalg.norm(usual) < 0.02
    assert np.linalg.norm(as_a_value - usual) < 0.1 * np.linalg.norm(rough - usual)
    with pytest.raises(ValueError, match="over a million steps"):
        both(np.array([0.55, 0.028, 1e6, 1e3]))


@MODES
def test_events_and_dense_output(mode):
    def throw(p):
        def lands(t, y):
            return y[0] - p[2]

        lands.terminal, lands.direction = True, -1
        run = solve_ivp(
            lambda t, y: [y[1], -p[1]],
            (0, 99),
            [0.0, p[0]],
            events=[lands, lambda t, y: y[1]],
            dense_output=True,
        )
        assert run.status == 1
        return (
            run.t[-1] + run.y[1, -1] + run.t_events[1][0] + run.y_events[1][0, 0] + run.sol(p[2])[0]
        )

    x = np.array([9.0, 9.8, 0.5])
    value, gradient = mode(wg.value_and_grad(throw))(x)
    assert value == pytest.approx(throw(x), 1e-12)
    np.testing.assert_allclose(gradient, slope(throw, x), 1e-6)


@MODES
def test_lsoda_starts_again_when_it_meets_stiffness(mode):
    def relaxed(p):
        def rates(t, y):
            return [-p[0], -1e5 * (y[1] - y[0])]

        run = solve_ivp(rates, (0, 1), [1.0, 1.0], "LSODA", events=lambda t, y: t - 1e-6)
        assert run.nlu > 0 and len(run.t_events[0]) == 1 and np.all(np.diff(run.t) > 0)
        return run.y[1, -1]

    assert mode(wg.grad(relaxed))(P[:1]) == pytest.approx(-1 + 1e-5, 1e-6)


def test_a_large_system_that_is_not_stiff_needs_no_matrix():
    def total(rate):
        return odeint(lambda y, t: -rate * y, np.ones(100_000), [0, 0.1])[1].mean()

    assert wg.grad(total)(1.0) == pytest.approx(-0.1 * np.exp(-0.1))


def robertson(k, rtol=1e-8):
    def rates(y, t):
        slow, medium, fast = k[0] * y[0], k[1] * y[1] * y[2], k[2] * y[1] ** 2
        return [medium - slow, slow - medium - fast, fast]

    y = odeint(rates, [1.0, 0.0, 0.0], [0, 0.4, 40, 4e5], rtol=rtol, atol=1e-6 * rtol, mxstep=9999)
    return np.sum(np.log(y[1:]))


def van_der_pol(p, rtol=1e-8):
    def rates(t, y):
        return [y[1], p[0] * (1 - y[0] ** 2) * y[1] - y[0]]

    return solve_ivp(rates, (0, 2000), [p[1], 0], "LSODA", rtol=rtol, atol=1e-3 * rtol).y[0, -1]


@pytest.mark.parametrize("f, x", [(robertson, [0.04, 1e4, 3e7]), (van_der_pol, [1000.0, 2.0])])
def test_stiff_problems(f, x):
    def in_logs(z, rtol):
        return f(np.exp(z), rtol)

    both = wg.jit(wg.value_and_grad(in_logs))
    value, gradient = both(np.log(x), 1e-8)
    assert value == pytest.approx(f(x, 1e-12), 1e-7)
    np.testing.assert_allclose(gradient, slope(lambda z: in_logs(z, 1e-12), np.log(x), 2e-5), 1e-5)
    np.testing.assert_allclose(both(np.log(x), 1e-3)[1], gradient, 3e-3)


@pytest.mark.parametrize("links", cases(["ring", "late ring", "all"], ["ring"]))
def test_a_large_stiff_system_is_reordered_into_a_band(links):
    """Its links may be too many for a band, and may appear only as it runs."""
    rng, size, is_late = np.random.default_rng(0), 80, links == "late ring"
    ring, order = np.roll(np.eye(size), 1, 0), rng.permutation(size)
    weights = rng.uniform(size=(size, size)) / size if links == "all" else ring + ring.T
    weights = (weights + weights.T)[order][:, order]
    diffusion, start = weights - np.diag(weights.sum(0)), rng.uniform(size=size)

    def end(rate):
        def rates(t, y):
            return rate * (2 * t if is_late else 1.0) * (diffusion @ y) - y

        run = solve_ivp(rates, (0, 1), start, "BDF", rtol=1e-7, atol=1e-10)
        return run.y[0, -1], (run.nfev, run.njev)

    (_, (calls, jacobians)), found = wg.jit(wg.value_and_grad(end, has_aux=True))(30.0)
    exact = diffusion @ expm(30 * diffusion) @ start / np.e
    assert found == pytest.approx(exact[0], 1e-4, 1e-10)
    assert calls < 3000 + size * jacobians  # a wrong factor would show as many short steps


@MODES
def test_a_complex_state(mode):
    def spiral(p):
        rate = 1j * p[0] - p[1]
        end = solve_ivp(lambda t, y: rate * y, (0, 1), [p[2] + 1j], rtol=1e-7).y[0, -1]
        return end.real + 2 * end.imag

    value, gradient = mode(wg.value_and_grad(spiral))(P[:3])
    assert value == pytest.approx(spiral(P[:3]), 1e-12)
    np.testing.assert_allclose(gradient, slope(spiral, P[:3]), 1e-5)


def test_odeints_full_output_by_position():
    def decay(a):
        rows, report = odeint(lambda y, t, a: -a * y, 1.0, [0, 0.1], (a,), None, 0, 1, None, None)
        assert report["message"] == "Integration successful."
        return rows[1, 0]

    assert wg.grad(decay)(1.0) == pytest.approx(-0.1 * np.exp(-0.1))


@COMPILED_FIRST
def test_a_jump_may_not_move(mode):
    def dosed(p, moves):
        def rates(t, y):
            level = y[0] if y[0] > 0.5 else 0.25 + y[0] / 2
            return [(p[0] if t < (p[1] if moves else 1.0) else 0.0) - level]

        return solve_ivp(rates, (0, 2), [0.0], rtol=1e-7, atol=1e-9).y[0, -1]

    x, gradient = np.array([2.0, 1.0]), mode(wg.grad(dosed))
    np.testing.assert_allclose(gradient(x, False), slope(lambda p: dosed(p, False), x, 1e-2), 1e-3)
    with pytest.raises(TypeError, match="right-hand side jumps"):
        gradient(x, True)


@MODES
@pytest.mark.parametrize("rtol", [1e-3, pytest.param(1e-11, marks=pytest.mark.long)])
def test_a_jump_needs_no_comparison(mode, rtol):
    def rubbed(friction):
        def rates(t, y):
            return [y[1], -y[0] - friction * y[1] / np.sqrt(y[1] ** 2)]

        return solve_ivp(rates, (0, 4), [2.4, 0.1], rtol=rtol, atol=rtol).y[0, -1]

    with pytest.raises(TypeError, match="right-hand side jumps"):
        mode(wg.grad(rubbed))(0.07)


@MODES
@pytest.mark.long
def test_a_divisor_may_vanish_with_no_jump(mode):
    def gated(p, rtol=1e-12):
        def rates(t, y):
            return p[0] * (y - p[1]) / -np.expm1(p[1] - y)

        return solve_ivp(rates, (0, 9), [1.0], rtol=rtol, atol=rtol).y[0, -1]

    np.testing.assert_allclose(
        mode(wg.grad(gated))([0.7, 2.4], 1e-8), slope(gated, np.array([0.7, 2.4])), 1e-5
    )


@pytest.mark.parametrize("method", cases(["RK45", "RK23", "DOP853", "LSODA"], ["RK45"]))
def test_the_derivative_of_a_long_oscillation_meets_the_default_tolerance(method):
    def end(pitch):
        return solve_ivp(lambda t, y: [y[1], -(pitch**2) * y[0]], (0, 300), [1.0, 0], method).y[
            0, -1
        ]

    assert wg.jit(wg.grad(end))(1.0) == pytest.approx(-300 * np.sin(300), 1e-3)


@pytest.mark.long
@pytest.mark.parametrize("pull", [1.0, 1e6])
def test_shooting_whether_stiff_or_not(pull):
    def start(rate):
        def miss(height):
            def rates(y, t):
                return [-rate * y[0], pull * (y[0] - y[1])]

            return odeint(rates, [height, 0.0], [0, 1], rtol=1e-9)[-1, 0] - 1

        return brentq(miss, 1, 9)

    assert wg.jit(wg.grad(start))(0.5) == pytest.approx(np.exp(0.5), 1e-6)


@MODES
def test_failure_is_reported_and_has_no_gradient(mode):
    def explodes(start, heeds):
        run = solve_ivp(lambda t, y: y * y, (0, 2), [start])
        return start if heeds and not run.success else run.y[0, 1]

    assert mode(wg.grad(explodes))(1.0, True) == 1.0
    assert np.isnan(mode(wg.grad(explodes))(1.0, False))


@pytest.mark.long
def test_odeint_warns_of_failure():
    with pytest.warns(ODEintWarning):
        rows = wg.jit(lambda y0: odeint(lambda y, t: y * y, y0, TIMES))(1.0)
    np.testing.assert_allclose(rows[:, 0], [1, 1 / 0.3, np.nan, np.nan], 1e-6)


def test_with_nothing_tracked_scipy_itself_solves():
    def scaled(a):
        return a * odeint(lambda y, t: -y, 1.0, TIMES, full_output=True)[1]["nst"][-1]

    assert wg.grad(scaled)(1.0) == scaled(1.0)
