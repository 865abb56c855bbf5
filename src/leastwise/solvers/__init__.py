"""Numerical solvers: arrays or blocks of rows in, frozen records out."""
