"""Saved models: versioned JSON with no training rows and nothing executable."""
