"""Programs on complex values, as users write them."""

import cmath

import numpy as np
import pytest
import scipy.fft
from scipy import linalg, signal, special

import withgrad as wg
from tests.judge import slope

X = np.array([0.7, 1.3, 0.4, 0.9])
OMEGA = np.geomspace(0.01, 1e4, 40)
PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
GRID = np.linspace(-4, 4, 24, endpoint=False)
IMAGE = np.random.default_rng(0).normal(size=(6, 10))


def impedance(p):
    s = 1j * OMEGA
    root = np.sqrt(s * p[3] * 100)
    z = p[0] + 1 / (1 / p[1] + s ** (0.9 * p[0]) * p[2]) + np.tanh(root) / root
    return np.sum(np.abs(z - (1 - 0.2j)) ** 2) + np.sum(np.angle(z, deg=True)) / 100


def pulses(p):
    state = np.array([1, 0], dtype=complex)
    for k in range(12):
        hamiltonian = p[k % 4] * PAULI[0] + np.sin(k) * PAULI[1] + 0.3 * PAULI[2]
        state = linalg.expm(-1j * hamiltonian * 0.4) @ state
    return 1 - abs(np.vdot([0, 1j], state)) ** 2


def split_step(p):
    field = (p[0] / np.cosh(GRID)).astype(complex)
    k = 2 * np.pi * np.fft.fftfreq(len(GRID), GRID[1] - GRID[0])
    for _ in range(10):
        field = np.fft.ifft(np.fft.fft(field) * np.exp(-0.05j * p[1] * k**2))
        field *= np.exp(0.1j * p[2] * np.abs(field) ** 2)
    return np.sum(np.abs(np.fft.fftshift(field)) ** 4 * GRID**2)


def phase_retrieval(p):
    pupil = np.exp(1j * (p[0] * IMAGE + p[1] * IMAGE**2)) * (IMAGE > -1)
    return np.mean((np.abs(scipy.fft.fft2(pupil, norm="ortho")) - p[2]) ** 2)


def whittle(p):
    power = np.abs(np.fft.rfft(IMAGE.ravel()[:37] - p[3])) ** 2
    z = np.exp(-2j * np.pi * np.fft.rfftfreq(37))
    density = p[1] / np.abs(np.polyval([p[2], -p[0], 1], z)) ** 2
    return np.sum(np.log(density) + power / density)


def state_space(p):
    a = np.array([[0, 1, 0], [0, 0, 1], [-p[0], -p[1], -p[2]]])
    gains = [np.linalg.solve(1j * w * np.eye(3) - a, [0, 0, 1])[0] for w in OMEGA[::4]]
    return np.sum(np.log10(np.abs(gains))) + np.sum(abs(np.linalg.eigvals(a)))


def python_numbers(p):
    total, history = 0, []
    for k in range(20):
        z = complex(p[0], k * p[1])
        z = z.conjugate() if k % 3 else cmath.exp(-z) + 1
        total += 1 / z
        history.append(total)
    return abs(np.array(history).sum()) + cmath.phase(history[7]) + sum(history).imag


def iterated_map(p):
    z, c = 0j, 0.1 * p[0] + 0.5j * p[1]
    while abs(z) < 0.9:
        z = z * z + c + 0.3
    return z.real * z.imag


def bands(p):
    total = 0.0
    for k in np.linspace(0.1, 3, 9):
        h = np.zeros((2, 2), complex)
        h[0, 0], h[1, 1] = p[2], -p[2]
        h[0, 1] = p[0] + p[1] * np.exp(1j * k)
        h[1, 0] = np.conj(h[0, 1])
        energies, states = np.linalg.eigh(h)
        total += energies[0] + abs(states[0, 1]) ** 2
    return total


def voigt(p):
    line = special.wofz((GRID - p[0] + 1j * p[1]) / p[2]).real
    return np.sum(signal.fftconvolve(line, np.exp(-p[3] * GRID[8:15] ** 2), "same") ** 2)


def ladder(p):
    z = np.ones(5)
    for k in range(8):
        z = 1 / (1 / z + 1j * OMEGA[10:15] * p[k % 4]) + p[0]
    currents = np.zeros(5, complex)
    for k, value in enumerate(z):
        currents[k] += value**k
    return np.linalg.norm(currents) + np.unwrap(np.angle(z))[-1]


@pytest.mark.parametrize(
    "program",
    [
        *(impedance, pulses, split_step, phase_retrieval, whittle, state_space),
        *(python_numbers, iterated_map, bands, voigt, ladder),
    ],
)
def test_value_and_gradient(program):
    both, expected = wg.value_and_grad(program), slope(program, X)
    for value, gradient in both(X), wg.jit(both)(X):
        np.testing.assert_allclose(value, program(X), 1e-10)
        np.testing.assert_allclose(gradient, expected, 1e-5, 1e-7 * np.max(abs(expected)))


@pytest.mark.parametrize("turn", [np.eye(2), np.array([[0.3, 1.1], [0.7, -0.2]])])
def test_a_defective_eigenvalue_has_no_derivative(turn):
    def growth(p):
        matrix = turn @ np.array([[1.0, 1.0], [p, 1.0]]) @ np.linalg.inv(turn)
        return np.linalg.eigvals(matrix).real.max()

    assert wg.grad(growth)(1e-6) == pytest.approx(500, 1e-6)
    with pytest.raises(TypeError, match="defective"):
        wg.grad(growth)(0.0)
