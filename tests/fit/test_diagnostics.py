import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import withgrad as wg
from withgrad.fit import FitWarning
from withgrad.fit.diagnostics import diagnose, highest_r_hat


@pytest.mark.parametrize("chains, count", [(4, 1000), (2, 101), (3, 8), (2, 4), (1, 300), (4, 40)])
def test_agrees_with_arviz(chains, count):
    with warnings.catch_warnings(action="ignore"):
        arviz = pytest.importorskip("arviz")
    rng = np.random.default_rng(count)
    noise = rng.normal(size=(chains, count))
    columns = [signal.lfilter([1], [1, -memory], noise) for memory in (-0.7, 0, 0.5, 0.9, 0.999)]
    chain = np.arange(chains)[:, None]
    columns += [noise + chain, noise * (1 + chain), np.round(noise), 1 / noise]
    together = diagnose(np.stack(columns, axis=-1))
    for k, x in enumerate(columns):
        r_hat, bulk, tail = alone = np.ravel(diagnose(x[..., None]))
        assert_allclose([part[k] for part in together], alone)
        assert bulk == pytest.approx(arviz.ess(x, method="bulk"))
        if count % 2 == 0:  # ArviZ's quantiles take in the middle draw, which splitting drops
            assert tail == pytest.approx(arviz.ess(x, method="tail", prob=(0.05, 0.95)))
        if chains > 1:
            assert r_hat == pytest.approx(arviz.rhat(x))


def two_modes(x):
    return np.logaddexp(stats.norm.logpdf(x, -10, 1), stats.norm.logpdf(x, 10, 1))


def test_poor_chains_warn_without_arviz(monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.warns(FitWarning, match="chains disagree"):
        posterior = wg.sample(two_modes, 0.0, rng=3)
    assert np.ptp(posterior.draws.mean(axis=1)) > 5 and posterior.r_hat() > 1.5
    assert "disagree" in posterior.problems[0] and "r_hat" in posterior.summary()
    for draws in 2, 50:
        with pytest.warns(FitWarning, match="Too few effective draws"):
            wg.sample(two_modes, 10.0, draws=draws, rng=0)
    with warnings.catch_warnings(action="error"):
        assert not wg.sample(two_modes, 10.0, rng=0).problems


def test_the_limit_on_r_hat_allows_for_the_number_of_parameters():
    assert [highest_r_hat(4, n) for n in (0, 1, 10, 1000)] == [1.01, 1.01, 1.01, 1.016]
    draws = np.random.default_rng(0).normal(size=(4, 250, 1000))
    assert 1.01 < diagnose(draws).r_hat.max() < highest_r_hat(4, 1000)
    draws[0, :, 7] += 0.6
    assert diagnose(draws).r_hat[7] > highest_r_hat(4, 1000)
