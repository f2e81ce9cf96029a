"""A food web fitted to counts, through `solve_ivp` with its default explicit method."""

import numpy as np
from scipy.integrate import solve_ivp

TOLERANCE = 1e-5


def rates(t, n, growth, interaction):
    return n * (growth + interaction @ n)


def loss(p, times, counts):
    run = solve_ivp(
        rates,
        (0, times[-1]),
        p["start"],
        t_eval=times,
        args=(p["growth"], p["interaction"]),
        rtol=1e-8,
        atol=1e-10,
    )
    if not run.success:
        raise ValueError(run.message)
    return np.sum((np.log(run.y.T) - np.log(counts)) ** 2)


def inputs(size, seed):
    k, n = {"small": (2, 20), "large": (30, 400)}[size]
    rng = np.random.default_rng(seed)
    a = np.triu(rng.uniform(0.5, 1.0, (k, k)) * rng.choice([-1, 1], (k, k)), 1) / np.sqrt(k / 2)
    interaction = a - a.T - 0.02 * np.eye(k)
    p = {
        "start": rng.uniform(0.7, 1.4, k),
        "growth": -interaction.sum(1),
        "interaction": interaction,
    }
    return p, (np.linspace(0.5, n / 2, n), rng.lognormal(0, 0.3, (n, k)))


def jax_rewrite():
    import diffrax as dx
    import jax.numpy as jnp

    def loss(p, times, counts):
        run = dx.diffeqsolve(
            dx.ODETerm(lambda t, n, _: rates(t, n, p["growth"], p["interaction"])),
            dx.Tsit5(),
            0.0,
            times[-1],
            None,
            p["start"],
            saveat=dx.SaveAt(ts=times),
            stepsize_controller=dx.PIDController(rtol=1e-8, atol=1e-10),
            max_steps=4096,
            adjoint=dx.RecursiveCheckpointAdjoint(checkpoints=4096),
        )
        return jnp.sum((jnp.log(run.ys) - jnp.log(counts)) ** 2)

    return loss
