"""File readers and writers, and the step from any `data` argument to a `Source`."""
