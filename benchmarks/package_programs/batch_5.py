"""The fifth batch of programs. Each public function returns an objective and a point."""

import numpy as np


def _rng():
    return np.random.default_rng(0)


def skrf_matching():
    """Reflected power of a load behind a lossy line, in its impedance and length."""
    from skrf import tlineFunctions as lines

    gamma = 0.02 + 1j * np.linspace(1, 3, 12)

    def f(x):
        seen = lines.zl_2_zin(x[0], 80 - 30j, gamma * x[1])
        return np.sum(np.abs(lines.zl_2_Gamma0(50.0, seen)) ** 2)

    return f, np.array([60.0, 0.7])


def lenstronomy_deflection():
    """Spread in the source plane of four images behind an elliptical lens with shear."""
    from lenstronomy.LensModel.lens_model import LensModel

    lens, (u, v) = LensModel(["SIE", "SHEAR"]), _rng().normal(size=(2, 4))

    def f(x):
        mass = {"theta_E": x[0], "e1": x[1], "e2": x[2], "center_x": 0, "center_y": 0}
        a, b = lens.ray_shooting(u, v, [mass, {"gamma1": x[3], "gamma2": 0.01}])
        return np.var(a) + np.var(b)

    return f, np.array([1.1, 0.1, -0.05, 0.03])


def vollib_smile():
    """Misfit of Black-Scholes prices, in the level and skew of the volatility."""
    from py_vollib.black_scholes import black_scholes

    quotes = [(90.0, 13.5), (100.0, 7.0), (115.0, 2.0)]

    def f(x):
        return sum(
            (black_scholes("c", 101.0, k, 0.5, 0.02, x[0] + x[1] * np.log(k / 100)) - price) ** 2
            for k, price in quotes
        )

    return f, np.array([0.22, -0.1])


def empyrical_portfolio():
    """Sharpe and Sortino ratios and the worst drawdown of a portfolio, in its weights."""
    import empyrical

    returns = _rng().normal(0.001, 0.01, (100, 3))

    def f(x):
        r = returns @ x
        return empyrical.sharpe_ratio(r) + empyrical.sortino_ratio(r) + empyrical.max_drawdown(r)

    return f, np.array([0.5, 0.3, 0.2])


def reliability_weibull():
    """Negative log likelihood of failures and survivors under a Weibull distribution."""
    from reliability.Fitters import Fit_Weibull_2P

    failed, survived = 10 * _rng().weibull(1.5, (2, 30))

    return lambda x: Fit_Weibull_2P.LL(x, failed, survived), np.array([12.0, 1.3])


def copulas_clayton():
    """Log likelihood of a Clayton and a Frank copula."""
    from copulas.bivariate import Clayton, Frank

    pairs = _rng().uniform(0.05, 0.95, (40, 2))

    def f(x):
        first, second = Clayton(), Frank()
        first.theta, second.theta = x
        return np.sum(first.log_probability_density(pairs) + second.log_probability_density(pairs))

    return f, np.array([1.5, 2.0])


def skspatial_plane():
    """Squared distances of points from a plane, in its tilt and height."""
    from skspatial.objects import Plane

    points = _rng().normal(size=(6, 3))

    def f(x):
        plane = Plane([0, 0, x[2]], [x[0], x[1], 1.0])
        return sum(plane.distance_point(point) ** 2 for point in points)

    return f, np.array([0.2, -0.3, 0.5])


def spatialmath_pose():
    """Misfit of points under a rigid motion."""
    from spatialmath import base

    points, target = _rng().normal(size=(2, 3, 8))

    def f(x):
        pose = base.transl(x[:3]) @ base.rpy2tr(x[3:])
        return np.sum((base.homtrans(pose, points) - target) ** 2)

    return f, np.array([0.1, 0.2, -0.3, 0.4, -0.2, 0.7])


def ahrs_gain():
    """Final tilt of a Mahony filter, in its two gains."""
    from ahrs.filters import Mahony

    rates, pulls = _rng().normal(size=(2, 20, 3)) * 0.2

    def f(x):
        estimator, q = Mahony(k_P=x[0], k_I=x[1]), np.array([1.0, 0, 0, 0])
        for rate, pull in zip(rates, pulls):
            q = estimator.updateIMU(q, rate, pull + np.array([0, 0, 9.8]))
        return q[1] ** 2 + q[2] ** 2

    return f, np.array([1.0, 0.3])


def pyquaternion_rotation():
    """Misfit of a rotated vector, in the axis and angle."""
    from pyquaternion import Quaternion

    def f(x):
        turned = Quaternion(axis=x[:3], angle=x[3]).rotate(np.array([1.0, 2.0, 0.5]))
        return np.sum((turned - np.array([0.0, 1.0, 2.0])) ** 2)

    return f, np.array([0.3, -0.5, 0.8, 0.9])


def nashpy_replicator():
    """Where replicator dynamics end, in two payoffs."""
    import nashpy

    times = np.linspace(0, 2, 10)

    def f(x):
        game = nashpy.Game(np.array([[x[0], 2.0], [x[1], 1.0]]))
        return game.replicator_dynamics(y0=np.array([0.3, 0.7]), timepoints=times)[-1, 0]

    f.tolerance = 1e-4
    return f, np.array([3.0, 4.0])


def librosa_levels():
    """Misfit of a weighted level and a mel position, in frequency and power."""
    import librosa

    harmonics = np.arange(1.0, 6)

    def f(x):
        level = librosa.power_to_db(x[1] / harmonics) + librosa.A_weighting(x[0] * harmonics)
        return np.sum(level**2) + np.sum(librosa.hz_to_mel(x[0] * harmonics))

    return f, np.array([440.0, 3.0])


def nmrglue_phase():
    """Misfit of a phased Voigt line, in its position, widths and phases."""
    from nmrglue.analysis.lineshapes1d import sim_voigt_fwhm
    from nmrglue.process.proc_base import ps

    axis = np.arange(64.0)

    def f(x):
        line = ps(sim_voigt_fwhm(axis, x[0], x[1], x[2]) + 0j, p0=x[3], p1=x[4])
        return np.sum((line.real - 1 / (1 + (axis - 30) ** 2 / 9)) ** 2)

    return f, np.array([31.0, 4.0, 3.0, 20.0, 10.0])


def pyet_calibration():
    """Misfit of Makkink's evaporation, in its coefficient and the elevation."""
    import pandas as pd
    import pyet

    days = pd.date_range("2020-05-01", periods=20)
    warmth, light = (pd.Series(row, days) for row in _rng().uniform(10, 25, (2, 20)))

    def f(x):
        return ((pyet.makkink(warmth, light, elevation=x[1], k=x[0]) - 3.0) ** 2).sum()

    return f, np.array([0.65, 200.0])


def spotpy_hymod():
    """Nash-Sutcliffe efficiency of the HYMOD rainfall-runoff model."""
    from spotpy.examples.hymod_python.hymod import hymod
    from spotpy.objectivefunctions import nashsutcliffe

    rain, evaporation, flow = _rng().gamma(1.0, 4.0, (3, 60)).tolist()

    def f(x):
        return nashsutcliffe(flow, hymod(rain, evaporation, *x))

    return f, np.array([80.0, 0.6, 0.5, 0.05, 0.4])


def skgstat_variogram():
    """Misfit of a stable and a Matern variogram."""
    from skgstat import models

    lags = np.linspace(0.2, 5, 12)

    def f(x):
        curve = models.stable(lags, x[0], x[1], x[2]) + models.matern(lags, x[0], x[1], x[2])
        return np.sum((curve - np.sqrt(lags)) ** 2)

    return f, np.array([3.0, 1.1, 1.4])


def sgp4_elements():
    """Position of a satellite after an hour, in its drag, eccentricity and inclination."""
    from sgp4.model import WGS72, Satrec

    def f(x):
        satellite = Satrec()
        satellite.sgp4init(WGS72, "i", 5, 25000.5, x[0], 0.0, 0.0, x[1], 1.0, x[2], 0.3, 0.066, 2.0)
        return sum(satellite.sgp4_tsince(60.0)[1])

    return f, np.array([0.01, 0.02, 0.9])


def trueskill_update():
    """A winner's new skill and the quality of the match, in the players' skills."""
    import trueskill

    def f(x):
        a, b = trueskill.Rating(x[0], x[1]), trueskill.Rating(x[2], 5.0)
        return trueskill.rate_1vs1(a, b)[0].mu + trueskill.quality_1vs1(a, b)

    return f, np.array([24.0, 7.0, 28.0])


def scoringrules_forecast():
    """Mean scores of a logistic and a gamma forecast."""
    import scoringrules as rules

    seen = _rng().gamma(2.0, size=40)

    def f(x):
        return np.mean(rules.crps_logistic(seen, x[0], x[1]) + rules.crps_gamma(seen, x[0], x[1]))

    return f, np.array([1.8, 0.9])


def cma_landscapes():
    """Three test functions for evolution strategies."""
    from cma import ff

    return lambda x: ff.rosen(x) + ff.rastrigin(x) + ff.elli(x) / 1e5, np.linspace(-0.7, 1.2, 6)
