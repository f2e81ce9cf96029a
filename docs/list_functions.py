"""Writes functions.md from the tables: `python -m docs.list_functions`."""

import importlib
import textwrap
from pathlib import Path

import numpy as np
import scipy.stats

from withgrad.ops import registry
from withgrad.ops.complex.formulas import FORMULAS
from withgrad.ops.complex.rules import STAND_INS
from withgrad.ops.elementwise import BY_FUNCTION

PAGE = Path(__file__).with_name("functions.md")
MODULES = [
    "numpy",
    "numpy.lib.scimath",
    "numpy.fft",
    "numpy.linalg",
    "numpy.lib.stride_tricks",
    "numpy.polynomial.polynomial",
    *[f"numpy.polynomial.{name}" for name in ("chebyshev", "hermite", "hermite_e", "legendre")],
    "math",
    "cmath",
    "scipy.fft",
    *[f"scipy.{name}" for name in ("special", "linalg", "integrate", "interpolate", "ndimage")],
    "scipy.signal",
    "scipy.spatial.distance",
]
INTRODUCTION = """\
# Supported functions

Each of these works on tracked values and in compiled code, with derivatives of every order where it
has them. An argument that is not supported raises an error that names it. Each function is tested
against the real one on generated arguments; `pytest tests --long SEED` tries many more. Results
agree up to rounding, and booleans or bytes that NumPy or SciPy would take to `float16` or `float32`
may give `float64`. `python -m docs.list_functions` writes this page from withgrad's own tables. See
also [the language](language.md).
"""


def is_supported(function):
    return callable(function) and any(
        function is known or (hasattr(function, "__func__") and function == known)
        for known in (*registry.FUNCTIONS, *BY_FUNCTION)
    )


def supported_in(owner):
    names = [name for name in sorted(getattr(owner, "__all__", dir(owner))) if name[0] != "_"]
    return [name for name in names if is_supported(getattr(owner, name, None))]


def methods_of(owner):
    return sorted(name for cls, name in registry.METHODS if cls is owner and name[0] != "_")


def listing(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 100)


def takes_complex(function):
    if type(function) is np.ufunc and function in BY_FUNCTION:
        return BY_FUNCTION[function].name in FORMULAS
    return registry.FUNCTIONS.get(function) in STAND_INS


def complex_values(modules):
    paragraphs = ["These take complex values, as do the array methods of the same names."]
    for module in modules:
        names = supported_in(module)
        taking = [name for name in names if takes_complex(getattr(module, name))]
        if taking:
            paragraphs.append(
                f"`{module.__name__}`:\n{listing(taking) if taking != names else 'all.'}"
            )
    return "\n\n".join(paragraphs)


def statistics():
    rows = {}
    for name in dir(scipy.stats):
        if methods := methods_of(type(getattr(scipy.stats, name))):
            rows.setdefault(tuple(methods), []).append(name)
    for names in rows.values():
        if "vonmises_line" in names:  # it shares a class with `vonmises`, and is refused
            names.remove("vonmises_line")
    families = [name for names in rows.values() for name in names]
    functions = [name for name in supported_in(scipy.stats) if name not in families]
    return "\n\n".join(
        [
            listing(functions),
            "Distributions can also be frozen, as in `norm(0, s).logpdf(x)`. Freeze\n"
            "`multinomial`, `multivariate_t` and the Wisharts inside the differentiated function.",
            *[f"{listing(names)}:\n{listing(methods)}" for methods, names in rows.items()],
        ]
    )


def page():
    modules = [importlib.import_module(name) for name in MODULES]
    registry.load_library()
    sections = {f"`{module.__name__}`": listing(supported_in(module)) for module in modules}
    built = [cls.__name__ for cls, name in registry.METHODS if "interpolate" in cls.__module__]
    sections["`scipy.interpolate`"] += (
        f"\n\nThese can be called if SciPy built them beforehand:\n{listing(sorted(built))}"
    )
    sections["Array methods and attributes"] = listing(
        sorted([*methods_of(np.ndarray), *registry.PROPERTIES])
    )
    sections["Complex values"] = complex_values(modules)
    sections["Ufunc methods"] = listing(methods_of(np.ufunc))
    sections["`numpy.random.Generator`"] = listing(methods_of(np.random.Generator))
    sections["`scipy.stats`"] = statistics()
    return INTRODUCTION + "".join(f"\n## {title}\n\n{body}\n" for title, body in sections.items())


if __name__ == "__main__":
    PAGE.write_text(page())
