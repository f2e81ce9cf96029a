"""A stiff chain of reversible reactions with a dimerisation, through `odeint`."""

import numpy as np
from scipy.integrate import odeint

TOLERANCE = 1e-3


def rates(c, t, forward, backward, pairing):
    change = np.zeros(len(c))
    for i in range(len(c) - 1):
        flux = forward[i] * c[i] - backward[i] * c[i + 1]
        change[i] -= flux
        change[i + 1] += flux
    change[1] -= 2 * pairing * c[1] ** 2
    change[-1] += pairing * c[1] ** 2
    return change


def loss(p, times, measured):
    start = np.zeros(measured.shape[1])
    start[0] = 1.0
    constants = np.exp(p["log_forward"]), np.exp(p["log_backward"]), np.exp(p["log_pairing"])
    c = odeint(rates, start, times, args=constants, rtol=1e-8, atol=1e-11, mxstep=5000)
    return np.sum((c - measured) ** 2)


def inputs(size, seed):
    k, rng = {"small": 4, "large": 40}[size], np.random.default_rng(seed)
    log_forward = rng.permutation(np.linspace(-2, 12, k - 1))
    p = {
        "log_forward": log_forward,
        "log_backward": log_forward - rng.uniform(0, 2, k - 1),
        "log_pairing": 3.0,
    }
    return p, (np.r_[0, np.geomspace(1e-3, 100, 40)], rng.uniform(0, 2 / k, (41, k)))


def casadi_rewrite(p, times, measured):
    """CVODES with forward sensitivities. Its adjoint, and Diffrax, are slower here."""
    import casadi as ca

    k = measured.shape[1]
    c, logs = ca.SX.sym("c", k), ca.SX.sym("logs", 2 * k - 1)
    flux = ca.exp(logs[: k - 1]) * c[:-1] - ca.exp(logs[k - 1 : -1]) * c[1:]
    change, pairs = ca.vertcat(0, flux) - ca.vertcat(flux, 0), ca.exp(logs[-1]) * c[1] ** 2
    change[1] -= 2 * pairs
    change[-1] += pairs
    options = {"reltol": 1e-8, "abstol": 1e-11, "max_num_steps": 100_000, "enable_reverse": False}
    solve = ca.integrator(
        "solve", "cvodes", {"x": c, "p": logs, "ode": change}, 0, times[1:], options
    )
    q, start = ca.MX.sym("q", 2 * k - 1), np.eye(k)[0]
    total = ca.sumsqr(solve(x0=start, p=q)["xf"] - measured[1:].T) + float(
        np.sum((start - measured[0]) ** 2)
    )
    both = ca.Function("both", [q], [total, ca.jtimes(total, q, ca.DM.eye(2 * k - 1))])

    def value_and_grad():
        value, g = both(np.r_[p["log_forward"], p["log_backward"], p["log_pairing"]])
        g = g.full().ravel()
        return float(value), {
            "log_forward": g[: k - 1],
            "log_backward": g[k - 1 : -1],
            "log_pairing": g[-1],
        }

    return value_and_grad
