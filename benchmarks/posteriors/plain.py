"""The models in NumPy.

Each takes the fields of its data set. It gives the log density, the start, the bounds, and a
function for any quantities of the reference that are not parameters.
"""

import numpy as np
from scipy import special, stats
from scipy.integrate import solve_ivp

from withgrad.fit import Ordered, Simplex


def eight_schools(y, sigma, **_):
    def effects(p):
        return {"theta": p["mu"] + p["tau"] * p["z"]}

    def density(p):
        prior = stats.norm.logpdf(p["mu"], 0, 5) + stats.cauchy.logpdf(p["tau"], 0, 5)
        prior += stats.norm.logpdf(p["z"]).sum()
        return prior + stats.norm.logpdf(y, effects(p)["theta"], sigma).sum()

    return density, {"mu": 0.0, "tau": 1.0, "z": np.zeros(len(y))}, {"tau": (0, None)}, effects


def kilpisjarvi_mod(x, y, pmualpha, psalpha, pmubeta, psbeta, **_):
    def density(p):
        prior = stats.norm.logpdf(p["alpha"], pmualpha, psalpha)
        prior += stats.norm.logpdf(p["beta"], pmubeta, psbeta)
        return prior + stats.norm.logpdf(y, p["alpha"] + p["beta"] * x, p["sigma"]).sum()

    return density, {"alpha": 0.0, "beta": 0.0, "sigma": 1.0}, {"sigma": (0, None)}, None


def arma(y, **_):
    def density(p):
        mu, phi, theta = p["mu"], p["phi"], p["theta"]
        surprise = np.empty(len(y))
        surprise[0] = y[0] - mu - phi * mu
        for t in range(1, len(y)):
            surprise[t] = y[t] - (mu + phi * y[t - 1] + theta * surprise[t - 1])
        prior = stats.norm.logpdf(mu, 0, 10) + stats.cauchy.logpdf(p["sigma"], 0, 2.5)
        prior += stats.norm.logpdf(phi, 0, 2) + stats.norm.logpdf(theta, 0, 2)
        return prior + stats.norm.logpdf(surprise, 0, p["sigma"]).sum()

    return density, {"mu": 0.0, "phi": 0.0, "theta": 0.0, "sigma": 1.0}, {"sigma": (0, None)}, None


def garch(y, sigma1, **_):
    def density(p):
        variance = np.empty(len(y))
        variance[0] = sigma1**2
        for t in range(1, len(y)):
            shock = (y[t - 1] - p["mu"]) ** 2
            variance[t] = p["alpha0"] + p["alpha1"] * shock + p["beta1"] * variance[t - 1]
        return stats.norm.logpdf(y, p["mu"], np.sqrt(variance)).sum()

    start = {"mu": 0.0, "alpha0": 1.0, "alpha1": 0.5, "beta1": 0.25}
    bounds = {"alpha0": (0, None), "alpha1": (0, 1), "beta1": lambda p: (0, 1 - p["alpha1"])}
    return density, start, bounds, None


def gp_pois_regr(x, k, **_):
    def log_rates(p):
        kernel = p["alpha"] ** 2 * np.exp(-0.5 * ((x[:, None] - x) / p["rho"]) ** 2)
        return {"f": np.linalg.cholesky(kernel + 1e-10 * np.eye(len(x))) @ p["z"]}

    def density(p):
        prior = stats.gamma.logpdf(p["rho"], 25, scale=1 / 4) + stats.norm.logpdf(p["alpha"], 0, 2)
        prior += stats.norm.logpdf(p["z"]).sum()
        return prior + stats.poisson.logpmf(k, np.exp(log_rates(p)["f"])).sum()

    start = {"rho": 1.0, "alpha": 1.0, "z": np.zeros(len(x))}
    return density, start, {"rho": (0, None), "alpha": (0, None)}, log_rates


def hmm_example(y, **_):
    def density(p):
        log_theta = np.log(p["theta"])
        forward = stats.norm.logpdf(y[0], p["mu"])
        for value in y[1:]:
            forward = special.logsumexp(forward[:, None] + log_theta, axis=0)
            forward += stats.norm.logpdf(value, p["mu"])
        return special.logsumexp(forward) + stats.norm.logpdf(p["mu"], [3, 10]).sum()

    def rows(p):
        return {"theta1": p["theta"][0], "theta2": p["theta"][1]}

    start = {"theta": np.full((2, 2), 0.5), "mu": np.array([1.0, 2.0])}
    return density, start, {"theta": Simplex(), "mu": Ordered(low=0)}, rows


def hudson_lynx_hare(ts, y_init, y, **_):
    times, counts = np.append(0.0, ts), np.vstack([y_init, y])

    def growth(t, z, theta):
        return [(theta[0] - theta[1] * z[1]) * z[0], (theta[3] * z[0] - theta[2]) * z[1]]

    def density(p):
        solution = solve_ivp(
            growth,
            (0, times[-1]),
            p["z_init"],
            t_eval=times,
            args=(p["theta"],),
            rtol=1e-5,
            atol=1e-3,
        )
        prior = stats.norm.logpdf(p["theta"], [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]).sum()
        prior += stats.lognorm.logpdf(p["z_init"], 1, scale=10).sum()
        prior += stats.lognorm.logpdf(p["sigma"], 1, scale=np.exp(-1)).sum()
        return prior + stats.lognorm.logpdf(counts, p["sigma"], scale=solution.y.T).sum()

    start = {
        "theta": np.array([0.6, 0.03, 0.8, 0.03]),  # from the prior's mean, the rivals get stuck
        "z_init": 1.0 * y_init,
        "sigma": np.full(2, 0.5),
    }
    return density, start, (0, None), None


def low_dim_gauss_mix(y, **_):
    def density(p):
        mu, sigma, theta = p["mu"], p["sigma"], p["theta"]
        first = np.log(theta) + stats.norm.logpdf(y, mu[0], sigma[0])
        second = np.log1p(-theta) + stats.norm.logpdf(y, mu[1], sigma[1])
        prior = stats.norm.logpdf(mu, 0, 2).sum() + stats.norm.logpdf(sigma, 0, 2).sum()
        return prior + stats.beta.logpdf(theta, 5, 5) + np.logaddexp(first, second).sum()

    start = {"mu": np.array([-1.0, 1.0]), "sigma": np.ones(2), "theta": 0.5}
    return density, start, {"mu": Ordered(), "sigma": (0, None), "theta": (0, 1)}, None
