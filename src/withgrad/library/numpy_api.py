"""Loads the stand-ins for NumPy and `math`."""

from withgrad.library import (  # noqa: F401
    conversions,
    creation,
    einsum,
    joining,
    linalg,
    math_module,
    pointwise,
    polynomials,
    products,
    reductions,
    scans,
    searching,
    selection,
    skipping_nan,
    sorting,
    ufuncs,
    views,
)
from withgrad.library.complex import arrays, spectra  # noqa: F401
