"""Effective samples per second of `wg.sample` and NumPyro's NUTS, on the same log densities.

Both run 4 chains of 1000 warm-up steps and 1000 draws in float64, with default settings and all
cores: NumPyro's chains run in parallel, as one compiled program.
"""

import argparse
import functools
import math
import os
import time
import warnings

import numpy as np

import withgrad as wg
from benchmarks import timing
from benchmarks.workloads import garch, logistic_glmm

CHAINS, WARMUP, DRAWS = 4, 1000, 1000


def schools_density(p, effect, error, xp=np):
    theta = p["mu"] + p["tau"] * p["z"]
    prior = -0.5 * xp.sum(p["z"] ** 2) - 0.5 * (p["mu"] / 5) ** 2 - xp.log1p((p["tau"] / 5) ** 2)
    return prior - 0.5 * xp.sum(((effect - theta) / error) ** 2)


def eight_schools():
    import jax.numpy as jnp

    effect = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    error = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    start = {"mu": 0.0, "tau": 1.0, "z": np.zeros(8)}
    densities = schools_density, lambda p, *data: schools_density(p, *data, jnp)
    return densities, start, (effect, error), {"tau": (0, None)}


def negated(workload):
    return lambda p, *data: -workload.loss(p, *data), lambda p, *data: -workload.jax_loss(p, *data)


def hierarchical_logistic():
    return negated(logistic_glmm), *logistic_glmm.inputs("small", 0), {}


def garch_model():
    start, (returns,) = garch.inputs("small", 0)
    bounds = dict.fromkeys(["omega", "alpha", "gamma", "beta"], (0, 1))
    return negated(garch), start, (returns[:1000],), bounds


MODELS = {
    "eight schools": eight_schools,
    "hierarchical logistic": hierarchical_logistic,
    "GARCH": garch_model,
}


def withgrad_sampler(density, start, data, bounds):
    return lambda seed: wg.sample(density, start, data, bounds, DRAWS, WARMUP, CHAINS, seed).draws


def numpyro_sampler(density, start, data, bounds):
    """NumPyro's own kernel. Its MCMC class would compile again on every run, so it is not used."""
    import jax
    import jax.numpy as jnp
    from numpyro.distributions import biject_to, constraints
    from numpyro.infer.hmc import hmc

    def transform(pair):
        if pair is None:
            return biject_to(constraints.real)
        return biject_to(constraints.positive if pair[1] is None else constraints.interval(*pair))

    maps = {name: transform(bounds.get(name)) for name in start}
    data = jax.tree.map(jnp.asarray, data)

    def potential(free):
        p = {name: maps[name](free[name]) for name in free}
        return -density(p, *data) - sum(
            jnp.sum(maps[name].log_abs_det_jacobian(free[name], p[name])) for name in free
        )

    initialise, transition = hmc(potential, algo="NUTS")

    def chain(key):
        def step(state, _):
            state = transition(state)
            return state, state.z

        free = {name: maps[name].inv(jnp.asarray(start[name])) for name in start}
        state = initialise(free, WARMUP, rng_key=key)
        _, path = jax.lax.scan(step, state, length=WARMUP + DRAWS)
        return {name: maps[name](path[name][WARMUP:]) for name in path}

    chains = jax.pmap(chain)
    return lambda seed: jax.device_get(chains(jax.random.split(jax.random.PRNGKey(seed), CHAINS)))


def smallest_ess(draws):
    import arviz

    entries = np.concatenate([np.reshape(x, (CHAINS, DRAWS, -1)) for x in draws.values()], axis=2)
    return min(float(arviz.ess(entries[..., i])) for i in range(entries.shape[2]))


def measure(*samplers):
    """For each: mean ESS, seconds of the first run with its compilation, and of the median later.

    They take turns, so a change in machine load hits all alike.
    """
    runs = [[] for _ in samplers]
    while len(runs[0]) < 21 and max(sum(t for t, _ in own[1:]) for own in runs) < 10:
        for sampler, own in zip(samplers, runs):
            time.sleep(0.1)  # lets the last run's worker threads stop spinning
            own.append(timing.timed(functools.partial(sampler, len(own))))
    return [
        (np.mean(list(map(smallest_ess, draws))), seconds[0], np.median(seconds[1:]))
        for seconds, draws in (zip(*own) for own in runs)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, help="run only this one")
    options = parser.parse_args()
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = f"{flags} --xla_force_host_platform_device_count={CHAINS}"
    timing.fair_jax().numpy.zeros(1)  # starts the runtime, which is not compile time
    warnings.simplefilter("ignore")

    rows = []
    for name in [options.model] if options.model else MODELS:
        (ours, theirs), *problem = MODELS[name]()
        with timing.empty_cache():
            found, rival = measure(
                withgrad_sampler(ours, *problem), numpyro_sampler(theirs, *problem)
            )
        for label, k in [("with compiling", 1), ("compiled", 2)]:
            rates = [result[0] / result[k] for result in (found, rival)]
            cells = [f"{r[0]:.0f} in {timing.duration(r[k])}" for r in (found, rival)]
            ratio = f"{math.floor(10 * rates[0] / rates[1]) / 10}x"
            rows.append([f"{name}, {label}", *cells, *(f"{rate:.0f}" for rate in rates), ratio])
    header = ["model", "withgrad ESS", "NumPyro ESS", "withgrad ESS/s", "NumPyro ESS/s", "ratio"]
    print(timing.table(header, rows))
    print(f"\nSmallest bulk ESS of {CHAINS} x {DRAWS} draws, on {timing.hardware()}.")


if __name__ == "__main__":
    main()
