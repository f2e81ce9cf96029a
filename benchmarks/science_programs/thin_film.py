"""The reflectance of an absorbing multilayer coating, by complex transfer matrices."""

import numpy as np

TOLERANCE = 1e-7


def reflectance(thickness, index, wavelength):
    m = np.eye(2, dtype=complex)
    for d, n in zip(thickness, index):
        phase = 2 * np.pi * n * d / wavelength
        m = m @ np.array(
            [[np.cos(phase), -1j * np.sin(phase) / n], [-1j * n * np.sin(phase), np.cos(phase)]]
        )
    b, c = m @ np.array([1, 1.52])
    return abs((b - c) / (b + c)) ** 2


def loss(p, wavelengths, target):
    index = p["n"] + 1j * p["k"]
    return sum(
        (reflectance(p["thickness"], index, w) - r) ** 2 for w, r in zip(wavelengths, target)
    )


def inputs(size, seed):
    layers, n = {"small": (6, 100), "large": (60, 5000)}[size]
    rng = np.random.default_rng(seed)
    p = {
        "thickness": rng.uniform(40, 140, layers),
        "n": rng.uniform(1.4, 2.4, layers),
        "k": rng.uniform(0, 0.01, layers),
    }
    wavelengths = np.linspace(400, 800, n)
    return p, (wavelengths, 1.0 * (wavelengths > 600))


def jax_rewrite():
    import jax
    import jax.numpy as jnp

    def loss(p, wavelengths, target):
        def step(state, layer):
            (b, c), (d, n) = state, layer
            up = jnp.exp(2j * jnp.pi * n * d / wavelengths)
            cos, sin = (up + 1 / up) / 2, (up - 1 / up) / 2j
            return (cos * b - 1j * sin / n * c, -1j * n * sin * b + cos * c), None

        one = jnp.ones(len(wavelengths), complex)
        (b, c), _ = jax.lax.scan(
            step, (one, 1.52 * one), (p["thickness"], p["n"] + 1j * p["k"]), reverse=True
        )
        return jnp.sum((jnp.abs((b - c) / (b + c)) ** 2 - target) ** 2)

    return loss
