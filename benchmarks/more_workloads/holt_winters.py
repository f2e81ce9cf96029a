"""Damped multiplicative Holt-Winters smoothing, fitted by one-step errors to forecast demand."""

import numpy as np


def loss(p, y):
    alpha, beta, gamma, phi = p["alpha"], p["beta"], p["gamma"], p["phi"]
    level, trend = p["level"], p["trend"]
    season = p["season"].copy()
    period = len(season)
    errors = []
    for t in range(len(y)):
        s = season[t % period]
        expected = level + phi * trend
        errors.append(y[t] - expected * s)
        new_level = alpha * y[t] / s + (1 - alpha) * expected
        trend = beta * (new_level - level) + (1 - beta) * phi * trend
        season[t % period] = gamma * y[t] / expected + (1 - gamma) * s
        level = new_level
    return np.mean(np.array(errors) ** 2)


def inputs(size, seed):
    n, period = {"small": (360, 12), "large": (240_000, 24)}[size]
    rng = np.random.default_rng(seed)
    t = np.arange(n)
    season = 1 + 0.3 * np.sin(2 * np.pi * np.arange(period) / period)
    y = (100 + 20 * np.sin(t / 150)) * season[t % period] * np.exp(rng.normal(0, 0.03, n))
    p = {"alpha": 0.3, "beta": 0.05, "gamma": 0.1, "phi": 0.9, "level": 98.0, "trend": 0.1}
    return {**p, "season": season + rng.normal(0, 0.03, period)}, (y,)


def jax_loss(p, y):
    import jax
    import jax.numpy as jnp

    alpha, beta, gamma, phi = p["alpha"], p["beta"], p["gamma"], p["phi"]

    def step(state, adjusted):
        level, trend = state
        expected = level + phi * trend
        surprise = alpha * (adjusted - expected)
        return (expected + surprise, phi * trend + beta * surprise), expected

    # A seasonal factor is not read again within its cycle, so they are all updated at once.
    @jax.checkpoint
    def cycle(carry, observed):
        state, season = carry
        state, expected = jax.lax.scan(step, state, observed / season)
        updated = gamma * observed / expected + (1 - gamma) * season
        return (state, updated), expected * season

    cycles = y.reshape(-1, len(p["season"]))
    _, forecast = jax.lax.scan(cycle, ((p["level"], p["trend"]), p["season"]), cycles)
    return jnp.mean((cycles - forecast) ** 2)
