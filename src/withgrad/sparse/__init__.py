"""Sparse matrices: a direct solver that withgrad itself compiles, and `scipy.sparse` over it."""
