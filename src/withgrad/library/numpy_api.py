"""Loads the stand-ins for NumPy and `math`."""

from withgrad.library import basics  # noqa: F401
