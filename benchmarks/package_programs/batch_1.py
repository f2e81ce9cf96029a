"""The first batch of programs. Each public function returns an objective and a point."""

import numpy as np


def _random_walk():
    return np.cumsum(np.random.default_rng(0).normal(size=40))


def _count_data():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(200), rng.normal(size=(200, 2))])
    return design, rng.poisson(np.exp(0.5 + 0.3 * design[:, 1]))


def _purchase_histories():
    rng = np.random.default_rng(0)
    frequency, age = rng.poisson(2, 200), 30 + 9 * rng.random(200)
    return frequency, age * rng.random(200) * (frequency > 0), age


def svensson_curve():
    """Squared error of a Nelson-Siegel-Svensson yield curve."""
    from nelson_siegel_svensson import NelsonSiegelSvenssonCurve

    years = np.array([0, 0.5, 1, 2, 3, 5, 10, 20, 30])
    yields = 0.01 + 0.001 * years

    def f(x):
        return np.sum((NelsonSiegelSvenssonCurve(*x)(years) - yields) ** 2)

    return f, np.array([0.03, -0.02, 0.01, 0.02, 2, 5])


def filterpy_kalman():
    """Log likelihood of a constant-velocity tracker, in its two noise levels."""
    from filterpy.common import Q_discrete_white_noise
    from filterpy.kalman import KalmanFilter

    track = _random_walk()

    def f(x):
        kf = KalmanFilter(dim_x=2, dim_z=1)
        kf.F, kf.H = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[1.0, 0.0]])
        kf.R *= x[0]
        kf.Q = Q_discrete_white_noise(2, 1.0, x[1])
        total = 0.0
        for z in track:
            kf.predict()
            kf.update(z)
            total += kf.log_likelihood
        return total

    return f, np.array([0.7, 0.2])


def filterpy_ukf():
    """Log likelihood of an unscented filter on a pendulum, in its two noise levels."""
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    track = _random_walk()

    def move(state, dt):
        return np.array([state[0] + dt * state[1], state[1] - 0.1 * dt * np.sin(state[0])])

    def observe(state):
        return state[:1]

    def f(x):
        kf = UnscentedKalmanFilter(
            2, 1, 1.0, observe, move, MerweScaledSigmaPoints(2, 0.5, 2.0, 1.0)
        )
        kf.R *= x[0]
        kf.Q *= x[1]
        total = 0.0
        for z in track:
            kf.predict()
            kf.update(z)
            total += kf.log_likelihood
        return total

    return f, np.array([0.7, 0.2])


def pykalman_loglikelihood():
    """Log likelihood of an autoregression seen through noise."""
    from pykalman import KalmanFilter

    track = _random_walk()

    def f(x):
        kf = KalmanFilter(
            transition_matrices=[[x[0]]],
            observation_matrices=[[1.0]],
            transition_covariance=[[x[1]]],
            observation_covariance=[[x[2]]],
        )
        return kf.loglikelihood(track)

    return f, np.array([0.9, 0.7, 0.2])


def choix_bradley_terry():
    """Penalised Bradley-Terry loss of ten players' strengths, from 2,000 games."""
    from choix.opt import PairwiseFcts

    rng = np.random.default_rng(0)
    games = [tuple(rng.choice(10, 2, replace=False).tolist()) for _ in range(2000)]
    return PairwiseFcts(games, 0.1).objective, rng.normal(size=10)


def lifetimes_pareto_nbd():
    """Negative log likelihood of the Pareto/NBD model of repeat purchases."""
    from lifetimes import ParetoNBDFitter

    frequency, recency, age = _purchase_histories()

    def f(x):
        return ParetoNBDFitter._negative_log_likelihood(
            x, frequency, recency, age, np.ones(200), 0.01
        )

    return f, np.array([0.55, 10.5, 0.6, 11.7])


def lifetimes_beta_geometric():
    """Negative log likelihood of the BG/NBD model of repeat purchases, in log parameters."""
    from lifetimes import BetaGeoFitter

    frequency, recency, age = _purchase_histories()

    def f(x):
        return BetaGeoFitter._negative_log_likelihood(
            x, frequency, recency, age, np.ones(200), 0.01
        )

    return f, np.log([0.24, 4.4, 0.8, 2.4])


def tmm_coating():
    """Reflectance of a two-layer coating on glass, in the thicknesses."""
    from tmm import coh_tmm

    def f(x):
        return coh_tmm("s", [1, 1.38, 2.3, 1.52], [np.inf, x[0], x[1], np.inf], 0.2, 550)["R"]

    return f, np.array([100.0, 60.0])


def tmm_ellipsometry():
    """Misfit of the ellipsometric angles of a film on silicon, in its index and thickness."""
    from tmm import ellips

    def f(x):
        total = 0.0
        for wavelength in (450, 550, 650):
            angles = ellips([1, x[0], 3.87 + 0.02j], [np.inf, x[1], np.inf], 1.22, wavelength)
            total += (angles["psi"] - 0.5) ** 2 + (angles["Delta"] - 1.4) ** 2
        return total

    return f, np.array([1.46, 60.0])


def radvel_kepler():
    """Squared error of a Keplerian radial-velocity curve, with the solver written in Python."""
    from radvel.kepler import rv_drive

    rng = np.random.default_rng(0)
    days, velocity = np.sort(100 * rng.random(50)), rng.normal(size=50)

    def f(x):
        return np.sum((rv_drive(days, x, use_c_kepler_solver=False) - velocity) ** 2)

    return f, np.array([12.3, 2, 0.35, 0.8, 3])


def colossus_distance():
    """Total distance modulus of eight supernovae, in the matter density and the Hubble constant."""
    from colossus.cosmology.cosmology import Cosmology

    redshifts = np.linspace(0.1, 1.5, 8)

    def f(x):
        universe = Cosmology(
            name="fit",
            Om0=x[0],
            H0=x[1],
            Ob0=0.05,
            sigma8=0.8,
            ns=0.96,
            interpolation=False,
            persistence="",
        )
        return np.sum(universe.distanceModulus(redshifts))

    return f, np.array([0.3, 70])


def colossus_lensing():
    """Misfit of the surface density of an NFW halo, in its mass and concentration."""
    from colossus.cosmology.cosmology import setCosmology
    from colossus.halo.profile_nfw import NFWProfile

    setCosmology("planck18", persistence="")
    radii = np.geomspace(30, 2000, 15)
    measured = np.log(4e10 / radii)

    def f(x):
        halo = NFWProfile(M=1e14 * x[0], c=x[1], z=0.3, mdef="200c")
        return np.sum((np.log(halo.surfaceDensity(radii)) - measured) ** 2)

    return f, np.array([3.0, 4.5])


def lmfit_voigt():
    """Squared error of a Voigt line."""
    from lmfit.lineshapes import voigt

    grid = np.linspace(-3, 3, 80)

    def f(x):
        return np.sum((voigt(grid, *x) - np.exp(-(grid**2))) ** 2)

    return f, np.array([2, 0.1, 0.6, 0.3])


def lmfit_peaks():
    """Squared size of a spectrum made of six line shapes."""
    from lmfit import lineshapes

    grid = np.linspace(-3, 3, 80)

    def f(x):
        y = lineshapes.pvoigt(grid, *x) + lineshapes.pearson7(grid, x[0], x[1], x[2], 1 + x[3])
        y = y + lineshapes.expgaussian(grid, *x) + lineshapes.doniach(grid, *x)
        y = (
            y
            + lineshapes.step(grid, x[0], x[1], x[2], "erf")
            + lineshapes.split_lorentzian(grid, *x)
        )
        return np.sum(y**2)

    return f, np.array([2, 0.1, 0.6, 0.3])


def impedance_randles():
    """Squared impedance of a Randles circuit."""
    from impedance.models.circuits.elements import circuit_elements, p, s

    resistor, constant_phase = circuit_elements["R"], circuit_elements["CPE"]
    hertz = list(np.logspace(-1, 4, 30))

    def f(x):
        z = s(
            [
                resistor([x[0]], hertz),
                p([resistor([x[1]], hertz), constant_phase([x[2], x[3]], hertz)]),
            ]
        )
        return np.sum(z.real**2 + z.imag**2)

    return f, np.array([0.1, 0.5, 0.02, 0.8])


def pvlib_diode_lambertw():
    """Squared current of a solar module along its I-V curve, in the five diode parameters."""
    from pvlib.pvsystem import i_from_v

    volts = np.linspace(0, 40, 30)

    def f(x):
        return np.sum(i_from_v(volts, x[0], x[1] * 1e-10, x[2], x[3], x[4]) ** 2)

    return f, np.array([6, 5, 0.4, 300, 1.8])


def pvlib_diode_newton():
    """Maximum power of a solar module, found by Newton's method, in the five diode parameters."""
    from pvlib.singlediode import bishop88_mpp

    def f(x):
        return bishop88_mpp(x[0], x[1] * 1e-10, x[2], x[3], x[4], method="newton")[2]

    return f, np.array([6, 5, 0.4, 300, 1.8])


def pvlib_tilt():
    """Irradiance on a panel under the Perez sky model, in its tilt and azimuth."""
    from pvlib.irradiance import get_total_irradiance

    rng = np.random.default_rng(0)
    zenith, azimuth = rng.uniform(20, 80, 50), rng.uniform(90, 270, 50)
    direct, diffuse = rng.uniform(0, 800, 50), rng.uniform(50, 150, 50)
    cosine = np.cos(np.radians(zenith))
    horizontal, airmass = direct * cosine + diffuse, 1 / cosine

    def f(x):
        parts = get_total_irradiance(
            x[0], x[1], zenith, azimuth, direct, horizontal, diffuse, 1367.0, airmass, model="perez"
        )
        return np.sum(parts["poa_global"])

    return f, np.array([30.0, 170.0])


def quantecon_lq():
    """Stationary cost of a linear-quadratic savings problem."""
    from quantecon import LQ

    def f(x):
        dynamics = [[1.05, -1.0], [0.0, x[1]]]
        problem = LQ(x[0], np.eye(2), dynamics, [[-1.0], [0.0]], [[0.25], [0.0]], beta=x[2])
        cost, _, constant = problem.stationary_values()
        return np.trace(cost) + constant

    return f, np.array([1.5, 0.9, 0.95])


def quantecon_gini_njit():
    """Gini coefficient of lognormal incomes with a flat transfer, under Numba."""
    from quantecon import gini_coefficient

    shocks = np.random.default_rng(0).normal(size=50)

    def f(x):
        return gini_coefficient(x[0] + np.exp(x[1] * shocks))

    return f, np.array([0.3, 0.8])


def quantecon_lyapunov():
    """Long-run variance of a vector autoregression, in its coefficients."""
    from quantecon import solve_discrete_lyapunov

    noise = np.array([[1.0, 0.2], [0.2, 0.5]])

    def f(x):
        return np.trace(solve_discrete_lyapunov(x, noise))

    return f, np.array([[0.7, 0.2], [-0.1, 0.5]])


def statsmodels_negbin():
    """Log likelihood of a negative binomial regression."""
    from statsmodels.discrete.discrete_model import NegativeBinomialP

    design, counts = _count_data()
    return NegativeBinomialP(counts, design).loglike, np.array([0.4, 0.2, 0.1, 0.3])


def statsmodels_ordered_probit():
    """Log likelihood of an ordered probit regression."""
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    design, counts = _count_data()
    return OrderedModel(np.minimum(counts, 3), design[:, 1:]).loglike, np.array(
        [0.4, 0.2, -0.5, 0.1, -0.2]
    )


def statsmodels_cox():
    """Partial log likelihood of a Cox regression with tied times."""
    from statsmodels.duration.hazard_regression import PHReg

    design, counts = _count_data()
    times = np.round(np.random.default_rng(1).exponential(size=200), 1) + 0.1
    return PHReg(times, design[:, 1:], status=counts > 0, ties="efron").loglike, np.array(
        [0.4, 0.2]
    )


def statsmodels_glm_gamma():
    """Log likelihood of a gamma regression with a log link."""
    from statsmodels.genmod import families
    from statsmodels.genmod.generalized_linear_model import GLM

    design, counts = _count_data()
    model = GLM(counts + 0.5, design, family=families.Gamma(families.links.Log()))
    return model.loglike, np.array([0.4, 0.2, 0.1])


def statsmodels_mixed_model():
    """Restricted log likelihood of random intercepts and slopes, in their covariance."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    rng = np.random.default_rng(1)
    design, groups = _count_data()[0], np.arange(200) // 20
    response = np.sum(design[:, :2] * rng.normal(size=(10, 2))[groups], axis=1) + rng.normal(
        size=200
    )
    model = MixedLM(response, design, groups=groups, exog_re=design[:, :2])
    model.fit()  # sets the options that loglike reads
    return model.loglike, np.array([0.6, 0.1, 0.4])
