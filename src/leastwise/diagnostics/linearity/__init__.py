"""Linearity: whether a curve in a feature, or an interaction of two, would explain some of the residuals."""
