"""Regression with measurement error in the predictors: York regression and attenuation correction."""
