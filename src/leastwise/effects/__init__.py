"""What a fit implies for each feature, as numbers: effects, importance, curves, contributions and reliability."""
