"""The public functions and result classes: a thin facade that joins fitting below with presentation above it."""
