"""Models for features that are measured with error."""
