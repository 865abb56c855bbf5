"""Folds, and the cross-validation loop that every model shares."""
