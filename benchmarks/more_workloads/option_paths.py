"""Price of a knock-out Asian call on Heston paths; its gradient is a trading desk's Greeks."""

import math

import numpy as np


def loss(p, shocks, strike, barrier, maturity):
    paths, steps, _ = shocks.shape
    dt = maturity / steps
    total = 0.0
    for path in range(paths):
        price, variance = p["spot"], p["v0"]
        average = 0.0
        alive = True
        for t in range(steps):
            z1, z2 = shocks[path, t]
            v = max(variance, 1e-6)
            price *= math.exp((p["rate"] - v / 2) * dt + math.sqrt(v * dt) * z1)
            z = p["rho"] * z1 + math.sqrt(1 - p["rho"] ** 2) * z2
            variance += p["kappa"] * (p["theta"] - v) * dt + p["xi"] * math.sqrt(v * dt) * z
            if price < barrier:
                alive = False
                break
            average += price / steps
        if alive:
            total += max(average - strike, 0.0)
    return math.exp(-p["rate"] * maturity) * total / paths


def inputs(size, seed):
    paths, steps = {"small": (200, 12), "large": (20_000, 100)}[size]
    shocks = np.random.default_rng(seed).normal(size=(paths, steps, 2))
    p = {"spot": 100.0, "rate": 0.03, "v0": 0.04, "kappa": 1.5, "theta": 0.05, "xi": 0.3}
    return {**p, "rho": -0.6}, (shocks, 98.0, 75.0, 1.0)


def jax_loss(p, shocks, strike, barrier, maturity):
    import jax
    import jax.numpy as jnp

    paths, steps, _ = shocks.shape
    dt = maturity / steps
    own = jnp.sqrt(1 - p["rho"] ** 2)

    def step(state, z):
        price, variance, total, alive = state
        v = jnp.maximum(variance, 1e-6)
        sd = jnp.sqrt(v * dt)
        price *= jnp.exp((p["rate"] - v / 2) * dt + sd * z[0])
        noise = p["xi"] * sd * (p["rho"] * z[0] + own * z[1])
        variance += p["kappa"] * (p["theta"] - v) * dt + noise
        return (price, variance, total + price, alive & (price >= barrier)), None

    ones = jnp.ones(paths)
    start = p["spot"] * ones, p["v0"] * ones, 0 * ones, ones > 0
    (_, _, total, alive), _ = jax.lax.scan(jax.checkpoint(step), start, shocks.transpose(1, 2, 0))
    return jnp.exp(-p["rate"] * maturity) * jnp.mean(alive * jnp.maximum(total / steps - strike, 0))
