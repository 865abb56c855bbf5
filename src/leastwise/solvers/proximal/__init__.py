"""Penalised paths for any family: proximal Newton solvers that share their passes over the rows."""
