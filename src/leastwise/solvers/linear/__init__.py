"""Linear algebra and least squares: Cholesky factors, cross-products, rank detection and the well-conditioned basis."""
