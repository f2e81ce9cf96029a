"""Uncompiled differentiation: tracked values record a graph, and a backward pass sweeps it."""

from withgrad.eager import complex, hooks, probes, protocols

__all__ = [
    "complex",
    "hooks",
    "probes",
    "protocols",
]  # they complete tracked values and rewritten code
