"""Estimates with their covariance, degrees of freedom and tests."""
