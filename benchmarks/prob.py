"""A Monte Carlo gradient through a chain of `bind`s, against vectorised JAX.

Both sides draw their own noise and differentiate through the paths (the pathwise estimator).
"""

import numpy as np

import withgrad as wg
from benchmarks.timing import (
    duration,
    empty_cache,
    fair_jax,
    hardware,
    jax_call,
    medians,
    table,
    timed,
)
from withgrad.prob import Dirac, MultivariateNormal, Normal

PATHS, STEPS, STRIKE = 100_000, 50, 100.0
DT = 1.0 / STEPS
MODEL = {"spot": 100.0, "rate": 0.03, "level": 0.2, "skew": 0.1}


def volatility(xp, p, s):
    return p["level"] - p["skew"] * xp.tanh(s / STRIKE - 1.0)


def price(p, rng):
    def euler(s):
        return Normal(s + p["rate"] * s * DT, volatility(np, p, s) * s * np.sqrt(DT))

    spot = Dirac(p["spot"])
    for _ in range(STEPS):
        spot = spot.bind(euler)
    return np.exp(-p["rate"]) * spot.expect(lambda s: max(s - STRIKE, 0.0), PATHS, rng)


def jax_gradients():
    """The ways to write it in JAX. The table shows each, and compares with the fastest."""
    jax = fair_jax()
    jnp = jax.numpy

    def priced(p, noise, draw, wrap):
        def euler(s, given):
            sd = volatility(jnp, p, s) * s * np.sqrt(DT)
            return s + p["rate"] * s * DT + sd * draw(given), None

        s, _ = jax.lax.scan(wrap(euler), jnp.full(PATHS, p["spot"]), noise)
        return jnp.exp(-p["rate"]) * jnp.mean(jnp.maximum(s - STRIKE, 0.0))

    def noise_first(wrap):
        return lambda p, key: priced(p, jax.random.normal(key, (STEPS, PATHS)), lambda z: z, wrap)

    def noise_by_step(p, key):
        keys = jax.random.split(key, STEPS)
        return priced(p, keys, lambda k: jax.random.normal(k, (PATHS,)), lambda step: step)

    def forward_mode(p, key):
        slopes, value = jax.jacfwd(lambda p: (noise_by_step(p, key),) * 2, has_aux=True)(p)
        return value, slopes

    return {
        "JAX, noise drawn first": jax.value_and_grad(noise_first(lambda step: step)),
        "JAX, noise drawn first, checkpointed": jax.value_and_grad(noise_first(jax.checkpoint)),
        "JAX, noise drawn at each step": jax.value_and_grad(noise_by_step),
        "JAX, the same in forward mode": forward_mode,
    }


def orthant():
    """Two-dimensional quadrature across two jumps. The answer is 1/3."""
    pair = MultivariateNormal([0, 0], [[1, 0.5], [0.5, 1]])
    return pair.probability(lambda x: x[0] > 0 and x[1] > 0)


def main():
    jax = fair_jax()
    compiled, rng = wg.jit(wg.value_and_grad(price)), np.random.default_rng(0)
    calls = {"withgrad, 50 binds": lambda: compiled(MODEL, rng)}
    for name, function in jax_gradients().items():
        calls[name] = jax_call(function, MODEL, jax.random.key(0))
    with empty_cache():
        firsts = [timed(call) for call in calls.values()]
    times = medians(*calls.values(), bursts=5)
    rows = [
        [name, duration(first), duration(time), f"{time / times[0]:.1f}x"]
        + [f"{float(x):.3f}" for x in (value, slopes["spot"], slopes["level"])]
        for name, (first, (value, slopes)), time in zip(calls, firsts, times)
    ]
    print(f"{PATHS:,} local-volatility paths of {STEPS} steps on {hardware()}\n")
    print(table(["", "first call", "gradient", "time", "price", "delta", "vega"], rows))
    print(f"\nwithgrad is {min(times[1:]) / times[0]:.1f}x as fast as the fastest JAX.")
    time, chance = timed(orthant)
    print(f"An orthant by quadrature takes {duration(time)}, and is off by {chance - 1 / 3:.0e}.")


if __name__ == "__main__":
    main()
