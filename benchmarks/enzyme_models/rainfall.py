"""A soil store and two reservoirs that turn rain into river flow, as hydrologists calibrate."""

import numpy as np


def flow(p, rain, demand):
    soil, fast, slow = 0.4 * p["capacity"], 0.0, 10.0
    runoff = np.empty(len(rain))
    for t in range(len(rain)):
        wetness = soil / p["capacity"]
        recharge = rain[t] * wetness ** p["shape"]
        soil += rain[t] - recharge - demand[t] * min(wetness / p["wilting"], 1.0)
        fast += p["split"] * recharge
        slow += (1 - p["split"]) * recharge
        runoff[t] = p["fast"] * fast + p["slow"] * slow
        fast *= 1 - p["fast"]
        slow *= 1 - p["slow"]
    return runoff


def loss(p, rain, demand, gauged):
    return np.mean((np.sqrt(flow(p, rain, demand)) - np.sqrt(gauged)) ** 2)


def inputs(size, seed):
    n = {"small": 730, "large": 200_000}[size]
    rng = np.random.default_rng(seed)
    rain = rng.exponential(7, n) * (rng.uniform(size=n) < 0.4)
    demand = 2 + 1.5 * np.sin(2 * np.pi * np.arange(n) / 365)
    truth = {
        "capacity": 250.0,
        "shape": 2.2,
        "wilting": 0.7,
        "split": 0.4,
        "fast": 0.3,
        "slow": 0.03,
    }
    gauged = flow(truth, rain, demand) * np.exp(rng.normal(0, 0.1, n))
    return {name: 0.9 * value for name, value in truth.items()}, (rain, demand, gauged)
