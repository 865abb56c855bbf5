"""Generalised linear models: maximum likelihood by IRLS (Newton's method), and penalised paths.

Coefficients are one flat vector, with a block of design columns for each linear predictor. For a categorical response
the first class is the reference, so the blocks belong to the second class, the third, and so on.
"""
