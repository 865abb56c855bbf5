"""Independence: whether the residuals have intraclass correlation or autocorrelation."""
