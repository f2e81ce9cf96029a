"""The second batch of programs. Each public function returns an objective and a point."""

import numpy as np


def _points(count=30):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, (count, 2))
    return x, np.sin(x[:, 0]) + 0.1 * rng.normal(size=count)


def sklearn_kernel():
    """Log likelihood of a Gaussian process whose kernel is a sum of scikit-learn's."""
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    points, y = _points()

    def f(x):
        cov = (ConstantKernel(x[0]) * RBF(x[1]) + WhiteKernel(x[2]))(points)
        return y @ np.linalg.solve(cov, y) + np.linalg.slogdet(cov)[1]

    return f, np.array([1.2, 0.8, 0.1])


def sklearn_log_loss():
    """Log loss of a logistic regression."""
    from sklearn.metrics import log_loss

    points, y = _points()
    labels = (y > 0.3).astype(int)

    def f(x):
        return log_loss(labels, 1 / (1 + np.exp(-points @ x)))

    return f, np.array([0.3, -0.2])


def scipy_uncommon_distribution():
    """Log likelihood of an exponentiated Weibull distribution."""
    from scipy import stats

    data = np.random.default_rng(0).gamma(2.0, size=50)

    def f(x):
        return np.sum(stats.exponweib.logpdf(data, x[0], x[1], scale=x[2]))

    return f, np.array([1.3, 1.1, 1.7])


def arch_student():
    """Log likelihood of standardised skewed Student residuals."""
    from arch.univariate import SkewStudent

    returns, distribution = np.random.default_rng(0).standard_t(5, 100), SkewStudent()

    def f(x):
        return distribution.loglikelihood(x[:2], returns, x[2] * np.ones(100))

    return f, np.array([6.0, 0.1, 1.4])


def lifelines_weibull():
    """Negative log likelihood of right-censored Weibull lifetimes."""
    from lifelines import WeibullFitter

    rng = np.random.default_rng(0)
    times, seen, fitter = rng.weibull(1.5, 80), rng.random(80) < 0.7, WeibullFitter()

    def f(x):
        return fitter._negative_log_likelihood_right_censoring(
            x, (times, None), seen, np.zeros(80), np.ones(80)
        )

    return f, np.array([1.1, 1.4])


def gstools_variogram():
    """Misfit of a Matern variogram, in its variance, length and smoothness."""
    from gstools import Matern

    lags = np.linspace(0.1, 5, 20)

    def f(x):
        model = Matern(dim=2, var=x[0], len_scale=x[1], nu=x[2])
        return np.sum((model.variogram(lags) - (1 - np.exp(-lags))) ** 2)

    return f, np.array([1.2, 1.5, 1.3])


def fluids_pipe():
    """Pressure drop along a pipe, in its flow, diameter and roughness."""
    from fluids import one_phase_dP

    def f(x):
        return one_phase_dP(m=x[0], rho=998.0, mu=1e-3, D=x[1], roughness=x[2] * 1e-5, L=30.0)

    return f, np.array([2.0, 0.05, 4.5])


def control_frequency_response():
    """Squared gain of a second-order transfer function."""
    import control

    frequencies = 1j * np.logspace(-1, 1, 15)

    def f(x):
        return np.sum(np.abs(control.tf([x[0]], [1.0, x[1], x[2]])(frequencies)) ** 2)

    return f, np.array([1.5, 0.7, 2.0])


def astropy_sersic():
    """Misfit of a Sersic profile and a Moffat line."""
    from astropy.modeling.models import Moffat1D, Sersic1D

    radii = np.linspace(0.2, 6, 30)

    def f(x):
        light = Sersic1D.evaluate(radii, *x) + Moffat1D.evaluate(radii, x[0], 0.1, x[1], x[2])
        return np.sum((light - np.exp(-radii)) ** 2)

    return f, np.array([0.4, 1.5, 2.2])


def numpy_financial_loan():
    """Present value of cash flows, and a loan's payment, in the rates."""
    import numpy_financial as npf

    flows = np.array([-100.0, 30, 40, 50, 20])

    def f(x):
        return npf.npv(x[0], flows) + npf.pmt(x[1], 20, x[2]) + npf.fv(x[1], 10, -5, x[2])

    return f, np.array([0.07, 0.04, 120.0])


def galpy_rotation_curve():
    """Misfit of the rotation curve of a disc and a halo."""
    from galpy.potential import MiyamotoNagaiPotential, NFWPotential, vcirc

    radii = np.linspace(0.3, 2.5, 12)

    def f(x):
        parts = MiyamotoNagaiPotential(amp=x[0], a=x[1], b=0.04), NFWPotential(amp=x[2], a=x[3])
        return np.sum((sum(vcirc(part, radii) ** 2 for part in parts) - 1) ** 2)

    return f, np.array([0.7, 0.4, 4.0, 2.0])


def simdkalman_likelihood():
    """Log likelihood of a local linear trend."""
    import simdkalman

    series = np.cumsum(np.random.default_rng(0).normal(size=(2, 25)), axis=1)

    def f(x):
        kf = simdkalman.KalmanFilter(
            np.array([[1.0, 1.0], [0.0, 1.0]]), np.diag(x[:2]), np.array([[1.0, 0.0]]), x[2]
        )
        return np.sum(kf.compute(series, 0, smoothed=False, log_likelihood=True).log_likelihood)

    return f, np.array([0.3, 0.05, 0.8])
