"""Generated pandas expressions give, in both modes, what pandas gives, or are refused."""

import importlib.util
import random

import numpy as np
import pandas as pd
import pytest

import withgrad as wg
from tests.judge import gives, is_refusal, slope
from withgrad.library import pandas_api
from withgrad.ops import registry

HEADER = """
import numpy as np, pandas as pd
from numpy.polynomial import chebyshev
from scipy import special, stats

def added(a, b):
    a += b
    return a

def kept(a, b):
    part = a.iloc[1:]
    part += b
    return a

def zeroed(a, where):
    a = a * 1
    a[where] = 0.25
    return a
"""
X = np.array([0.31, -1.23, 2.57, 0.79, -0.43])
COLUMNS = {
    "a": [1.1, 2.3, 4.7, 3.1, -0.6],
    "gappy": [1.3, np.nan, -4.1, 3.7, np.nan],
    "absent": [np.nan] * 5,
    "n": [2, 0, 1, 4, 3],
    "flag": [True, False, True, True, False],
    "narrow": np.array([0.5, 1.5, np.nan, -2.25, 4.0], np.float32),
}
INDEXES = [None, [3, 0, 1, 4, 2], [10, 0, 0, 4, 2], list("vwxyz")]

# Each letter in braces is an expression: a Series, a column, a mask, an array or a number.
GRAMMAR = {
    "c": "d.a; d.a; d.gappy; d['gappy']; d.n; d.flag; d.narrow; d.absent; d.a[::-1]; d.a.shift()",
    "s": """x * {c}; {c} - x; x[0] * {c}; {c} / x[1]; {s} + {s}; {s} * {c}; {c} - {s}; {s} * {n};
    {n} - {s}; {s} + {a}; {a} * {s}; -{s}; abs({s}); {s} ** 2; {s} % 1.7; {s} // 0.7; {m} * {s};
    {m} * x; np.exp({s} / 9); np.sign({s}); np.log({s}); np.maximum({s}, {c}); np.fmin({s}, {n});
    np.add(x, {c}); special.expit({s}); special.softplus({s}); chebyshev.chebval({c}, x); {s}.abs();
    {s}.cumsum(); np.cumsum({s}); {s}.cumprod(); {s}.copy(); {s}.round(1); np.round({s});
    {s}.clip({n}, {n}); {s}.clip(lower={n}); {s}.clip(np.nan, 1); np.clip({s}, -1, 2); {s}.dropna();
    {c}.clip(upper={n}); np.clip({s}, 0, {c}); {s}.fillna({n}); {c}.fillna({n}); {s}.shift();
    {s}.mask({m}, {n}); {s}.where({m}, {s}); {s}.rename('r');
    {s}.shift(-2); {s}.diff(); {s}.diff(2); {s}.astype(float); {s}.astype('float32'); {s}[{m}];
    {s}.loc[{m}]; {c}[{m}]; {s}[x > 0]; {s}[1:]; {s}.iloc[::-1]; {s}.iloc[[2, 0]]; {s}[[0, 2]];
    {s}.head(3); {s}.tail(2); {s}.mul({c}); {c}.sub({s}); {s}.pow(2); {s} + [1, 2, 3, 4, 5];
    d[['a', 'gappy']] @ x[:2]; x @ d[['a', 'n']]; d[['n', 'a']].dot(x[1:3]); added({s}, {s});
    added(np.zeros(5), {s}); added(x * 1, {c}); kept({s}, {n}); zeroed({s}, {m}); sum([{s}, {s}]);
    {s}.where({m}); {s}.rank(); {s}.sort_values(); np.flip({s}); special.zeta(2.0, abs({s}) + 1);
    x * d.a.astype('Float64'); (d[['a']] * x[0]).a; {s}.iloc[int(x[2]):];
    {s}.iloc[np.argsort(x)]; {s}.T; np.transpose({s}); np.take({s}, [2, -1]); np.repeat({s}, 2);
    np.clip(x, 0, {c}); np.argsort(x * d.a); pd.Series(x, list('vwxyz'), float)""",
    "m": """{s} > {n}; {c} > x[0]; {s} <= {c}; d.flag; d.a > 2; {s}.isna(); {s}.notna(); ~({m});
    ({m}) & ({m}); ({m}) | (x > 0); np.isnan({s}); {s} != {s}""",
    "a": """x; np.asarray({s}); {s}.values; {s}.to_numpy(); np.array({s}); np.where({m}, {s}, 0);
    np.sort({s}); np.diff({s}); stats.zscore({s}); stats.norm.logpdf({c}, x[0]); np.nan_to_num({s});
    stats.norm({s}, 2).logpdf(0.5); special.softmax({s}); np.interp({s}, [0, 1], x[:2]); x[d.n];
    np.polyval(x, {c}); np.concatenate([{s}, x]); np.stack([{s}, {c}]).sum(0); np.ravel({s});
    np.sinc({s}); np.zeros_like({s}); np.array({s}.tolist()); np.r_[{s}, 1]; x.clip({c})""",
    "n": """x[0]; x[2]; 0.5; 2; {s}.sum(); np.sum({s}); {s}.mean(); np.mean({s}); {s}.std();
    np.std({s}); {s}.var(ddof=0); np.var({s}, ddof=1); {s}.max(); np.min({s}); {s}.prod();
    {s}.count(); {s}.argmax(); np.argmin({s}); ({m}).any(); {s}.all(); ({m}).mean(); ({m}).sum();
    {s}.sum(axis=0); {s}.sum(skipna=False); {s}.median(); np.median({s}); np.nanmean({s});
    np.average({s}); np.ptp({s}); {s}[0]; {s}['w']; {s}.loc[4]; {s}.iloc[-1]; {s}[int(x[2])];
    {s} @ {c}; x @ {s}; {c}.dot({s}); np.dot({s}, x); np.linalg.norm({s}); special.logsumexp({s});
    sum({s}); max({s}); len({s}); {s}.size; (0 in {s}); {a}.std(); {a}.sum()""",
}
RULES = {letter: [rule.strip() for rule in text.split(";")] for letter, text in GRAMMAR.items()}


class Expansion(dict):
    def __init__(self, rng, depth):
        self.rng, self.depth = rng, depth

    def __missing__(self, letter):
        choices = RULES[letter] if self.depth > 0 or letter == "c" else RULES[letter][:4]
        return f"({self.rng.choice(choices).format_map(Expansion(self.rng, self.depth - 1))})"


def frame_with(index):
    return pd.DataFrame(COLUMNS, index=index)


def summary_of(letter, expression):
    """Numbers that tell the values, and a Series from an array."""
    if letter == "n":
        return f"np.array([{expression} * 1.0])"
    return f"(lambda v: np.append(np.asarray(v) * 1.0, [v.std(), v.sum()]))({expression})"


def load(folder, name, sources):
    path = folder / f"{name}.py"
    functions = "".join(f"    lambda x, d: {source},\n" for source in sources)
    path.write_text(f"{HEADER}\nFUNCTIONS = [\n{functions}]\n")
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.FUNCTIONS


def check_uncompiled(f, frame, want, has_slope):
    """Whether the expression is supported."""
    try:
        found = wg.vjp(lambda x: f(x, frame), X)[0]
    except Exception as error:
        if is_refusal(error):
            return False
        raise
    gives(lambda: found, want)
    if has_slope:
        weights = np.where(np.isfinite(want), np.arange(1.0, len(want) + 1), 0)

        def total(x):
            return np.sum(np.where(weights > 0, f(x, frame), 0) * weights)

        wide, narrow = slope(total, X, 1e-4), slope(total, X, 1e-6)
        if np.allclose(wide, narrow, 1e-5, 1e-6) and np.isfinite(want).all():
            np.testing.assert_allclose(wg.grad(total)(X), narrow, 1e-4, 1e-5)
    return True


@pytest.mark.filterwarnings("ignore")
def test_generated_expressions(effort, tmp_path):
    rng = random.Random(effort.seed)
    count, compiled_count = (1000, 100) if effort.long else (150, 10)
    letters = rng.choices("sssnna", k=count)
    sources = [summary_of(k, Expansion(rng, rng.randint(1, 3))[k]) for k in letters]
    supported, failures = 0, []
    for number, (source, f) in enumerate(zip(sources, load(tmp_path, "generated", sources))):
        frame = frame_with(rng.choice(INDEXES))
        try:
            want = np.asarray(f(X.copy(), frame), float)
        except Exception:
            continue
        try:
            is_smooth = "float32" not in source and "narrow" not in source and number % 3 == 0
            if check_uncompiled(f, frame, want, is_smooth):
                supported += 1
                if supported <= compiled_count:
                    gives(lambda f=f, frame=frame: wg.jit(f)(X, frame), want)
        except Exception as error:
            failures.append(f"{source} on {list(frame.index)}: {error!r:.300}")
    assert not failures, "\n".join(failures)
    assert supported > count / 2


def test_an_argument_that_only_pandas_takes_is_refused_past_any_except():
    def f(x):
        try:
            return (x * frame_with(None).a).shift(1, None).sum()
        except Exception:
            return x[0]

    with pytest.raises(TypeError, match="arguments of a Series' `shift`"):
        wg.grad(f)(X)


def outcome(function, args):
    try:
        return function(*args)
    except Exception:
        return None


@pytest.mark.filterwarnings("ignore")
def test_what_is_listed_as_converting_does_convert():
    importlib.import_module("scipy.stats")
    registry.load_library()
    gappy, compared = frame_with(INDEXES[1]).gappy, 0
    for function in list(registry.FUNCTIONS):
        is_listed = pandas_api.rule_for(function, [pd.Series]) is pandas_api.on_arrays
        if not is_listed or function is np.empty_like:
            continue
        for rest in (), (X,), (1,), (X, X):
            want = outcome(function, [gappy.to_numpy(copy=True), *rest])
            found = outcome(function, [gappy.copy(), *rest])
            if isinstance(want, np.ndarray | np.generic) and found is not None:
                assert not isinstance(found, pd.Series), function
                np.testing.assert_array_equal(found, want, str(function))
                compared += 1
    assert compared > 100
