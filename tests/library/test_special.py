"""scipy.special."""

import mpmath
import numpy as np
import pytest
from scipy import special as sp

import withgrad as wg
from tests.library.check import checks_of, sample
from withgrad.library import special_api  # noqa: F401
from withgrad.ops.elementwise import BY_FUNCTION

REAL, POSITIVE = np.array([-1.3, -0.2, 0.4, 1.1]), np.array([0.6, 1.3, 2.7, 3.4])
UNIT, OTHER = np.array([0.1, 0.35, 0.5, 0.85]), np.array([1.9, 0.7, 3.1, 1.2])
TABLE = np.random.default_rng(0).normal(size=(2, 3))


def each(names, *args):
    return [sample(getattr(sp, name), *args) for name in names.split()]


SAMPLES = [
    *each("expm1 exp2 exp10 cbrt cosm1 erf erfc erfi erfcx dawsn ndtr log_ndtr softplus", REAL),
    *each("gamma gammaln gammasgn psi i0e i1e", REAL),
    *each("expit log_expit exprel j0 j1 i0 i1", np.array([-1.3, 0.0, 0.01, 1.1])),
    *each("log1p entr loggamma y0 y1 k0 k1 k0e k1e exp1 expi factorial", POSITIVE),
    *each("logit erfinv erfcinv ndtri", UNIT),
    *each("ndtri_exp", -POSITIVE),
    *each("rgamma", np.array([-2.0, -0.5, 0.0, 1.5])),
    *each("log_ndtr", np.array([-200.0, -30.0, 40.0])),
    *each("xlogy xlog1py rel_entr kl_div beta betaln poch binom comb perm", POSITIVE, OTHER),
    sample(sp.binom, np.array([1.0, 2.0]), np.array([3.0, 1.0])).but(slope_tolerance=1e-3),
    *each("huber pseudo_huber", UNIT, REAL),
    *each("boxcox boxcox1p inv_boxcox inv_boxcox1p", UNIT, np.array([-0.5, 0.0, 0.02, 1.5])),
    *each("gammainc gammaincc", POSITIVE, OTHER),
    *each("gammaincinv gammainccinv stdtrit", POSITIVE, UNIT),
    *each("betainc betaincc betaincinv betainccinv", POSITIVE, OTHER, UNIT),
    *each("stdtr", POSITIVE, REAL),
    *each("jv yv jve yve iv ive kv kve struve modstruve powm1 agm elliprc", OTHER, POSITIVE),
    *each("chdtr chdtrc", OTHER, POSITIVE),
    *each("zeta", OTHER + 1, POSITIVE),
    *each("chdtri ellipkinc ellipeinc", OTHER, UNIT),
    *each("sindg cosdg tandg cotdg wrightomega zetac airy sici shichi fresnel", REAL),
    *each("spence ellipkm1 lambertw", POSITIVE),
    *each("gdtr gdtrc fdtr fdtrc fdtri chndtr nctdtr voigt_profile", POSITIVE, OTHER, UNIT),
    *each("elliprd elliprf elliprg", POSITIVE, OTHER, UNIT),
    *each("elliprj", POSITIVE, OTHER, UNIT, 2.0),
    *each("bdtr bdtrc nbdtr nbdtrc lpmv", 2, 5, UNIT),
    *each("pdtr pdtrc spherical_kn eval_laguerre", np.arange(4), POSITIVE),
    *each("spherical_jn spherical_yn spherical_in eval_legendre", np.arange(4), REAL),
    *each("eval_chebyt eval_chebyu eval_hermite eval_hermitenorm", np.arange(4), REAL),
    *each("eval_genlaguerre eval_gegenbauer", np.arange(4), OTHER, REAL),
    sample(sp.eval_jacobi, np.arange(4), OTHER, POSITIVE, REAL),
    sample(sp.spherical_yn, np.arange(4), POSITIVE + 1, derivative=True),
    *each("jn yn kn", 2, POSITIVE),
    *each("ellipk ellipe", np.array([-0.5, 0.0, 0.8])),
    sample(sp.owens_t, REAL, OTHER),
    sample(sp.expn, np.arange(4), POSITIVE),
    sample(sp.hyp0f1, OTHER, REAL),
    sample(sp.hyp1f1, POSITIVE, OTHER, REAL),
    sample(sp.hyperu, POSITIVE, OTHER, UNIT),
    sample(sp.hyp2f1, POSITIVE, 1, OTHER, UNIT),
    sample(np.i0, REAL),
    sample(sp.polygamma, np.arange(4), POSITIVE),
    sample(sp.multigammaln, POSITIVE + 1, 3),
    sample(sp.factorial, 5, exact=True),
    sample(sp.comb, 5, 2, exact=True, repetition=True),
    sample(sp.logsumexp, TABLE),
    sample(sp.logsumexp, TABLE + 800, axis=1, keepdims=True).but(float32=False),
    sample(sp.logsumexp, TABLE, 0, REAL[:3], return_sign=True),
    sample(sp.logsumexp, REAL, b=np.array([0.0, 1.0, 2.0, 0.5])),
    sample(lambda x: sp.logsumexp(x + np.array([[-np.inf], [0]], x.dtype), 1), TABLE),
    *each("softmax log_softmax", TABLE),
    *each("softmax log_softmax", TABLE, -1),
]

test_eager, test_compiled = checks_of(SAMPLES)


@pytest.mark.parametrize(
    "op",
    [
        op
        for ufunc, op in BY_FUNCTION.items()
        if getattr(sp, ufunc.__name__, None) is ufunc and op.expansion
    ],
    ids=lambda op: op.name,
)
@pytest.mark.filterwarnings("ignore:non-integer arg n")
def test_expansions_agree_at_the_edges(op):
    edges = np.array([-np.inf, -800, -1, -1e-9, 0, 1e-300, 0.3, 1, 40, 800, np.inf, np.nan])
    operands = np.meshgrid(*[edges] * op.function.nin)
    rounding = 1e-11 if op.name.startswith("bdtr") else 1e-14  # SciPy's own, in far tails
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(op.expansion(*operands), op.function(*operands), rounding)


@pytest.mark.parametrize(
    "a, x", [(0.01, 0.5), (0.5, 1e-8), (3, 2), (3, 80), (400, 380), (400, 100)]
)
def test_gammainc_shape_slope_has_ten_digits(a, x):
    with mpmath.workdps(200):
        exact = mpmath.diff(lambda s: mpmath.gammainc(s, 0, x, regularized=True), a, h=1e-20)
    np.testing.assert_allclose(wg.grad(sp.gammainc)(float(a), x), float(exact), 1e-10)


@pytest.mark.parametrize("a, b, x", [(0.05, 2, 0.3), (2, 3, 1e-6), (2, 30, 0.9), (200, 300, 0.41)])
def test_betainc_shape_slopes_have_ten_digits(a, b, x):
    with mpmath.workdps(100):
        exact = [
            float(
                mpmath.diff(lambda s, t: mpmath.betainc(s, t, 0, x, True), (a, b), order, h=1e-20)
            )
            for order in [(1, 0), (0, 1)]
        ]
    np.testing.assert_allclose(wg.grad(sp.betainc, (0, 1))(float(a), float(b), x), exact, 1e-10)


@pytest.mark.parametrize(
    "ours, exact, point",
    [
        (sp.kv, mpmath.besselk, (2.0, 1e-3)),
        (sp.jv, mpmath.besselj, (40.5, 30.0)),
        (sp.hyp1f1, mpmath.hyp1f1, (0.5, -1.01, 12.0)),
        (sp.hyp2f1, mpmath.hyp2f1, (3.2, 1.6, 4.2, 0.97)),
    ],
)
def test_slopes_in_parameters_have_nine_digits(ours, exact, point):
    places = tuple(range(len(point)))
    with mpmath.workdps(40):
        want = [float(mpmath.diff(exact, point, [int(k == p) for k in places])) for p in places]
    np.testing.assert_allclose(wg.grad(ours, places)(*point), want, 1e-9)


@pytest.mark.parametrize("function", [sp.erf, sp.erfc, sp.erfcx, sp.ndtr, sp.log_ndtr])
def test_compiled_error_functions_are_accurate(function):
    sizes = np.concatenate([np.linspace(0, 26, 4001), np.geomspace(1e-300, 1e150, 500)])
    x = np.concatenate([-sizes, sizes])
    found = wg.jit(lambda x: function(x))(x)
    np.testing.assert_allclose(found, function(x), 2e-13, 1e-305)
    central = abs(x) < 3
    np.testing.assert_allclose(found[central], function(x[central]), 5e-15)
    assert found[0] == function(0.0)


def test_an_incomplete_elliptic_integral_near_the_end_of_its_modulus():
    s, m = np.sin(1.0), 0.99
    expected = s**3 * sp.elliprd(1 - s * s, 1.0, 1 - m * s * s) / 6
    assert wg.grad(lambda m: sp.ellipkinc(1.0, m))(m) == pytest.approx(expected, 1e-8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tail", [sp.bdtr, sp.bdtrc])
def test_binomial_tails_are_scipys_and_do_not_warn_of_a_whole_count(tail):
    k, n, p = np.meshgrid(
        [-1.0, 0, 2.5, 5, 6, np.nan], [-1, 0, 5, 400], [-0.1, 0, 1e-9, 0.3, 1, 1.1, np.nan]
    )
    np.testing.assert_allclose(wg.jit(lambda *given: tail(*given))(k, n, p), tail(k, n, p), 1e-11)
