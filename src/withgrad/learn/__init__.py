"""Learners that compose, after Fong, Spivak and Tuyéras, *Backprop as Functor*.

`f >> g` composes in sequence and `f @ g` side by side, for networks, for parameterised functions
and for learners. `to_para` and `to_learner` lead from each to the next, and respect both.

>>> import numpy as np
>>> net = Layer(1, 8) >> Layer(8, 1, activation=identity)
>>> learner = to_learner(to_para(net, np.tanh), squared_error, step=0.01, optimizer=Adam())
>>> X = np.linspace(-2, 2, 50)
>>> fit = learner.fit(X, np.sin(X), epochs=1000, rng=0)
>>> round(float(fit.predict([1.0])[0, 0]), 1)
0.8
"""

from withgrad.learn.activations import identity, relu, sigmoid, softmax
from withgrad.learn.errors import (
    cross_entropy,
    half_squared_error,
    softmax_cross_entropy,
    squared_error,
)
from withgrad.learn.heads import Head, HeadLearner
from withgrad.learn.learner import Learner, to_learner
from withgrad.learn.network import Layer, Network
from withgrad.learn.optimizers import (
    AdaGrad,
    Adam,
    Clip,
    Descent,
    Momentum,
    Nesterov,
    Optimizer,
    WeightDecay,
)
from withgrad.learn.para import Para, to_para
from withgrad.learn.patterns import convolution, dropout, recurrent, residual, side_by_side, tie
from withgrad.learn.results import DivergenceError, Fit
from withgrad.learn.storage import load, save

__all__ = [
    "AdaGrad",
    "Adam",
    "Clip",
    "Descent",
    "DivergenceError",
    "Fit",
    "Head",
    "HeadLearner",
    "Layer",
    "Learner",
    "Momentum",
    "Nesterov",
    "Network",
    "Optimizer",
    "Para",
    "WeightDecay",
    "convolution",
    "cross_entropy",
    "dropout",
    "half_squared_error",
    "identity",
    "load",
    "recurrent",
    "relu",
    "residual",
    "save",
    "side_by_side",
    "sigmoid",
    "softmax",
    "softmax_cross_entropy",
    "squared_error",
    "tie",
    "to_learner",
    "to_para",
]
