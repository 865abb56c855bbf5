"""Linear mixed models, solved from cross-products alone.

The model is y = Xβ + Σ Z_f b_f + ε, where each level of grouping factor f has random effects b ~ N(0, σ²Σ_f).
`cross_products` reduces the rows, `layout` chooses the elimination order, `cholesky` factors the mixed-model equations
for given Σ, `likelihood` computes the deviance, `coordinates` its derivatives, `optimise` estimates Σ, and
`inference` and `prediction` give degrees of freedom and prediction errors.
"""
