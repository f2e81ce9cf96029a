"""`wg.minimize` on plain loops beside statsmodels: time to estimates and standard errors."""

import numpy as np
import statsmodels.api as sm

import withgrad as wg
from benchmarks import timing


def logistic_loss(beta, X, y):
    total = 0.0
    for i in range(len(y)):
        eta = X[i] @ beta
        total += np.logaddexp(0.0, eta) - y[i] * eta
    return total


def logistic(n, k=10):
    """Two calls that fit the same data, each giving its estimates and standard errors."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, k - 1))])
    y = 1.0 * (rng.logistic(size=n) < X @ rng.normal(0, 0.5, k))

    def ours():
        fit = wg.minimize(logistic_loss, np.zeros(k), (X, y))
        return fit.params, fit.std_errors

    def theirs():
        fit = sm.Logit(y, X).fit(disp=False)
        return fit.params, fit.bse

    return ours, theirs


def state_space_loss(p, y):
    """A stationary AR(1) process seen through noise, by the Kalman filter."""
    noise, shock, phi = p
    mean, variance, total = 0.0, shock / (1 - phi**2), 0.0
    for t in range(len(y)):
        surprise, spread = y[t] - mean, variance + noise
        total += 0.5 * (np.log(2 * np.pi * spread) + surprise**2 / spread)
        gain = variance / spread
        mean = phi * (mean + gain * surprise)
        variance = phi**2 * variance * (1 - gain) + shock
    return total


def state_space(n, **options):
    rng = np.random.default_rng(0)
    y = sm.tsa.arma_generate_sample([1, -0.8], [1], n, distrvs=rng.standard_normal)
    y += rng.normal(0, 0.7, n)
    start = np.array([1.0, 1.0, 0.5])

    def ours():
        fit = wg.minimize(state_space_loss, start, (y,), [(0, None), (0, None), (-1, 1)])
        return fit.params, fit.std_errors

    def theirs():
        model = sm.tsa.UnobservedComponents(y, irregular=True, autoregressive=1)
        fit = model.fit(start, cov_type="approx", disp=False, **options)  # from the Hessian
        return fit.params, fit.bse

    return ours, theirs


def main():
    problems = {
        "logistic regression, 1,000 x 10": logistic(1000),
        "logistic regression, 100,000 x 10": logistic(100_000),
        "state space, 500 steps": state_space(500),
        "state space, 10,000 steps": state_space(10_000),
    }
    rows = []
    for name, (ours, theirs) in problems.items():
        with timing.empty_cache():
            first, found = timing.timed(ours)
        gaps = [f"{np.max(np.abs(a / b - 1)):.0e}" for a, b in zip(found, theirs())]
        again, rival = timing.medians(ours, theirs, bursts=3)
        times = map(timing.duration, (first, again, rival))
        rows.append([name, *times, f"{rival / again:.1f}x", *gaps])
    header = ["model", "first fit", "later fits", "statsmodels", "speed-up", "estimates", "errors"]
    print(timing.table(header, rows))
    print(f"\nThe last two columns are the largest relative differences. On {timing.hardware()}.")


if __name__ == "__main__":
    main()
