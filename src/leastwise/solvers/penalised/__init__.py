"""Exact ridge, lasso and elastic net solvers for the squared loss, on Gram matrices and on wide or sparse data."""
