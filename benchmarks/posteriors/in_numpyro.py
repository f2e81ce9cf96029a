"""The models in NumPyro, with the same parameters as in `plain`."""

import jax
import jax.numpy as jnp
from jax.experimental.ode import odeint
from numpyro import distributions as dist
from numpyro import factor, sample
from numpyro.distributions import constraints


def flat(name, support, shape=()):
    return sample(name, dist.ImproperUniform(support, (), shape))


def eight_schools(y, sigma, **_):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    z = sample("z", dist.Normal(jnp.zeros(len(y))))
    sample("y", dist.Normal(mu + tau * z, sigma), obs=y)


def kilpisjarvi_mod(x, y, pmualpha, psalpha, pmubeta, psbeta, **_):
    alpha = sample("alpha", dist.Normal(pmualpha, psalpha))
    beta = sample("beta", dist.Normal(pmubeta, psbeta))
    sample("y", dist.Normal(alpha + beta * x, flat("sigma", constraints.positive)), obs=y)


def arma(y, **_):
    mu, sigma = sample("mu", dist.Normal(0, 10)), sample("sigma", dist.HalfCauchy(2.5))
    phi, theta = sample("phi", dist.Normal(0, 2)), sample("theta", dist.Normal(0, 2))

    def step(surprise, rest):
        return (rest - theta * surprise,) * 2

    _, surprises = jax.lax.scan(step, 0.0, y - mu - phi * jnp.append(mu, y[:-1]))
    factor("y", dist.Normal(0, sigma).log_prob(surprises))


def garch(y, sigma1, **_):
    mu, alpha0 = flat("mu", constraints.real), flat("alpha0", constraints.positive)
    alpha1 = flat("alpha1", constraints.unit_interval)
    beta1 = flat("beta1", constraints.interval(0, 1 - alpha1))

    def step(variance, shock):
        return alpha0 + alpha1 * shock + beta1 * variance, variance

    _, variances = jax.lax.scan(step, sigma1**2, (y - mu) ** 2)
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def gp_pois_regr(x, k, **_):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    z = sample("z", dist.Normal(jnp.zeros(len(x))))
    kernel = alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2) + 1e-10 * jnp.eye(len(x))
    sample("k", dist.Poisson(jnp.exp(jnp.linalg.cholesky(kernel) @ z)), obs=k)


def hmm_example(y, **_):
    log_theta = jnp.log(sample("theta", dist.Dirichlet(jnp.ones((2, 2)))))
    mu = flat("mu", constraints.positive_ordered_vector, (2,))
    emissions = dist.Normal(mu).log_prob(y[:, None])

    def step(forward, emission):
        return jax.nn.logsumexp(forward[:, None] + log_theta, axis=0) + emission, None

    forward, _ = jax.lax.scan(step, emissions[0], emissions[1:])
    factor("y", jax.nn.logsumexp(forward) + dist.Normal(jnp.array([3, 10])).log_prob(mu).sum())


def hudson_lynx_hare(ts, y_init, y, **_):
    def growth(z, t, theta):
        return jnp.stack([theta[0] - theta[1] * z[1], theta[3] * z[0] - theta[2]]) * z

    means, spreads = jnp.array([1, 0.05, 1, 0.05]), jnp.array([0.5, 0.05, 0.5, 0.05])
    theta = sample("theta", dist.TruncatedNormal(means, spreads, low=0))
    z_init = sample("z_init", dist.LogNormal(jnp.full(2, jnp.log(10)), 1))
    sigma = sample("sigma", dist.LogNormal(jnp.full(2, -1.0), 1))
    z = odeint(growth, z_init, jnp.append(0.0, ts), theta, rtol=1e-5, atol=1e-3, mxstep=500)
    sample("y", dist.LogNormal(jnp.log(z), sigma), obs=jnp.vstack([y_init, y]))


def low_dim_gauss_mix(y, **_):
    mu = flat("mu", constraints.ordered_vector, (2,))
    sigma, theta = (
        sample("sigma", dist.HalfNormal(jnp.full(2, 2.0))),
        sample("theta", dist.Beta(5, 5)),
    )
    first = jnp.log(theta) + dist.Normal(mu[0], sigma[0]).log_prob(y)
    second = jnp.log1p(-theta) + dist.Normal(mu[1], sigma[1]).log_prob(y)
    factor("y", jnp.logaddexp(first, second).sum() + dist.Normal(0, 2).log_prob(mu).sum())
