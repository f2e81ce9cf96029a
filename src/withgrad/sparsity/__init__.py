"""Sparse Jacobians and Hessians: patterns found from the program, and values by colours."""

from withgrad.sparsity.derivatives import sparse_hessian, sparse_jacobian

__all__ = ["sparse_hessian", "sparse_jacobian"]
