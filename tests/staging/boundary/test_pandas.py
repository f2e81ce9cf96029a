"""pandas data in compiled code follows pandas' rules, or is refused."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import withgrad as wg
from tests.staging.same import assert_same, refused

RNG = np.random.default_rng(2)
FRAME = pd.DataFrame({"x": RNG.normal(size=9), "y": RNG.normal(size=9), "n": np.arange(9) % 3})
GAPS = FRAME.assign(y=FRAME.y.where(FRAME.n != 1)).set_axis(np.arange(9)[::-1] * 2)
BETA = np.array([0.5, -1.0, 2.0])


def squares(d, b):
    residual = d["y"] - b[0] * d.x
    residual -= b[1]
    return np.sum(residual**2) + residual.std() + np.var(residual) + np.abs(residual).max()


def by_rows(d, b):
    total = sum(row.x * b[row.n] for row in d.itertuples())
    for label, row in d.iterrows():
        total += label * row["x"] * b[0]
    return total + sum(d.x.iloc[i] * b[1] for i in range(len(d)))


def masked(d, b):
    part = d[(d.n > 0) & (d["x"] < 1)]
    shifted = part.x - b[0]
    chosen = shifted[shifted < 0]
    return (chosen * chosen).sum() + shifted[part.n == 2].mean()


def fresh_copies(d, b):
    total = 0.0
    for _ in range(9):
        column, matrix, items = d.x.to_numpy(copy=True), np.asarray(d), d.n.tolist()
        column += b[0]
        matrix[:, 0] += b[1]
        d.values[0, 0] += 1
        total += d.values[0, 0] + column.sum() + matrix[0, 0] + items.pop()
    return total


USES = {
    "copies": fresh_copies,
    "squares": squares,
    "rows": by_rows,
    "masks": masked,
    "skipping": lambda d, b: np.sum(d.y) + np.mean(d.y) * b[0] + (d.y * b[1]).cumsum().sum(),
    "columns": lambda d, b: np.sum(d).sum() * b[0] + (d[["x", "n"]] @ b[:2]).var(),
    "groups": lambda d, b: d.groupby("n")["y"].count().values @ b + (b[d.n] * d.x).mean(),
    "library": lambda d, b: scipy.stats.norm.logpdf(d.x, b[0]).sum() + np.dot(d.x, d.n),
    "iteration": lambda d, b: sum(x * b[n] for x, n in zip(d.x, d.n)) + max(d.x),
    "lags": lambda d, b: (
        (b[0] * d.y).diff().dropna().mean() + (b[1] * d.x).shift(-2).fillna(1).sum()
    ),
    "entries": lambda d, b: sum(d.iloc[i, 0] * FRAME.loc[i, "y"] for i in range(9)),
    "aligned": lambda d, b: (d.x[1:] - d.x[:-1]).sum() * b[0] + (4 in d.x) + d.x[4],
}


@pytest.mark.parametrize("name", USES)
def test_as_in_pandas(name):
    f = USES[name]
    compiled = wg.jit(f)
    for frame in (FRAME, GAPS):
        assert_same(compiled(frame, BETA), f(frame, BETA))


def test_a_gradient_skips_what_pandas_skips():
    complete = wg.grad(squares, 1)(GAPS.dropna(), BETA)
    assert_same(wg.jit(wg.grad(squares, 1))(GAPS, BETA), complete)


def test_a_series_comes_back_with_its_labels():
    def f(d, b):
        return np.exp(b[0] * d.y), d.x.iloc[2:] + b[1], d.n * 2

    for found, expected in zip(wg.jit(f)(GAPS, BETA), f(GAPS, BETA)):
        pd.testing.assert_series_equal(found, expected)


def test_new_data_needs_no_compile_and_a_new_column_is_seen():
    frame, compiled = FRAME.copy(), wg.jit(lambda d, b: (d["z"] * b).sum())
    with pytest.raises(KeyError):
        compiled(frame, 2.0)
    for value in (1.0, 3.0):
        frame["z"] = value
        assert compiled(frame, 2.0) == 18 * value
    assert len(compiled.variants) == 2


def add_in_place(d, b):
    column = d.x
    column += b[0]


@pytest.mark.parametrize(
    "f",
    [
        lambda d, b: (d.x * b[0])[1:] - d.x[:-1],
        lambda d, b: np.exp(d * b[0]),
        lambda d, b: np.add(d, b[0]).sum(),
        lambda d, b: (d.x * b[0])[int(b[2])],
        lambda d, b: b[2] in d.x,
        lambda d, b: d.sample(2).x.sum(),
        lambda d, b: d.fillna(0, inplace=True),
        lambda d, b: list(reversed(d.x)),
        lambda d, b: (d.x * b[0]).rank(),
        lambda d, b: np.maximum.accumulate(d.y * b[0]),
        lambda d, b: np.fix(d.x * b[0]).std(),
        add_in_place,
    ],
)
def test_what_an_array_would_do_differently_is_refused(f):
    refused(f, GAPS, BETA, because="to_numpy")


@pytest.mark.parametrize("labelled", [pd.Series, pd.DataFrame])
def test_a_write_that_pandas_would_not_see_is_refused(labelled):
    @wg.jit
    def total(data, a):
        a[0] = 100.0
        return data.sum().sum()

    x = np.ones(3)
    assert total(labelled(x, copy=True), x) == 3 and x[0] == 100
    with pytest.raises(wg.CompileError, match="shares memory"):
        total(labelled(x, copy=False), x)
