"""Each parameter that the installed NumPy and SciPy have is honoured or refused by name."""

import inspect
from inspect import Parameter

import numpy as np
import pytest
from scipy import interpolate, ndimage, stats

import withgrad as wg
from tests.library.test_coverage import all_samples
from withgrad.errors import Refusal, probing
from withgrad.library import signatures
from withgrad.library.signatures import POSITIONAL, name_of, signature_of
from withgrad.ops import registry

all_samples()  # which imports everything that has a stand-in
registry.load_library()
METHODS_OF_OBJECTS = [
    (getattr(cls.real, name), function)
    for cls in signatures.Incomplete.__subclasses__()
    for name, function in vars(cls).items()
    if inspect.isfunction(function) and name != "__init__" and hasattr(cls.real, name)
    if "<locals>" not in function.__qualname__
]
PAIRS = [
    (name_of(original), theirs.parameters, stand_in, inspect.signature(stand_in).parameters)
    for original, stand_in in signatures.pairs() + METHODS_OF_OBJECTS
    if (theirs := signature_of(original))
]
# Our default, where it is spelled otherwise but means the same as the real one.
SAME_DEFAULT = {
    ("where", None, True),
    ("step", None, 1),
    ("dtype", float, None),
    ("out", None, (None, None)),
    ("rtol", 1e-15, np._NoValue),
    ("axis", -1, np._NoValue),
    ("keepdims", False, np._NoValue),
}


def of_kind(parameters, *kinds):
    return [parameter for parameter in parameters.values() if parameter.kind in kinds]


def test_positional_parameters_come_in_the_real_order():
    wrong = []
    for name, theirs, _, ours in PAIRS:
        real = of_kind(theirs, *POSITIONAL, Parameter.KEYWORD_ONLY)
        is_open = of_kind(theirs, Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        for k, parameter in enumerate(of_kind(ours, *POSITIONAL)):
            if k < len(real) and real[k].kind is not Parameter.POSITIONAL_ONLY:
                if real[k].name not in (parameter.name, "self"):
                    wrong.append((name, parameter.name))
            elif k >= len(real) and not is_open:
                wrong.append((name, parameter.name))
    assert not wrong, str(wrong)


def test_defaults_are_the_real_ones():
    wrong = []
    for name, theirs, _, ours in PAIRS:
        for key in set(theirs) & set(ours):
            found, wanted = ours[key].default, theirs[key].default
            is_unset = found is None and wanted is np._NoValue
            if not (found is wanted or found == wanted or is_unset):
                if (key, found, wanted) not in SAME_DEFAULT:
                    wrong.append((name, key, found, wanted))
    assert not wrong, str(wrong)


def test_no_stand_in_swallows_keywords():
    """Those that take any keyword pass them to the user's function, or check them themselves."""
    for name, theirs, stand_in, ours in PAIRS:
        if of_kind(ours, Parameter.VAR_KEYWORD) and not of_kind(theirs, Parameter.VAR_KEYWORD):
            assert stand_in.__qualname__.startswith("_frozen"), name


def test_every_other_parameter_is_refused_by_name():
    refused = 0
    for name, theirs, stand_in, ours in PAIRS:
        if of_kind(ours, Parameter.VAR_KEYWORD):
            continue
        required = [object() for p in of_kind(ours, *POSITIONAL) if p.default is p.empty]
        for parameter in of_kind(theirs, Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
            key = parameter.name
            if key not in (*ours, "self") and not key.startswith(signatures.PERMISSIONS):
                with probing(), pytest.raises(Refusal, match=f"`{key}` of"):
                    signatures.translated(stand_in, tuple(required), {key: object()})
                    pytest.fail(f"{name} takes {key}")
                refused += 1
    assert refused > 200


MODES = pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
X = np.array([0.3, -1.2, 2.5, 0.7])


@MODES
@pytest.mark.parametrize(
    "f, words",
    [
        (lambda x: np.unique(x, axis=0)[0], "`axis` of unique"),
        (lambda x: np.median(x, None, np.zeros(())), "`out` of median"),
        (lambda x: x.argsort(order="a")[0], "`order` of argsort"),
        (lambda x: np.exp(x, casting="no")[0], "`casting` of"),
        (lambda x: stats.skew(x, nan_policy="omit"), "`nan_policy` of skew"),
        (lambda x: ndimage.convolve(x, [1.0, 2.0], origin=-1)[0], "`origin` of convolve"),
        (lambda x: interpolate.BSpline(np.arange(6.0), x, 1)(2.5, nu=1), "`nu` of"),
        (lambda x: stats.norm(x[0]).moment(2), "`moment` of this frozen distribution"),
    ],
)
def test_a_refusal_names_the_function_and_argument(mode, f, words):
    with pytest.raises((Refusal, wg.CompileError), match=words):
        mode(wg.grad(f))(X)


@MODES
def test_arguments_at_their_defaults_are_accepted(mode):
    def f(x):
        middle = np.median(x, None, None, True, True)[0]
        return middle + stats.skew(x, nan_policy="propagate") + x.astype(float, "K").sum()

    assert mode(wg.value_and_grad(f))(X)[0] == pytest.approx(f(X.copy()))
