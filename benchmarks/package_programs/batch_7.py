"""The seventh batch of programs. Each public function returns an objective and a point."""

import numpy as np


def _rng():
    return np.random.default_rng(0)


def aerosandbox_wing():
    """Drag of a wing in the standard atmosphere, in its chord, speed and altitude."""
    from aerosandbox import Atmosphere
    from aerosandbox.library.aerodynamics import Cf_flat_plate

    def f(x):
        air = Atmosphere(altitude=x[2], method="isa")
        reynolds = air.density() * x[1] * x[0] / air.dynamic_viscosity()
        return air.density() * x[1] ** 2 * x[0] * Cf_flat_plate(reynolds)

    return f, np.array([1.2, 40.0, 3000.0])


def pyrolite_strain():
    """Misfit of a lattice-strain model, and a log-ratio transform."""
    from pyrolite.comp.codata import CLR
    from pyrolite.mineral.lattice import strain_coefficient

    radii = np.linspace(0.95, 1.15, 8)

    def f(x):
        shares = x[0] * strain_coefficient(x[1], radii, r0=x[1], E=x[2] * 1e9, T=1200.0)
        return np.sum((shares - 0.5) ** 2) + CLR(shares[None])[0, 0]

    return f, np.array([1.1, 1.02, 120.0])


def surpyval_lifetimes():
    """Log likelihood of Weibull and log-normal lifetimes."""
    import surpyval

    times = 10 * _rng().weibull(1.5, 30)

    def f(x):
        weibull = surpyval.Weibull.log_df(times, x[0], x[1])
        return np.sum(weibull + surpyval.LogNormal.log_sf(times, x[1], x[2]))

    return f, np.array([9.0, 1.4, 0.8])


def powerlaw_tail():
    """Log likelihood of a power law."""
    import powerlaw

    data = 1 + _rng().pareto(1.5, 50)
    law = powerlaw.Fit(data, xmin=1.0, verbose=False).power_law

    def f(x):
        law.alpha = x[0]
        return np.sum(law.loglikelihoods(data))

    return f, np.array([2.3])


def pysolar_radiation():
    """Air mass and refraction, in the sun's height and the pressure."""
    from pysolar import radiation, solar

    def f(x):
        bend = solar.get_refraction_correction(x[1], 288.0, x[0])
        return radiation.get_air_mass_ratio(x[0] + bend)

    return f, np.array([12.0, 101000.0])


def sdeint_path():
    """End of a mean-reverting path with given noise, in its rate and volatility."""
    import sdeint

    times, shocks = np.linspace(0, 1, 30), _rng().normal(size=(29, 1)) * 0.18

    def f(x):
        drift, noise = (lambda y, t: -x[0] * y), (lambda y, t: x[1] * np.eye(1))
        return sdeint.itoEuler(drift, noise, np.ones(1), times, dW=shocks)[-1, 0]

    return f, np.array([1.3, 0.4])


def ruptures_cost():
    """Cost of a segmentation of a detrended signal, in the trend."""
    from ruptures.costs import CostL2

    signal, t = _rng().normal(size=40), np.linspace(0, 1, 40)

    def f(x):
        return CostL2().fit(signal - x[0] * t - x[1] * t**2).sum_of_costs([15, 40])

    return f, np.array([0.5, -0.3])


def pyamg_residual():
    """Residual norm of a Poisson problem, in the shape of a trial solution."""
    from pyamg.gallery import poisson
    from pyamg.util.linalg import norm

    matrix, t = poisson((20,), format="csr"), np.linspace(0, 1, 20)

    return lambda x: norm(matrix @ (x[0] * np.sin(x[1] * t)) - 0.01), np.array([0.5, 3.0])


def periodictable_scattering():
    """Neutron scattering length density of heavy water, in its density and the wavelength."""
    from periodictable import formula, nsf

    water = formula("D2O")

    return lambda x: nsf.neutron_sld(water, density=x[0], wavelength=x[1])[0], np.array([1.1, 4.7])


def opfunu_landscape():
    """Two named test functions."""
    from opfunu.name_based import Ackley01, Griewank

    first, second = Ackley01(ndim=4), Griewank(ndim=4)

    return lambda x: first.evaluate(x) + second.evaluate(x), np.array([0.3, -1.2, 2.1, 0.7])


def smt_borehole():
    """The borehole problem, which surrogates are tried on."""
    from smt.problems import WaterFlow

    problem = WaterFlow()
    middle = problem.xlimits.mean(axis=1)

    return lambda x: problem(x[None] * middle)[0, 0], np.linspace(0.95, 1.05, 8)


def pyloudnorm_gain():
    """Energy of a signal that is normalised to a peak and to a loudness."""
    from pyloudnorm import normalize

    sound = _rng().normal(size=60) * 0.05

    def f(x):
        return np.sum(normalize.loudness(normalize.peak(sound + x[0], x[1]), -20.0, x[2]) ** 2)

    return f, np.array([0.01, -12.0, -23.0])


def geopy_distance():
    """Great-circle distance from a point to three others."""
    from geopy.distance import great_circle

    towns = [(48.9, 2.3), (45.8, 4.8), (43.3, 5.4)]

    return lambda x: sum(great_circle((x[0], x[1]), t).km for t in towns), np.array([46.0, 3.0])


def pythermalcomfort_room():
    """Mean radiant and operative temperature of a room."""
    from pythermalcomfort import utilities

    def f(x):
        radiant = utilities.mean_radiant_tmp(x[0], x[1], x[2])
        return utilities.operative_tmp(x[1], radiant, x[2]) + utilities.p_sat(x[1]) / 1e3

    return f, np.array([27.0, 24.0, 0.3])


def openskill_match():
    """Chance that one player beats another, in their skills."""
    from openskill.models import PlackettLuce

    model = PlackettLuce()

    def f(x):
        teams = [[model.rating(mu=x[0], sigma=x[1])], [model.rating(mu=x[2], sigma=4.0)]]
        return model.predict_win(teams)[0]

    return f, np.array([27.0, 6.0, 24.0])


def dtaidistance_warping():
    """Warping distance between a fitted wave and a measured one."""
    from dtaidistance import dtw

    t = np.linspace(0, 3, 12)
    measured = np.sin(2 * t) + 0.1 * _rng().normal(size=12)

    return lambda x: dtw.distance(x[0] * np.sin(x[1] * t), measured), np.array([0.9, 1.7])


def pymcdm_ranking():
    """TOPSIS score of the first alternative, in the weights."""
    from pymcdm.methods import TOPSIS

    table, method, kinds = _rng().uniform(1, 9, (5, 3)), TOPSIS(), np.array([1, -1, 1])

    return lambda x: method(table, x / x.sum(), kinds)[0], np.array([0.5, 0.3, 0.4])


def ikpy_arm():
    """Distance of a planar arm's tip from a goal, in its joint angles."""
    from ikpy.chain import Chain
    from ikpy.link import URDFLink

    def link(name):
        return URDFLink(name, [1.0, 0, 0], [0, 0, 0], [0, 0, 1], use_symbolic_matrix=False)

    arm = Chain([link(name) for name in "abc"])

    def f(x):
        return np.sum((arm.forward_kinematics(x)[:3, 3] - np.array([1.5, 1.0, 0])) ** 2)

    return f, np.array([0.3, 0.6, -0.2])


def pybaselines_peak():
    """Misfit of a Gaussian peak, by the relative difference."""
    from pybaselines.utils import gaussian, relative_difference

    axis = np.linspace(-3, 3, 40)

    def f(x):
        return relative_difference(1 / (1 + axis**2), gaussian(axis, *x))

    return f, np.array([0.9, 0.1, 1.1])


def lightpipes_beam():
    """Intensity on the axis behind a lens, in the beam's waist and the focal length."""
    import LightPipes as optics

    def f(x):
        field = optics.GaussAperture(optics.Begin(0.01, 1e-6, 16), x[0] * 1e-3)
        return optics.Intensity(optics.Forvard(optics.Lens(field, x[1]), 2.0))[8, 8]

    return f, np.array([2.0, 8.0])
