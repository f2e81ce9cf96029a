"""Mixed logit by simulated likelihood, with some modes unavailable, as in transport economics."""

import numpy as np


def loss(p, cost, minutes, available, chosen, draws):
    trips, modes = cost.shape
    log_lik = 0.0
    for i in range(trips):
        probability = 0.0
        for z in draws[i]:
            value_of_time = np.exp(p["mean"] + p["spread"] * z)
            total = 0.0
            for j in range(modes):
                if not available[i, j]:
                    continue
                price = cost[i, j] + value_of_time * minutes[i, j]
                weight = np.exp(p["constant"][j] - p["scale"] * price)
                total += weight
                if j == chosen[i]:
                    picked = weight
            probability += picked / total
        log_lik += np.log(probability / draws.shape[1])
    return -log_lik


def inputs(size, seed):
    trips, modes, n_draws = {"small": (150, 4, 10), "large": (10_000, 6, 50)}[size]
    rng = np.random.default_rng(seed)
    cost, minutes = rng.uniform(1, 8, (trips, modes)), rng.uniform(5, 50, (trips, modes))
    available = rng.uniform(size=(trips, modes)) < 0.75
    available[:, 0] = True
    utility = rng.gumbel(size=(trips, modes)) - 0.4 * (cost + 0.15 * minutes)
    chosen = np.argmax(np.where(available, utility, -np.inf), axis=1)
    p = {"constant": rng.normal(0, 0.2, modes), "scale": 0.3, "mean": -2.0, "spread": 0.4}
    return p, (cost, minutes, available, chosen, rng.normal(size=(trips, n_draws)))


def jax_loss(p, cost, minutes, available, chosen, draws):
    import jax.numpy as jnp

    value_of_time = jnp.exp(p["mean"] + p["spread"] * draws)
    fixed, slope = p["constant"] - p["scale"] * cost, p["scale"] * minutes

    def relative(a):  # to the chosen mode, whose own weight is then 1
        return a - jnp.take_along_axis(a, chosen[:, None], axis=1)

    fixed, slope = jnp.where(available, relative(fixed), -jnp.inf), relative(slope)
    modes = range(cost.shape[1])
    total = sum(jnp.exp(fixed[:, j, None] - slope[:, j, None] * value_of_time) for j in modes)
    return -jnp.sum(jnp.log(jnp.mean(1 / total, axis=1)))
