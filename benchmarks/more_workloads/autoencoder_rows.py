"""A wide variational autoencoder's bound, summed one spectrum at a time, as in astronomy."""

import numpy as np


def dense(layer, x):
    return layer["W"] @ x + layer["b"]


def loss(p, spectra, noise):
    total = 0.0
    for x, eps in zip(spectra, noise):
        code = dense(p["code"], np.tanh(dense(p["encoder"], x)))
        mean, log_sd = code[: len(eps)], code[len(eps) :]
        z = mean + np.exp(log_sd) * eps
        rebuilt = dense(p["output"], np.maximum(dense(p["decoder"], z), 0))
        divergence = 0.5 * np.sum(mean**2 + np.exp(2 * log_sd) - 1) - np.sum(log_sd)
        total += 0.5 * np.sum((x - rebuilt) ** 2) + divergence
    return total / len(spectra)


def inputs(size, seed):
    n, width, hidden, latent = {"small": (32, 40, 32, 4), "large": (4000, 200, 128, 16)}[size]
    rng = np.random.default_rng(seed)

    def layer(n_in, n_out):
        return {"W": rng.normal(0, n_in**-0.5, (n_out, n_in)), "b": rng.normal(0, 0.05, n_out)}

    p = {
        "encoder": layer(width, hidden),
        "code": layer(hidden, 2 * latent),
        "decoder": layer(latent, hidden),
        "output": layer(hidden, width),
    }
    spectra = rng.normal(size=(n, 3)) @ rng.normal(0, 0.5, (3, width))
    return p, (spectra + rng.normal(0, 0.1, (n, width)), rng.normal(size=(n, latent)))


def jax_loss(p, spectra, noise):
    import jax
    import jax.numpy as jnp

    def batch(name, x):
        return x @ p[name]["W"].T + p[name]["b"]

    mean, log_sd = jnp.split(batch("code", jnp.tanh(batch("encoder", spectra))), 2, axis=1)
    sd = jnp.exp(log_sd)
    rebuilt = batch("output", jax.nn.relu(batch("decoder", mean + sd * noise)))
    divergence = jnp.sum(0.5 * (mean**2 + sd**2 - 1) - log_sd)
    return (0.5 * jnp.sum((spectra - rebuilt) ** 2) + divergence) / len(spectra)
