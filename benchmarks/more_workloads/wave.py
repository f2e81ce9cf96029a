"""Acoustic full-waveform inversion by leapfrog steps on rotating buffers, as in seismology."""

import numpy as np


def record(speed, wavelet, receivers, dt):
    nz, nx = speed.shape
    previous, current, following = np.zeros((nz, nx)), np.zeros((nz, nx)), np.zeros((nz, nx))
    courant2 = (speed[1:-1, 1:-1] * dt) ** 2
    traces = np.zeros((len(wavelet), len(receivers)))
    for t in range(len(wavelet)):
        centre = current[1:-1, 1:-1]
        around = current[2:, 1:-1] + current[:-2, 1:-1] + current[1:-1, 2:] + current[1:-1, :-2]
        following[1:-1, 1:-1] = 2 * centre - previous[1:-1, 1:-1] + courant2 * (around - 4 * centre)
        following[2, nx // 2] += wavelet[t]
        traces[t] = following[1, receivers]
        previous, current, following = current, following, previous
    return traces


def loss(speed, wavelet, receivers, observed, dt):
    return 0.5 * np.sum((record(speed, wavelet, receivers, dt) - observed) ** 2)


def inputs(size, seed):
    nz, nx, steps = {"small": (14, 22, 50), "large": (100, 160, 400)}[size]
    rng = np.random.default_rng(seed)
    phase = (np.arange(steps) - 12) / 4
    wavelet = (1 - 2 * phase**2) * np.exp(-(phase**2))
    receivers, dt = np.arange(2, nx - 2, 3), 0.25
    start = np.linspace(1.5, 2.2, nz)[:, None] + rng.normal(0, 0.02, (nz, nx))
    truth = start.copy()
    truth[nz // 3 : nz // 2] += 0.3
    observed = record(truth, wavelet, receivers, dt) + rng.normal(0, 0.01, (steps, len(receivers)))
    return start, (wavelet, receivers, observed, dt)


def jax_loss(speed, wavelet, receivers, observed, dt):
    import jax
    import jax.numpy as jnp

    courant2 = (speed[1:-1, 1:-1] * dt) ** 2
    rest = jnp.zeros_like(courant2)
    source = rest.at[1, speed.shape[1] // 2 - 1].set(1.0)

    def step(fields, amplitude):
        previous, u = fields
        g = jnp.pad(u, 1)
        laplacian = g[2:, 1:-1] + g[:-2, 1:-1] + g[1:-1, 2:] + g[1:-1, :-2] - 4 * u
        following = 2 * u - previous + courant2 * laplacian + amplitude * source
        return (u, following), following[0]

    _, surface = jax.lax.scan(step, (rest, rest), wavelet)
    return 0.5 * jnp.sum((surface[:, receivers - 1] - observed) ** 2)
