"""Checks of the promise: the right answer, or, unless one is `required`, a clear refusal."""

import numpy as np

import withgrad as wg


def is_refusal(error):
    text = str(error) + "".join(getattr(error, "__notes__", []))
    return (
        isinstance(error, wg.CompileError)
        or isinstance(error, (TypeError, ValueError))
        and "withgrad" in text
    )


def gives(compute, want, rtol=1e-5, required=False):
    try:
        got = compute()
    except Exception as error:
        if required or not is_refusal(error):
            raise
        return
    got, want = np.asarray(got, float), np.asarray(want, float)
    floor = rtol * np.max(abs(want), where=np.isfinite(want), initial=0) * 1e-2
    assert np.allclose(got, want, rtol, floor, equal_nan=True), (
        f"got {got.tolist()} for {want.tolist()}"
    )


def slope(f, x, h=1e-6):
    steps = h * np.eye(np.size(x)).reshape(-1, *np.shape(x))
    return np.reshape(
        [(float(f(x + step)) - float(f(x - step))) / (2 * h) for step in steps], np.shape(x)
    )


def agrees(f, x, gradient=None, required=False):
    """The value and gradient in both modes. Pass `gradient=False` to check the value alone."""
    value = float(f(x))
    gives(lambda: wg.jit(f)(x), value, 1e-7, required)
    want = slope(f, x) if gradient is None else gradient
    for both in wg.value_and_grad(f), wg.jit(wg.value_and_grad(f)):
        gives(lambda both=both: both(x)[0], value, 1e-7, required)
        if gradient is not False:
            gives(lambda both=both: both(x)[1], want, 1e-5, required)
