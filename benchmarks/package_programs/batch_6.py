"""The sixth batch of programs. Each public function returns an objective and a point."""

import numpy as np


def _rng():
    return np.random.default_rng(0)


def thermo_activity():
    """Misfit of NRTL and Wilson activity coefficients, in the interaction parameters."""
    from thermo.nrtl import NRTL_gammas
    from thermo.wilson import Wilson_gammas

    def f(x):
        a = NRTL_gammas([0.3, 0.7], [[0, x[0]], [x[1], 0]], [[0, 0.3], [0.3, 0]])
        b = Wilson_gammas([0.3, 0.7], [[1, x[2]], [x[3], 1]])
        return (a[0] - 1.9) ** 2 + (a[1] - 1.1) ** 2 + (b[0] - 1.9) ** 2

    return f, np.array([0.2, 1.9, 0.15, 0.9])


def networkx_modularity():
    """Modularity and one shortest path of a small graph, in the weights of its edges."""
    import networkx as nx

    edges = [(0, 1), (1, 2), (0, 2), (2, 3), (3, 4)]

    def f(x):
        graph = nx.Graph()
        graph.add_weighted_edges_from([(a, b, w) for (a, b), w in zip(edges, x)])
        split = nx.community.modularity(graph, [{0, 1, 2}, {3, 4}])
        return split + nx.dijkstra_path_length(graph, 0, 4)

    return f, np.array([1.0, 0.7, 2.2, 0.4, 1.3])


def lmoments_extremes():
    """Misfit of the L-moments of a generalised extreme-value distribution."""
    from lmoments3 import distr

    def f(x):
        moments = distr.gev.lmom_ratios(nmom=4, c=x[0], loc=x[1], scale=x[2])
        return np.sum((np.array(moments) - np.array([3.0, 0.8, 0.15, 0.1])) ** 2)

    return f, np.array([0.1, 2.5, 1.2])


def pyswarms_landscapes():
    """Three test functions for particle swarms."""
    from pyswarms.utils.functions import single_obj as tests

    def f(x):
        swarm = x.reshape(2, 2)
        return np.sum(tests.ackley(swarm) + tests.beale(swarm) + tests.levi(swarm))

    return f, np.array([0.4, -0.7, 1.3, 0.2])


def boule_gravity():
    """Misfit of normal gravity, in the latitude and height."""
    import boule

    return lambda x: boule.WGS84.normal_gravity((None, x[0], x[1])), np.array([42.0, 1500.0])


def pyhf_counts():
    """Log likelihood of a counting experiment with an uncertain background."""
    import pyhf

    model = pyhf.simplemodels.uncorrelated_background([12.0, 11.0], [50.0, 52.0], [3.0, 7.0])
    data = [51.0, 48.0, *model.config.auxdata]

    return lambda x: model.logpdf(x, data)[0], np.array([0.8, 1.05, 0.95])


def pingouin_power():
    """Effect size of a shifted and scaled sample, and a corrected correlation."""
    import pingouin

    a, b = _rng().normal(size=(2, 30))

    def f(x):
        size = pingouin.compute_effsize(a * x[0] + x[1], b, eftype="hedges")
        return size + pingouin.convert_effsize(x[1], "cohen", "AUC")

    return f, np.array([1.2, 0.4])


def dust_extinction_curve():
    """Misfit of two extinction laws, in their shape parameters."""
    from dust_extinction.parameter_averages import CCM89
    from dust_extinction.shapes import FM90

    waves, law, bump = np.linspace(3.5, 7.5, 15), CCM89(), FM90()

    def f(x):
        return np.sum((law.evaluate(waves, x[0]) - bump.evaluate(waves, *x[1:]) / 3) ** 2)

    return f, np.array([3.1, 0.1, 0.7, 3.2, 0.4, 4.6, 1.0])


def pytransform3d_screw():
    """Misfit of points under a motion in exponential coordinates."""
    from pytransform3d import transformations as moves

    points, target = _rng().normal(size=(2, 6, 3))

    def f(x):
        pose = moves.transform_from_exponential_coordinates(x)
        return np.sum((moves.transform(pose, moves.vectors_to_points(points))[:, :3] - target) ** 2)

    return f, np.array([0.3, -0.2, 0.5, 1.0, 0.4, -0.6])


def utm_location():
    """Distance on the map from a surveyed point, in the latitude and longitude."""
    import utm

    def f(x):
        east, north, _, _ = utm.from_latlon(x[0], x[1])
        return np.hypot(east - 395000, north - 5673000)

    return f, np.array([51.0, 7.4])


def haversine_depot():
    """Total distance from a depot to four towns."""
    from haversine import haversine

    towns = [(48.9, 2.3), (45.8, 4.8), (43.3, 5.4), (47.2, -1.6)]

    return lambda x: sum(haversine((x[0], x[1]), town) for town in towns), np.array([46.0, 3.0])


def findiff_energy():
    """Bending energy of a sampled curve, in its shape."""
    from findiff import Diff

    t = np.linspace(0, 1, 30)
    second = Diff(0, t[1]) ** 2

    return lambda x: np.sum(second(x[0] * np.sin(x[1] * t)) ** 2), np.array([0.8, 3.0])


def geomdl_spline():
    """Misfit of a B-spline curve, in two of its control points."""
    from geomdl import BSpline

    def f(x):
        curve = BSpline.Curve()
        curve.degree = 2
        curve.ctrlpts = [[0.0, 0.0], [x[0], x[1]], [x[2], x[3]], [3.0, 0.0]]
        curve.knotvector = [0, 0, 0, 0.5, 1, 1, 1]
        return sum((p[1] - np.sin(p[0])) ** 2 for p in curve.evaluate_list([0.2, 0.4, 0.7]))

    return f, np.array([0.8, 1.0, 2.1, 1.2])


def tensorly_factors():
    """Misfit of a rank-two tensor, in one of its factors."""
    import tensorly

    data, (b, c) = _rng().normal(size=(3, 4, 4)), _rng().normal(size=(2, 4, 2))

    def f(x):
        return tensorly.norm(tensorly.cp_to_tensor((np.ones(2), [x.reshape(3, 2), b, c])) - data)

    return f, np.linspace(-0.8, 1.1, 6)


def pot_sinkhorn():
    """Entropic transport cost between two clouds, in the shift of one."""
    import ot

    source, target = _rng().normal(size=(2, 6, 2))
    weights = np.full(6, 1 / 6)

    def f(x):
        return ot.sinkhorn2(weights, weights, ot.dist(source + x, target), 1.0, stopThr=1e-13)

    return f, np.array([0.3, -0.2])


def similaritymeasures_curves():
    """Frechet distance and area between a fitted curve and a measured one."""
    import similaritymeasures as measures

    t = np.linspace(0, 1, 8)
    measured = np.column_stack([t, np.sqrt(t + 0.1)])

    def f(x):
        curve = np.column_stack([t, x[0] * t**2 + x[1]])
        return measures.frechet_dist(curve, measured) + measures.dtw(curve, measured)[0]

    return f, np.array([0.9, 0.2])


def chempy_kinetics():
    """Misfit of Arrhenius rates and of a Debye-Huckel activity."""
    from chempy.electrolytes import extended_log_gamma
    from chempy.kinetics.arrhenius import ArrheniusParam

    kelvins = np.linspace(290, 340, 8)

    def f(x):
        rates = ArrheniusParam(x[0], x[1])(kelvins)
        return np.sum((np.log(rates) + 3) ** 2) + extended_log_gamma(0.1, 2, x[2], 1.17, 3.3)

    return f, np.array([1e7, 5e4, 0.6])


def skfuzzy_membership():
    """Centroid of two merged membership functions, in their centres and widths."""
    import skfuzzy

    axis = np.linspace(0, 10, 25)

    def f(x):
        merged = np.fmax(skfuzzy.gaussmf(axis, x[0], x[1]), skfuzzy.gbellmf(axis, 2.0, 3, x[2]))
        return skfuzzy.defuzz(axis, merged, "centroid")

    return f, np.array([3.1, 1.2, 7.3])


def catsim_ability():
    """Log likelihood and information of a test under a four-parameter item model."""
    from catsim import irt

    rng = _rng()
    items = np.column_stack([rng.uniform(0.7, 2, 10), rng.normal(size=10), [[0.1, 0.98]] * 10])
    answers = [bool(k % 3) for k in range(10)]

    def f(x):
        return irt.log_likelihood(x[0], answers, items) + irt.test_info(x[0], items)

    return f, np.array([0.4])


def astral_elevation():
    """Height of the sun at one moment, in the observer's latitude and longitude."""
    import datetime

    from astral import Observer, sun

    moment = datetime.datetime(2024, 5, 3, 10, 30, tzinfo=datetime.UTC)

    return lambda x: sun.elevation(Observer(x[0], x[1]), moment), np.array([48.0, 11.0])
