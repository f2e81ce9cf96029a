"""Fits by lme4 and glmmTMB, where a copy of lme4's data lies beside the repository."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom, multivariate_normal, norm, poisson

import withgrad as wg
from withgrad.fit import Covariance

FOLDER = Path(__file__).parents[4] / "shared" / "data" / "mixed"
pytestmark = [pytest.mark.long, pytest.mark.skipif(not FOLDER.exists(), reason="no lme4 data")]


def assert_matches(fit, value, intercept, error):
    assert fit.converged and fit.value == pytest.approx(value, abs=1e-6)
    assert fit.params["beta"][0] == pytest.approx(intercept, rel=1e-5)
    assert fit.std_errors["beta"][0] == pytest.approx(error, rel=1e-4)


def test_sleepstudy():
    def joint(p, subject, days, y):
        b = p["beta"] + p["b"][subject]
        effects = multivariate_normal.logpdf(p["b"], np.zeros(2), p["cov"]).sum()
        return -effects - norm.logpdf(y, b[:, 0] + b[:, 1] * days, p["sigma"]).sum()

    d = pd.read_csv(FOLDER / "sleepstudy.csv")
    start = {"beta": np.zeros(2), "cov": np.eye(2), "sigma": 1.0, "b": np.zeros((18, 2))}
    data = pd.factorize(d["Subject"])[0], d["Days"], d["Reaction"]
    fit = wg.minimize(joint, start, data, {"cov": Covariance(), "sigma": (0, None)}, random="b")
    assert_matches(fit, 875.9696722, 251.40510, 6.632123)
    interval = fit.profile(lambda p: np.sqrt(p["cov"][1, 1])).interval()
    assert interval == pytest.approx((3.8012, 8.7534), abs=1e-4)


def test_cbpp():
    def joint(p, X, herd, size, y):
        chance = expit(X @ p["beta"] + p["u"][herd])
        return -norm.logpdf(p["u"], 0, p["sd"]).sum() - binom.logpmf(y, size, chance).sum()

    d = pd.read_csv(FOLDER / "cbpp.csv")
    X = np.column_stack([np.ones(len(d)), *(d["period"] == k for k in (2, 3, 4))])
    start = {"beta": np.zeros(4), "sd": 1.0, "u": np.zeros(15)}
    data = X, d["herd"].to_numpy() - 1, d["size"], d["incidence"]
    fit = wg.minimize(joint, start, data, {"sd": (0, None)}, random="u")
    assert_matches(fit, 92.02628186, -1.3985325, 0.2324721)
    first = fit.params["u"][0], fit.std_errors["u"][0]
    assert first == pytest.approx((0.59002, 0.39392), abs=1e-5)


def test_grouseticks():
    def joint(p, X, groups, y):
        logs, total = X @ p["beta"], 0.0
        for name, group in groups.items():
            logs = logs + p["u"][name][group]
            total -= norm.logpdf(p["u"][name], 0, np.exp(p["log_sd"][name])).sum()
        return total - poisson.logpmf(y, np.exp(logs)).sum()

    d = pd.read_csv(FOLDER / "grouseticks.csv")
    X = np.column_stack([np.ones(len(d)), d["YEAR"] == 96, d["YEAR"] == 97, d["cHEIGHT"]])
    groups = {name: pd.factorize(d[name])[0] for name in ("BROOD", "INDEX", "LOCATION")}
    start = {"beta": np.zeros(4), "log_sd": dict.fromkeys(groups, 0.0)}
    start["u"] = {name: np.zeros(group.max() + 1) for name, group in groups.items()}
    fit = wg.minimize(joint, start, (X, groups, d["TICKS"]), random="u")
    assert_matches(fit, 890.2713301, 0.3727816, 0.1963736)
