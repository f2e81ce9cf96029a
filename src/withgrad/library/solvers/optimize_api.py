"""Loads the stand-ins for `scipy.optimize`."""

from withgrad.library.solvers import minima_api, roots_api

__all__ = ["minima_api", "roots_api"]
