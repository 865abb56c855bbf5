"""Least squares and maximum likelihood, and the fits that reduce to them."""
