"""Complex arguments, results and derivatives; branch cuts; and what is refused."""

import numpy as np
import pytest

import withgrad as wg

MODES = pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
Z = np.array([[1 + 2j, -0.5j, 3], [0.3 - 1j, 2 + 2j, -1 + 0.1j]])
GLOBAL = 2 - 1j


def assert_same(found, expected, rtol=1e-13):
    assert type(found) is type(expected) and np.result_type(found) == np.result_type(expected)
    np.testing.assert_allclose(found, expected, rtol)


def tracked(f, x):
    return wg.vjp(f, x)[0]


@MODES
@pytest.mark.parametrize("z", [3 + 4j, np.complex64(3 + 4j), Z, Z.T[::2], Z.astype("c8")])
def test_a_step_against_the_gradient_descends(mode, z):
    gradient = mode(wg.grad(lambda p: np.sum(abs(p["z"] - GLOBAL) ** 2) * p["x"]))(
        {"z": z, "x": 1.0}
    )
    assert gradient["z"].dtype == np.result_type(z)
    np.testing.assert_allclose(gradient["z"], 2 * (z - GLOBAL), 1e-6)


@MODES
def test_tangents_cotangents_and_jacobians(mode):
    def derivatives(z, v):
        with wg.gradient(z) as Q:
            e = np.sum(Q * Q).real
        return [
            wg.jvp(np.sin, (z,), (v,))[1],
            wg.vjp(np.sin, z)[1](v)[0],
            wg.jacobian(lambda t: np.exp(t * z))(0.5),
            wg.jacobian(lambda w: w.imag)(z),
            wg.hvp(lambda w: np.sum(w**3).real)(z, v),
            wg.gradient_of(e, Q),
            wg.grad(lambda w: np.sum(w * wg.no_gradient(w)).real)(z),
        ]

    z, v = Z
    expected = np.cos(z) * v, np.cos(z).conj() * v, z * np.exp(z / 2), 1j * np.eye(3)
    expected += (6 * z * v).conj(), 2 * z.conj(), z.conj()
    for found, wanted in zip(mode(derivatives)(z, v), expected, strict=True):
        assert_same(found, wanted)


def test_arguments_are_read_afresh_and_written_in_place():
    def rotate(z, turn):
        z[0] *= turn
        z.imag[1] = 0
        return z, z[0, 0] * GLOBAL, turn**2, abs(turn)

    compiled = wg.jit(rotate)
    for turn, layout in (1j, np.array), (2 - 1j, np.array), (1j, np.asfortranarray):
        ours, theirs = layout(Z.copy()), Z.copy()
        found = compiled(ours, turn)
        assert found[0] is ours
        for part, wanted in zip(found, rotate(theirs, turn)):
            assert_same(part, wanted)


def on_cuts(z):
    ufuncs = np.sqrt, np.log, np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh
    return np.array([f(z) for f in ufuncs] + [np.sqrt(-1.0 * z), np.sqrt(1.0 - z), z**0.3])


def at_extremes(z):
    return np.array([z / (z + z.real), abs(z), np.sqrt(z), np.log(z), np.tanh(z), np.sign(z)])


@pytest.mark.parametrize("run", [tracked, lambda f, z: wg.jit(f)(z)], ids=["eager", "compiled"])
def test_branch_cuts_signed_zeros_and_extremes(run):
    axes = [(x, zero) for x in (-2.0, -0.5, 0.5, 2.0) for zero in (0.0, -0.0)]
    z = np.array([complex(*point) for x, zero in axes for point in ((x, zero), (zero, x))])
    np.testing.assert_allclose(run(on_cuts, z), on_cuts(z), 1e-14, 1e-15)
    z = np.array([1e300 + 1e300j, 1e-300 - 3e-300j, -1e200 + 1j, 800 + 0j, 1e-170j])
    np.testing.assert_allclose(run(at_extremes, z), at_extremes(z), 1e-14)


@MODES
def test_derivatives_on_the_axes(mode):
    def f(z):
        return np.sum(np.sqrt(z) + 1 / z + np.tanh(z) + (z - 2) ** np.arange(4)).real

    z = np.array([2, 2, 0.5j * np.pi + 1, -4 + 0j])
    slope = 0.5 / np.sqrt(z) - z**-2 + np.cosh(z) ** -2 + [0, 1, 2 * (z[2] - 2), 108]
    np.testing.assert_allclose(mode(wg.grad(f))(z), slope.conj(), 1e-12)


@MODES
def test_the_curvature_of_a_squared_size_at_zero(mode):
    hessian = mode(wg.hessian(lambda x: abs(x[0] + 2j * x[1]) ** 2))(np.zeros(2))
    np.testing.assert_allclose(hessian, np.diag([2.0, 8.0]), atol=1e-6)


@MODES
def test_complex_numbers_are_ordered_as_numpy_orders_them(mode):
    slope = mode(wg.grad(lambda x: np.sum(x * Z > 0) * x))(0.7)
    assert slope == np.sum(0.7 * Z > 0) > 0


def written_into_reals(x):
    out = np.zeros(2)
    out[0] = 1j * x
    return out[0]


@MODES
@pytest.mark.parametrize(
    "f",
    [
        lambda x: 1j * x,
        written_into_reals,
        lambda x: (x * Z).astype(float).sum(),
        lambda x: np.median(x * Z).real,
        lambda x: np.max([1j * x, 2.0]).real,
        lambda x: np.cov(x * Z)[0, 1].real,
        lambda x: (x * Z).clip(0, 1).sum().real,
        lambda x: wg.jacobian(np.sin)(x * Z).sum().real,
    ],
)
def test_what_is_not_known_to_be_right_is_refused(mode, f):
    with pytest.raises((TypeError, wg.CompileError), match="complex"):
        mode(wg.grad(f))(0.5)


@MODES
def test_pythons_numbers_raise_as_they_do(mode):
    with pytest.raises(ZeroDivisionError):
        mode(wg.grad(lambda x: abs(1 / (x * 1j))))(0.0)


@MODES
def test_a_repeated_root_is_refused(mode):
    with pytest.raises(TypeError, match="repeated root"):
        mode(wg.grad(lambda p: np.max(np.roots(p).real)))(np.array([1.0, 2.0, 1.0]))


def transforms(x):
    spectrum = np.fft.rfft(x, axis=0)
    return np.fft.fft(x, axis=0), spectrum, np.fft.irfft(spectrum * (1 + 2j), len(x), 0)


@pytest.mark.parametrize("shape", [(1,), (15,), (34,), (112, 2)])
def test_compiled_transforms_of_each_radix(shape):
    x = np.random.default_rng(0).normal(size=shape)
    for found, wanted in zip(wg.jit(transforms)(x), transforms(x)):
        np.testing.assert_allclose(found, wanted, 0, 1e-14 * np.max(abs(wanted)))


def test_a_transform_whose_length_depends_on_the_data():
    def f(x):
        return np.sum(abs(np.fft.irfft(np.fft.rfft(x[x > 0]) ** 2)) ** 3)

    x = np.sin(np.arange(12.0))
    np.testing.assert_allclose(wg.jit(wg.grad(f))(x), wg.grad(f)(x))


def test_fits_and_checks_use_both_parts():
    fit = wg.least_squares(lambda x: x[0] * np.array([1j, 1]) - 2j, np.zeros(1))
    np.testing.assert_allclose(fit.params, [1.0])
    with pytest.raises(TypeError, match="complex"):
        wg.minimize(lambda x: (x[0] - 1j) ** 2, np.ones(1))
    with pytest.raises(AssertionError, match=r"\.imag"):
        wg.check_gradient(lambda z: z.real + wg.no_gradient(z.imag), 1 + 2j)
