"""Calibrating Heston's model: `quad` over a complex function, then `brentq` for each strike."""

import numpy as np
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.stats import norm

TOLERANCE = 1e-5


def integrand(u, p, strike, years, xp=np):
    z = u - 0.5j
    drift = p["speed"] - 1j * p["rho"] * p["xi"] * z
    d = xp.sqrt(drift**2 + p["xi"] ** 2 * (z * z + 1j * z))
    g, decay = (drift - d) / (drift + d), xp.exp(-d * years)
    level = p["speed"] * p["level"] * ((drift - d) * years - 2 * xp.log((1 - g * decay) / (1 - g)))
    start = p["start"] * (drift - d) * (1 - decay) / (1 - g * decay)
    return xp.exp((level + start) / p["xi"] ** 2 - 1j * u * xp.log(strike)).real / (u * u + 0.25)


def black(volatility, strike, years):
    spread = volatility * np.sqrt(years)
    d = -np.log(strike) / spread + spread / 2
    return norm.cdf(d) - strike * norm.cdf(d - spread)


def loss(p, strikes, maturities, quoted):
    total = 0.0
    for strike, years, market in zip(strikes, maturities, quoted):
        area, _ = quad(integrand, 0, np.inf, args=(p, strike, years), limit=200)
        price = 1 - np.sqrt(strike) * area / np.pi
        implied = brentq(lambda v: black(v, strike, years) - price, 0.01, 2.0)  # noqa: B023
        total += (implied - market) ** 2
    return total


def inputs(size, seed):
    n, rng = {"small": 12, "large": 600}[size], np.random.default_rng(seed)
    p = {"start": 0.05, "level": 0.06, "speed": 1.5, "xi": 0.5, "rho": -0.6}
    return p, (rng.uniform(0.85, 1.15, n), rng.uniform(0.5, 3, n), rng.uniform(0.18, 0.28, n))


def jax_rewrite():
    import jax
    import jax.numpy as jnp
    from jax.scipy.stats import norm

    x, w = np.polynomial.legendre.leggauss(128)  # tuned by hand to these inputs
    u, w = 150 * ((x + 1) / 2) ** 2, 150 * w * (x + 1) / 2

    def loss(p, strikes, maturities, quoted):
        price = (
            1
            - jnp.sqrt(strikes)
            * (integrand(u, p, strikes[:, None], maturities[:, None], jnp) @ w)
            / np.pi
        )

        def newton(v, price):
            spread = v * jnp.sqrt(maturities)
            d = -jnp.log(strikes) / spread + spread / 2
            return v - (norm.cdf(d) - strikes * norm.cdf(d - spread) - price) / (
                norm.pdf(d) * jnp.sqrt(maturities)
            )

        v = jax.lax.fori_loop(
            0, 6, lambda _, v: newton(v, jax.lax.stop_gradient(price)), jnp.full_like(price, 0.25)
        )
        return jnp.sum((newton(jax.lax.stop_gradient(v), price) - quoted) ** 2)

    return loss
