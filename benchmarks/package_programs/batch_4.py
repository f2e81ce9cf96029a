"""The fourth batch of programs. Each public function returns an objective and a point."""

import numpy as np


def _rng():
    return np.random.default_rng(0)


def pygam_gamma():
    """Log likelihood of a gamma response under a log link."""
    from pygam.distributions import GammaDist
    from pygam.links import LogLink

    design, y = _rng().normal(size=(40, 3)), _rng().gamma(2.0, size=40)
    distribution, link = GammaDist(scale=0.5), LogLink()

    def f(x):
        return np.sum(distribution.log_pdf(y, link.mu(design @ x, distribution)))

    return f, np.array([0.2, -0.1, 0.3])


def hmmlearn_emissions():
    """Log likelihood of a mixture of two correlated normal states."""
    from hmmlearn.stats import log_multivariate_normal_density
    from scipy.special import logsumexp

    points = _rng().normal(size=(30, 2))

    def f(x):
        covariances = np.array([[[x[4], 0.2], [0.2, 1.0]], [[1.0, -0.1], [-0.1, x[5]]]])
        logs = log_multivariate_normal_density(points, x[:4].reshape(2, 2), covariances, "full")
        return np.sum(logsumexp(logs, axis=1))

    return f, np.array([0.3, -0.2, -0.5, 0.6, 1.2, 0.8])


def iapws_steam():
    """Enthalpy of superheated steam, in its pressure and temperature."""
    from iapws import IAPWS97

    return lambda x: IAPWS97(P=x[0], T=x[1]).h, np.array([3.0, 700.0])


def sympy_lambdify():
    """Misfit of a damped wave that was written as a formula."""
    import sympy

    t, a, k, w = sympy.symbols("t a k w")
    wave = sympy.lambdify((t, a, k, w), sympy.diff(a * sympy.exp(-k * t) * sympy.sin(w * t), t))
    times = np.linspace(0, 5, 40)

    return lambda x: np.sum((wave(times, *x) - np.cos(times)) ** 2), np.array([1.2, 0.3, 1.4])


def skimage_white_balance():
    """Distance in Lab colour between an image, with gains on its channels, and a target."""
    from skimage.color import rgb2lab

    image, target = _rng().uniform(0.1, 0.8, (2, 6, 6, 3))

    return lambda x: np.mean((rgb2lab(image * x) - rgb2lab(target)) ** 2), np.array([1.1, 0.9, 1])


def transforms3d_alignment():
    """Misfit of rotated points, by way of Euler angles and a quaternion."""
    from transforms3d import euler, quaternions

    points, target = _rng().normal(size=(2, 10, 3))

    def f(x):
        return np.sum((points @ quaternions.quat2mat(euler.euler2quat(*x)) - target) ** 2)

    return f, np.array([0.3, -0.4, 0.8])


def pymap3d_ranges():
    """Misfit of the slant ranges from a receiver to three beacons."""
    from pymap3d import geodetic2aer

    beacons = [(42.1, -81.9, 900.0), (41.8, -82.2, 400.0), (42.3, -82.3, 1500.0)]

    def f(x):
        return sum((geodetic2aer(*beacon, *x)[2] - 2e4) ** 2 for beacon in beacons)

    return f, np.array([42.0, -82.0, 200.0])


def salib_sobol():
    """The Sobol G and Ishigami test functions."""
    from SALib.test_functions import Ishigami, Sobol_G

    def f(x):
        return Sobol_G.evaluate(x[None])[0] + Ishigami.evaluate(x[None, :3])[0]

    return f, np.linspace(0.1, 0.85, 8)


def deap_benchmarks():
    """Three of the usual landscapes for evolution."""
    from deap import benchmarks

    def f(x):
        return benchmarks.ackley(x)[0] + benchmarks.griewank(x)[0] + sum(benchmarks.zdt1(x))

    return f, np.array([0.3, 0.6, 0.2, 0.9])


def ambiance_drag():
    """Drag in the standard atmosphere, in altitude and speed."""
    from ambiance import Atmosphere

    def f(x):
        air = Atmosphere(x[0])
        return (air.density * x[1] ** 2 * (1 + x[1] / air.speed_of_sound))[0]

    return f, np.array([8000.0, 220.0])


def bruges_reflectivity():
    """Reflected power at a rock interface, in the lower layer's speeds and density."""
    from bruges.reflection import zoeppritz_rpp

    angles = np.arange(0.0, 35, 5)

    def f(x):
        return np.sum(np.abs(zoeppritz_rpp(2400.0, 1100.0, 2250.0, *x, angles)) ** 2)

    return f, np.array([2700.0, 1400.0, 2350.0])


def nilearn_response():
    """Misfit of a haemodynamic response, in its delay and dispersion."""
    from nilearn.glm.first_level.hemodynamic_models import _gamma_difference_hrf

    def f(x):
        response = _gamma_difference_hrf(1.0, 2, delay=x[0], dispersion=x[1], ratio=x[2])
        return np.sum((response - np.exp(-np.arange(64) / 9) / 9) ** 2)

    return f, np.array([6.0, 1.1, 0.17])


def biopython_melting():
    """Melting temperature of a primer, in the concentrations of salt and strand."""
    from Bio.SeqUtils import MeltingTemp

    def f(x):
        return MeltingTemp.Tm_NN("CGTTCCAAAGATGTGGGCATGAGC", Na=x[0], Mg=x[1], dnac1=x[2])

    return f, np.array([50.0, 1.5, 250.0])


def pwlf_breaks():
    """Squared error of a piecewise linear fit, in its break points."""
    from pwlf import PiecewiseLinFit

    t = np.linspace(0, 1, 40)
    model = PiecewiseLinFit(t, np.sin(6 * t))
    model.use_custom_opt(3)
    return model.fit_with_breaks_opt, np.array([0.27, 0.73])


def properscoring_crps():
    """Mean continuous ranked probability score of a normal forecast."""
    from properscoring import crps_gaussian

    seen = _rng().normal(size=50)

    return lambda x: np.mean(crps_gaussian(seen, x[0], x[1])), np.array([0.2, 1.3])


def psychrolib_dew_point():
    """Dew point and enthalpy of moist air, in its temperature and humidity."""
    import psychrolib as air

    air.SetUnitSystem(air.SI)

    def f(x):
        ratio = air.GetHumRatioFromRelHum(x[0], x[1], 101325.0)
        return air.GetTDewPointFromRelHum(x[0], x[1]) + air.GetMoistAirEnthalpy(x[0], ratio) / 1e3

    return f, np.array([25.0, 0.6])


def modern_robotics_reach():
    """Distance of an arm's tip from a goal, in its joint angles."""
    from modern_robotics import FKinSpace

    home = np.array([[-1, 0, 0, 0], [0, 1, 0, 6], [0, 0, -1, 2], [0, 0, 0, 1]])
    screws = np.array([[0, 0, 1, 4, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, -1, -6, 0, -0.1]]).T

    def f(x):
        return np.sum((FKinSpace(home, screws, x)[:3, 3] - np.array([-4, 3, 1])) ** 2)

    return f, np.array([1.2, 2.5, 2.8])


def miepython_extinction():
    """Extinction efficiency of a sphere, in its index and size."""
    import miepython

    return lambda x: miepython.efficiencies_mx(x[0] - 1j * x[1], x[2])[0], np.array([1.5, 0.1, 2.1])


def skyfield_orbit():
    """Position on a Keplerian orbit, in its elements."""
    from skyfield import keplerlib

    def f(x):
        anomaly = keplerlib.true_anomaly_closed(x[1], keplerlib.eccentric_anomaly(x[1], x[2]))
        position, _ = keplerlib.ele_to_vec(x[0], x[1], 0.3, 0.5, 1.1, anomaly, 3e-4)
        return np.sum((position.ravel() - np.array([1.0, 0.5, 0.1])) ** 2)

    return f, np.array([1.4, 0.2, 0.9])


def factor_analyzer_likelihood():
    """The maximum-likelihood objective of a two-factor model, in the uniquenesses."""
    from factor_analyzer import FactorAnalyzer

    rng = _rng()
    scores = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 5)) + rng.normal(size=(60, 5))
    correlations = np.corrcoef(scores.T)

    def f(x):
        return FactorAnalyzer._fit_ml_objective(x, correlations, 2)

    return f, np.array([0.5, 0.6, 0.4, 0.7, 0.55])
