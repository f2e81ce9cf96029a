"""Factorisations, solves and matrix functions, which NumPy's and SciPy's `linalg` share."""
