"""The third batch of programs. Each public function returns an objective and a point."""

import numpy as np


def pykrige_variogram():
    """Misfit of a spherical and an exponential variogram."""
    from pykrige import variogram_models as models

    lags = np.linspace(0.1, 5, 20)

    def f(x):
        curve = models.spherical_variogram_model(x, lags)
        return np.sum((curve + models.exponential_variogram_model(x, lags) - np.sqrt(lags)) ** 2)

    return f, np.array([1.2, 3.1, 0.1])


def ht_exchanger():
    """Duty of a counterflow heat exchanger, in the flows and the conductance."""
    from ht import effectiveness_NTU_method

    def f(x):
        return effectiveness_NTU_method(
            x[0], x[1], 1860.0, 1900.0, subtype="counterflow", Tci=15.0, Thi=130.0, UA=x[2]
        )["Q"]

    return f, np.array([5.2, 1.45, 3041.0])


def chemicals_flash():
    """Vapour fraction of a mixture with Antoine vapour pressures, in temperature and pressure."""
    from chemicals import Antoine, Rachford_Rice_solution

    constants = [(8.97, 1064.8, -41.1), (9.05, 1327.6, -55.5), (8.99, 1203.8, -53.2)]

    def f(x):
        ratios = [Antoine(x[0], *row) / x[1] for row in constants]
        return Rachford_Rice_solution([0.4, 0.3, 0.3], ratios)[0]

    return f, np.array([345.0, 1.0e5])


def ase_lennard_jones():
    """Energy of a small cluster, in the parameters of its Lennard-Jones potential."""
    from ase import Atoms
    from ase.calculators.lj import LennardJones

    positions = np.random.default_rng(0).normal(size=(5, 3)) * 1.3

    def f(x):
        atoms = Atoms("Ar5", positions=positions)
        atoms.calc = LennardJones(epsilon=x[0], sigma=x[1], rc=10.0)
        return atoms.get_potential_energy()

    return f, np.array([0.8, 0.9])


def geographiclib_meeting_point():
    """Total geodesic distance to three cities, in the latitude and longitude."""
    from geographiclib.geodesic import Geodesic

    cities = [(48.9, 2.3), (40.4, -3.7), (52.5, 13.4)]

    def f(x):
        return sum(Geodesic.WGS84.Inverse(x[0], x[1], *city)["s12"] for city in cities)

    return f, np.array([45.0, 6.0])


def iminuit_least_squares():
    """A robust least-squares cost of an exponential decay."""
    from iminuit.cost import LeastSquares

    t = np.linspace(0, 3, 25)
    cost = LeastSquares(t, np.exp(-t), 0.1, lambda t, a, k: a * np.exp(-k * t))

    def f(x):
        return cost(x[0], x[1])

    return f, np.array([1.2, 0.8])


def pastas_response():
    """Misfit of the step response of a groundwater model."""
    from pastas.rfunc import Gamma

    response = Gamma()

    def f(x):
        return np.sum((response.step(x, maxtmax=40) - 1.0) ** 2)

    return f, np.array([1.5, 1.8, 30.0])


def colour_difference():
    """CIEDE2000 difference of a colour from a target, in its XYZ coordinates."""
    import colour

    target = np.array([55.0, 20.0, -12.0])

    def f(x):
        return colour.delta_E(colour.XYZ_to_Lab(x), target)

    return f, np.array([0.25, 0.2, 0.12])


def pymoo_welded_beam():
    """Penalised cost of the welded-beam design problem."""
    from pymoo.problems import get_problem

    problem = get_problem("welded_beam")

    def f(x):
        out = {}
        problem._evaluate(x[None], out)
        return out["F"][0, 0] + np.sum(out["G"] ** 2)

    return f, np.array([0.4, 5.0, 8.0, 0.5])


def windpowerlib_power():
    """Energy of a turbine, in its hub height and the roughness length."""
    from windpowerlib import power_output, wind_speed

    measured = np.random.default_rng(0).uniform(2, 11, 40)
    speeds, power = np.linspace(0, 25, 11), np.minimum(np.linspace(0, 25, 11) ** 3, 2000)

    def f(x):
        at_hub = wind_speed.logarithmic_profile(measured, 10, x[0], x[1])
        return np.sum(power_output.power_curve(at_hub, speeds, power))

    return f, np.array([100.0, 0.15])


def girth_reliability():
    """Cronbach's alpha of a test, in the weights of its items."""
    from girth.common.cronbach_alpha import cronbach_alpha

    rng = np.random.default_rng(0)
    scores = rng.normal(size=30) + rng.normal(size=(4, 30))

    return lambda x: cronbach_alpha(x[:, None] * scores), np.array([0.9, 1.1, 1.3, 0.7])


def hydroeval_kge():
    """Kling-Gupta efficiency of a recession curve."""
    import hydroeval

    days = np.arange(30.0)
    flow = 5 * np.exp(-days / 9) + 0.1 * np.sin(days) + 1

    def f(x):
        return hydroeval.evaluator(hydroeval.kge, x[0] * np.exp(-days / x[1]) + x[2], flow)[0, 0]

    return f, np.array([4.0, 7.0, 0.8])
