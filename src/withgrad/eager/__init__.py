"""Uncompiled differentiation: tracked values record a graph, and a backward pass sweeps it."""

from withgrad.eager import hooks, protocols

__all__ = ["hooks", "protocols"]  # importing them completes tracked values and rewritten code
