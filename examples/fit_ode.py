"""Fit the Lotka-Volterra equations to simulated counts, through SciPy's `solve_ivp`."""

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp

import withgrad as wg

TRUTH = {
    "birth": 0.55,
    "predation": 0.028,
    "death": 0.8,
    "feeding": 0.024,
    "initial": np.array([34.0, 6.0]),
}


def rates(t, z, p):
    prey, predators = z
    return z * np.array([p["birth"] - p["predation"] * predators, p["feeding"] * prey - p["death"]])


def solve(p, times):
    return solve_ivp(rates, (0, times[-1]), p["initial"], t_eval=times, args=(p,), rtol=1e-8).y.T


def residuals(p, times, counts):
    return np.log(counts / solve(p, times))  # the errors are proportional to the counts


def small_cycle_period(p):
    return {"period in years": 2 * np.pi / np.sqrt(p["birth"] * p["death"])}


def main():
    times = np.linspace(0, 20, 41)
    counts = solve(TRUTH, times) * np.random.default_rng(1).lognormal(0, 0.2, (len(times), 2))
    start = {"birth": 0.6, "predation": 0.04, "death": 0.6, "feeding": 0.02, "initial": counts[0]}
    fit = wg.least_squares(residuals, start, (times, counts), bounds=(0, None))
    print(fit.summary(), fit.derive(small_cycle_period).summary(), sep="\n\n")

    fine = np.linspace(0, 25, 201)
    path = fit.derive(solve, (fine,))
    low, high = path.interval()
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for k, name in enumerate(["prey", "predators"]):
        axes.plot(times, counts[:, k], ".", color=f"C{k}")
        axes.plot(fine, path.value[:, k], color=f"C{k}", label=name)
        axes.fill_between(fine, low[:, k], high[:, k], color=f"C{k}", alpha=0.25, linewidth=0)
    axes.set(xlabel="year", ylabel="thousands", title="Fitted populations, with 95% bands")
    axes.legend()
    figure.savefig("ode.png")
    print("\nWrote ode.png.")


if __name__ == "__main__":
    main()
