"""Right and wrong answers, with crossed effects of pupil and question. The factor fills in."""

import numpy as np
from scipy.stats import norm

RANDOM = ["ability", "ease"]
BOUNDS = {}


def joint(p, X, pupil, question, y):
    eta = X @ p["beta"] + p["ability"][pupil] + p["ease"][question]
    prior = norm.logpdf(p["ability"], 0, np.exp(p["log_sd"][0])).sum()
    prior += norm.logpdf(p["ease"], 0, np.exp(p["log_sd"][1])).sum()
    return np.sum(np.logaddexp(0, eta) - y * eta) - prior


def inputs(size, seed):
    n, pupils, questions = {"small": (3000, 150, 40), "large": (100_000, 5000, 400)}[size]
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 4))])
    pupil, question = rng.integers(pupils, size=n), rng.integers(questions, size=n)
    eta = X @ [0.3, 0.5, -0.4, 0.2, 0.0]
    eta += rng.normal(0, 1.0, pupils)[pupil] + rng.normal(0, 0.6, questions)[question]
    y = (rng.logistic(size=n) < eta).astype(float)
    start = {"beta": np.zeros(5), "log_sd": np.zeros(2)}
    start |= {"ability": np.zeros(pupils), "ease": np.zeros(questions)}
    return start, {"X": X, "pupil": pupil, "question": question, "y": y}


TMB = """
DATA_MATRIX(X); DATA_IVECTOR(pupil); DATA_IVECTOR(question); DATA_VECTOR(y);
PARAMETER_VECTOR(beta); PARAMETER_VECTOR(log_sd); PARAMETER_VECTOR(ability); PARAMETER_VECTOR(ease);
vector<Type> eta = X * beta;
Type total = -dnorm(ability, Type(0), exp(log_sd(0)), true).sum()
  - dnorm(ease, Type(0), exp(log_sd(1)), true).sum();
for (int i = 0; i < y.size(); i++) {
  Type e = eta(i) + ability(pupil(i)) + ease(question(i));
  total += log(1 + exp(e)) - y(i) * e;
}
return total;
"""
