"""Uncompiled differentiation: tracked values record a graph, and a backward pass sweeps it."""

from withgrad.eager import calls, protocols, series

__all__ = ["calls", "protocols", "series"]
