"""Generalised estimating equations for any family with one linear predictor."""
