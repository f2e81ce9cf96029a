"""Checks every mix of forward and reverse mode, to some order, uncompiled and compiled."""

import numpy as np

import withgrad as wg


def forward(f, v):
    return lambda x: wg.jvp(f, (x,), (v,))[1]


def reverse(f, w):
    return lambda x: wg.vjp(f, x)[1](w)[0]


def checked_derivatives(f, x, order, rng, rtol):
    """Each derivative of `f` is held to differences of `f`, and then takes its place."""
    if order == 0:
        return []
    v, w = rng.normal(size=np.shape(x)), rng.normal(size=np.shape(f(x)))
    along = (np.asarray(f(x + 1e-6 * v)) - f(x - 1e-6 * v)) / 2e-6
    pushed, pulled = forward(f, v), reverse(f, w)
    floor = rtol * (1 + np.max(abs(along), initial=0))
    np.testing.assert_allclose(pushed(x), along, rtol, floor)
    np.testing.assert_allclose(np.sum(pulled(x) * v), np.sum(pushed(x) * w), 1e-9, 1e-4 * floor)
    found = [pushed, pulled]
    for derivative in pushed, pulled:
        found += checked_derivatives(derivative, x, order - 1, rng, rtol)
    return found


def check_modes(f, x, order=2, compiled=True, rtol=1e-6):
    """`f` maps an array to a number or an array."""
    for derivative in checked_derivatives(f, x, order, np.random.default_rng(0), rtol):
        if compiled:
            want = derivative(x)
            floor = 1e-9 * (1 + np.max(abs(want), initial=0))
            np.testing.assert_allclose(wg.jit(derivative)(x), want, 1e-9, floor)
