"""The initial state and viscosity of Burgers' equation, stepped in Fourier space."""

import numpy as np

TOLERANCE = 1e-7


def loss(p, observed):
    n = len(p["start"])
    k = 2 * np.pi * np.fft.rfftfreq(n, 1 / n)
    dt = 0.05 / n
    decay = np.exp(-p["viscosity"] * k**2 * dt)
    spectrum, total = np.fft.rfft(p["start"]), 0.0
    for snapshot in observed:
        for _ in range(20):
            u = np.fft.irfft(spectrum, n)
            spectrum = decay * (spectrum - 0.5j * dt * k * np.fft.rfft(u * u))
        total += np.mean((np.fft.irfft(spectrum, n) - snapshot) ** 2)
    return total


def inputs(size, seed):
    n, snapshots = {"small": (64, 5), "large": (4096, 25)}[size]
    rng, x = np.random.default_rng(seed), np.arange(n) / n
    start = np.sin(2 * np.pi * x) + 0.3 * np.cos(4 * np.pi * x + rng.normal())
    return {"start": start, "viscosity": 0.02}, (start + 0.1 * rng.normal(size=(snapshots, n)),)


def jax_rewrite():
    import jax
    import jax.numpy as jnp

    def loss(p, observed):
        n = len(p["start"])
        k, dt = 2 * np.pi * np.fft.rfftfreq(n, 1 / n), 0.05 / n
        decay = jnp.exp(-p["viscosity"] * k**2 * dt)

        def step(spectrum, _):
            return decay * (
                spectrum - 0.5j * dt * k * jnp.fft.rfft(jnp.fft.irfft(spectrum, n) ** 2)
            ), None

        def stretch(spectrum, snapshot):
            spectrum, _ = jax.lax.scan(step, spectrum, length=20)
            return spectrum, jnp.mean((jnp.fft.irfft(spectrum, n) - snapshot) ** 2)

        return jnp.sum(jax.lax.scan(stretch, jnp.fft.rfft(p["start"]), observed)[1])

    return loss
