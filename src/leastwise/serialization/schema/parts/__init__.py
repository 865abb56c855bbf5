"""The schemas of what each kind of estimator adds to a fit."""
