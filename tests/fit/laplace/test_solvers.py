"""Densities with a solver in them, against the same densities in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize
from scipy.stats import norm

import withgrad as wg
from withgrad.fit.laplace import joint
from withgrad.runtime.variant import Variant

pytestmark = pytest.mark.filterwarnings("error")
SUBJECTS, TIMES = 20, np.array([0, 0.002, 0.01, 0.5, 2, 6])
BOUNDS = {"sd": (0, None), "sigma": (0, None)}


def density(p, y, curve):
    total = -norm.logpdf(p["eta"], 0, p["sd"]).sum()
    for i in range(len(y)):
        predicted = curve(np.exp(p["slow"] + p["eta"][i]), np.exp(p["fast"]))
        total -= norm.logpdf(y[i], predicted, p["sigma"]).sum()
    return total


def two_decays(slow, fast):
    return np.exp(-slow * TIMES) + np.exp(-fast * TIMES)


def by_odeint(slow, fast):
    try:  # which must not catch the call for more code
        x = integrate.odeint(lambda x, t: [-slow * x[0], -fast * x[1]], [1.0, 1.0], TIMES)
    except Exception:
        return np.zeros(len(TIMES))
    return x[:, 0] + x[:, 1]


def by_a_root(slow, fast):
    rate = optimize.brentq(lambda x: x**3 - slow**3, 0, 1 + slow)
    return two_decays(rate, fast)


def by_an_integral(slow, fast):
    return two_decays(
        integrate.quad(lambda x: slow * np.exp(slow * x), 0, 1)[0] * share(slow), fast
    )


def share(slow):
    return slow / np.expm1(slow)


def data(fast):
    rng = np.random.default_rng(0)
    return rng.normal([two_decays(slow, fast) for slow in rng.lognormal(-1, 0.4, SUBJECTS)], 0.02)


def start_at(fast, subjects=SUBJECTS):
    return {"slow": -0.5, "fast": np.log(fast), "sd": 0.5, "sigma": 0.3, "eta": np.zeros(subjects)}


def checked_fit(curve, fast, first_guess):
    """The model, once its fit has agreed with that of the closed form."""
    solved, exact = (
        wg.minimize(density, start_at(first_guess), (data(fast), f), BOUNDS, random="eta")
        for f in (curve, two_decays)
    )
    assert solved.converged and solved.value == pytest.approx(exact.value, abs=1e-3)
    for name, errors in exact.std_errors.items():
        assert np.all(np.abs(solved.params[name] - exact.params[name]) < 1e-3 * errors)
        assert_allclose(solved.std_errors[name], errors, 1e-3)
    assert not exact._search.objective.joint.has_one_program
    return solved._search.objective.joint


@pytest.mark.parametrize("curve", [by_a_root, by_an_integral])
def test_other_solvers_agree_with_the_closed_form(curve):
    assert checked_fit(curve, 2.0, 3.0).has_one_program


def test_one_program_is_compiled_once(monkeypatch):
    """The search meets the bounds at zero, where the density has ties and is NaN."""
    built, build = [], Variant.build
    monkeypatch.setattr(Variant, "build", lambda v, guarded: built.append(v) or build(v, guarded))
    model = checked_fit(by_odeint, 2.0, 3.0)
    _, used = model.compiled_kernels
    assert used is joint._all_orders_frugally
    assert sum(variant.namespace["function"] is used for variant in built) == 1


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:Excess work")  # at wild steps of the search
@pytest.mark.parametrize("first_guess", [3.0, 500.0])
def test_a_stiff_equation_gets_its_code(first_guess):
    model = checked_fit(by_odeint, 400.0, first_guess)
    assert model.all_orders is joint._all_orders_in_full


def test_many_effects_have_a_program_for_each_order(monkeypatch):
    monkeypatch.setattr(joint, "_MOST_FOR_ONE_PROGRAM", SUBJECTS - 1)
    assert not checked_fit(by_a_root, 2.0, 3.0).has_one_program


def test_a_bad_start_and_an_ignored_effect_are_named():
    args = data(2.0), by_a_root
    with pytest.raises(ValueError, match="the loss is nan at the start"):
        wg.minimize(density, start_at(3.0) | {"sigma": -1.0}, args, random="eta")
    with pytest.raises(ValueError, match="ignores the random effects spare"):
        wg.minimize(density, start_at(3.0) | {"spare": 0.0}, args, random=["eta", "spare"])
