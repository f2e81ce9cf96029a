"""The intermediate representation: scalars in structured loops over n-dimensional buffers."""

from withgrad.ir import operations  # noqa: F401
