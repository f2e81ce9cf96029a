"""scipy.stats."""

import numpy as np
import pytest
from scipy import stats

import withgrad as wg
from tests.library.check import checks_of, constant, sample
from withgrad.library.stats_api import FAMILIES, Distribution, methods_of

SHAPES = {
    **{name: (2.6,) * len(family.shapes) for name, family in FAMILIES.items()},
    "lognorm": (0.7,),
    "beta": (2.6, 1.4),
    "truncnorm": (-0.4, 1.7),
    "bernoulli": (0.3,),
    "binom": (5, 0.3),
    "nbinom": (2.6, 0.4),
    "geom": (0.3,),
    "betabinom": (5, 2.6, 1.4),
    "genpareto": (0.2,),
    "genextreme": (0.2,),
    "gompertz": (0.3,),
}
SLOW_TO_COMPILE = {"fisk", "genextreme", "genpareto", "gompertz", "invgauss"}
POINTS, COUNTS, LEVELS = (
    np.array([-0.7, 0.5, 1.2, 2.9]),
    np.arange(-1, 7),
    np.array([0.05, 0.45, 0.8]),
)


def methods_taking(name, *arguments):
    return [m for m, argument in methods_of(FAMILIES[name]).items() if argument in arguments]


def by_argument(name):
    """The methods that take a point, those that take a probability, and the rest."""
    return [methods_taking(name, *kind) for kind in [("x", "k"), ("q", "confidence"), (None,)]]


def every_method(name):
    """One sample per family, which keeps compile time down."""
    family, (at_points, at_levels, summaries) = getattr(stats, name), by_argument(name)

    def evaluate(x, q, *parameters):
        return (
            [getattr(family, method)(x, *parameters) for method in at_points],
            [getattr(family, method)(q, *parameters) for method in at_levels],
            [getattr(family, method)(*parameters) for method in summaries],
            getattr(family(*parameters), at_points[-1])(x),
        )

    evaluate.__name__ = name
    points, place = (COUNTS, ()) if FAMILIES[name].discrete else (POINTS, (0.1, 1.3))
    order = 0 if name in SLOW_TO_COMPILE else 1
    return sample(evaluate, points, LEVELS, *SHAPES[name], *place).but(compiled_order=order)


def frozen_elsewhere(name, x, *parameters):
    frozen, (at_points, at_levels, summaries) = getattr(stats, name)(*parameters), by_argument(name)

    def evaluate(x, q):
        return (
            [getattr(frozen, method)(x) for method in at_points],
            [getattr(frozen, method)(q) for method in at_levels],
            [getattr(frozen, method)() for method in summaries],
        )

    return sample(evaluate, x, LEVELS)


def both_densities(original, name, *args):
    def evaluate(x, *parameters):
        frozen = getattr(original(*parameters), name)(x)
        return frozen, [getattr(original, m)(x, *parameters) for m in (name, "log" + name)]

    return sample(evaluate, *args)


rng = np.random.default_rng(0)
MEAN, ROWS, ROOT = rng.normal(size=3), rng.normal(size=(4, 3)), rng.normal(size=(3, 2))
COV, ALPHA = ROOT @ ROOT.T + np.eye(3), np.array([0.8, 2.0, 3.5])
normal, dirichlet = stats.multivariate_normal, stats.dirichlet
NORMAL, DIRICHLET = normal(MEAN, COV), dirichlet(ALPHA)

SAMPLES = [
    *[every_method(name) for name in FAMILIES],
    frozen_elsewhere("gamma", POINTS, 2.5, 0.0, 2.0),
    frozen_elsewhere("poisson", COUNTS, 2.5),
    sample(stats.norm.logpdf, x=POINTS, scale=1 + LEVELS[:, None]),
    sample(stats.truncnorm.logpdf, POINTS + 9, 8.0, constant(np.inf)),
    sample(lambda s, x: stats.t(df=4, scale=s).logpdf(x), 1.5, POINTS),
    sample(normal.logpdf, ROWS, MEAN, COV),
    sample(normal.logpdf, POINTS, 0.3, 2.0),
    sample(normal.pdf, ROWS[0], MEAN, ALPHA),
    sample(lambda z, r: normal.logpdf(r @ z, cov=r @ r.T, allow_singular=True), MEAN[:2], ROOT).but(
        float32=False
    ),
    sample(normal.entropy, MEAN, COV),
    sample(lambda m, c, x: normal(m, c).logpdf(x), MEAN, COV, ROWS[0]),
    sample(lambda x: (NORMAL.logpdf(x), NORMAL.pdf(x)), ROWS),
    sample(dirichlet.logpdf, np.array([0.25, 0.5]), ALPHA),
    sample(dirichlet.pdf, constant(np.array([[0.2, 0.1], [0.3, 0.1], [0.5, 0.8]])), ALPHA),
    *[sample(summary, ALPHA) for summary in (dirichlet.entropy, dirichlet.mean, dirichlet.var)],
    sample(lambda a: dirichlet(a).entropy(), ALPHA),
    sample(lambda x: (DIRICHLET.logpdf(x), DIRICHLET.pdf(x)), np.array([0.25, 0.5])),
    frozen_elsewhere("bernoulli", COUNTS, 0.3).but(compiled_order=0),
    sample(stats.genextreme.logpdf, POINTS, 0.0),
    sample(stats.genpareto.logsf, POINTS, 0.0),
    *[
        both_densities(*given).but(compiled_order=0)
        for given in [
            (stats.multivariate_t, "pdf", ROWS, MEAN, COV, 3.5),
            (stats.wishart, "pdf", constant(COV), 4.5, ALPHA),
            (stats.invwishart, "pdf", COV, 4.5, constant(COV @ COV)),
            (
                stats.multinomial,
                "pmf",
                np.array([[1, 2, 0], [1, 1, 2]]),
                3,
                constant([0.2, 0.3, 0.5]),
            ),
        ]
    ],
    *[
        summary.but(compiled_order=0)
        for summary in [
            sample(stats.entropy, ROWS**2, base=2, axis=1),
            sample(stats.entropy, ALPHA, LEVELS),
            sample(stats.gmean, ROWS**2),
            sample(stats.hmean, ALPHA, weights=LEVELS),
            sample(stats.trim_mean, ROWS, constant(0.3)),
            sample(stats.sem, ROWS, axis=None),
            sample(stats.iqr, ROWS, 0),
            sample(stats.median_abs_deviation, ROWS, 1, scale="normal"),
            sample(stats.zscore, ROWS, 1, 1),
            sample(stats.skew, ROWS, bias=False),
            sample(stats.kurtosis, ROWS, None, False, False),
            sample(lambda x, y: tuple(stats.pearsonr(x, y)), POINTS, ROWS[:, 0]),
            sample(lambda x: stats.rankdata(np.round(x)), ROWS),
            sample(stats.boxcox, ALPHA, 0.3),
        ]
    ],
]

test_eager, test_compiled = checks_of(SAMPLES)


@pytest.mark.parametrize("name", FAMILIES)
def test_edges_and_invalid_parameters_match_scipy(name):
    x = np.array([-np.inf, -1, 0, 0.5, 1, 2, 5, 6, np.nan])[:, None]
    q = np.array([-0.1, 0, 1e-9, 0.5, 1, 1.1, np.nan])[:, None]
    shapes = [np.array([value, -1, np.nan, value]) for value in SHAPES[name]]
    keywords = {} if FAMILIES[name].discrete else {"scale": np.array([1, 1, 1, -1])}
    ours, theirs = Distribution(name, shapes, keywords), getattr(stats, name)(*shapes, **keywords)
    calls = [(m, x[1:] if "p" in m else x) for m in methods_taking(name, "x", "k")]
    calls += [(m, q) for m in methods_taking(name, "q")]
    with np.errstate(all="ignore"):
        for method, *args in calls + [(m,) for m in methods_taking(name, None)]:
            found, expected = getattr(ours, method)(*args), getattr(theirs, method)(*args)
            if method == "logcdf":  # SciPy forgets invalid parameters above a discrete support
                expected = np.where(np.isnan(theirs.cdf(*args)), np.nan, expected)
            np.testing.assert_allclose(found, expected, 1e-7, 1e-14, err_msg=method)


@pytest.mark.filterwarnings("error")
def test_points_outside_the_support_leave_the_gradient_alone():
    def loss(s, x):
        return np.sum(np.where(x > 0, stats.lognorm.logpdf(x, s), 0.0))

    assert wg.grad(loss)(0.7, POINTS) == pytest.approx(wg.grad(loss)(0.7, POINTS[1:]))


def test_a_distribution_is_not_taken_for_another_of_its_class():
    with pytest.raises(TypeError, match="vonmises_line"):
        wg.grad(lambda kappa: stats.vonmises_line.logpdf(4.0, kappa))(1.0)
