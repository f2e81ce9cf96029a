"""Weibull proportional hazards with censoring, late entry and clinic effects, as in cohorts."""

import numpy as np

DIED, ALIVE, BETWEEN_VISITS = 0, 1, 2


def cumulative_hazard(t, risk, shape):
    return risk * t**shape


def loss(p, X, clinic, entry, time, next_visit, status):
    shape = np.exp(p["log_shape"])
    log_lik = 0.0
    for i in range(len(time)):
        risk = np.exp(X[i] @ p["beta"] + p["frailty"][clinic[i]])
        H = cumulative_hazard(time[i], risk, shape)
        if status[i] == DIED:
            log_lik += np.log(shape * H / time[i]) - H
        elif status[i] == ALIVE:
            log_lik -= H
        else:
            H_next = cumulative_hazard(next_visit[i], risk, shape)
            log_lik += np.log(np.exp(-H) - np.exp(-H_next))
        if entry[i] > 0:
            log_lik += cumulative_hazard(entry[i], risk, shape)
    return -log_lik + 0.5 * np.sum((p["frailty"] / 0.3) ** 2)


def inputs(size, seed):
    n, k, clinics = {"small": (600, 4, 12), "large": (300_000, 10, 400)}[size]
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, k))
    clinic = rng.integers(0, clinics, n)
    beta, frailty = rng.normal(0, 0.25, k), rng.normal(0, 0.3, clinics)
    time = rng.weibull(1.4, n) * np.exp(-(X @ beta + frailty[clinic]) / 1.4)
    status = rng.choice([DIED, ALIVE, BETWEEN_VISITS], n, p=[0.5, 0.3, 0.2])
    time[status != DIED] *= rng.uniform(0.5, 1, np.sum(status != DIED))
    entry = np.where(rng.uniform(size=n) < 0.25, time * rng.uniform(0.1, 0.6, n), 0.0)
    p = {"beta": beta + rng.normal(0, 0.05, k), "frailty": 0.5 * frailty, "log_shape": 0.2}
    return p, (X, clinic, entry, time, time + rng.uniform(0.1, 0.5, n), status)


def jax_loss(p, X, clinic, entry, time, next_visit, status):
    import jax.numpy as jnp

    shape = jnp.exp(p["log_shape"])
    eta = X @ p["beta"] + p["frailty"][clinic]

    def hazard(t):
        return jnp.exp(eta + shape * jnp.log(t))

    H = hazard(time)
    died = p["log_shape"] + eta + (shape - 1) * jnp.log(time)
    between = jnp.log(1 - jnp.exp(H - hazard(next_visit)))
    late = jnp.where(entry > 0, hazard(jnp.where(entry > 0, entry, 1.0)), 0.0)
    event = jnp.where(status == DIED, died, jnp.where(status == ALIVE, 0.0, between))
    return jnp.sum(H - event - late) + 0.5 * jnp.sum((p["frailty"] / 0.3) ** 2)
