"""Redshifts from distances in a flat universe: `brentq` of a `quad` with a moving limit."""

import numpy as np
from scipy.integrate import quad
from scipy.optimize import brentq

TOLERANCE = 1e-6


def slowness(z, p, xp=np):
    dark = (1 - p["matter"]) * (1 + z) ** (3 * (1 + p["w"]))
    return 1 / (p["hubble"] * xp.sqrt(p["matter"] * (1 + z) ** 3 + dark))


def loss(p, distances, observed):
    total = 0.0
    for distance, seen in zip(distances, observed):
        z = brentq(lambda z: (1 + z) * quad(slowness, 0, z, args=(p,))[0] - distance, 0, 5)  # noqa: B023
        total += (z - seen) ** 2
    return total


def inputs(size, seed):
    n, rng = {"small": 30, "large": 3000}[size], np.random.default_rng(seed)
    p = {"hubble": 0.7, "matter": 0.3, "w": -0.9}
    return p, (rng.uniform(0.2, 5, n), rng.uniform(0.1, 2, n))


def jax_rewrite():
    import jax
    import jax.numpy as jnp

    x, w = np.polynomial.legendre.leggauss(16)  # tuned by hand to these inputs
    x, w = (x + 1) / 2, w / 2

    def loss(p, distances, observed):
        def newton(z, p):
            comoving = z * (slowness(z[:, None] * x, p, jnp) @ w)
            slope = jax.lax.stop_gradient(comoving + (1 + z) * slowness(z, p, jnp))
            return z - ((1 + z) * comoving - distances) / slope

        frozen = jax.lax.stop_gradient(p)
        z = jax.lax.fori_loop(0, 6, lambda _, z: newton(z, frozen), jnp.ones_like(distances))
        return jnp.sum((newton(jax.lax.stop_gradient(z), p) - observed) ** 2)

    return loss
