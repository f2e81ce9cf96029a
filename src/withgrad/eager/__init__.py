"""Uncompiled differentiation: a graph of the operations that ran, and its backward pass."""
