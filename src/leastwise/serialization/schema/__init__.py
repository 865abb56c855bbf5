"""The JSON keys and the validation of each record that a model file holds. Importing a module defines its schemas."""

from leastwise.serialization.schema import design, estimate, spec, summaries

__all__ = ["design", "estimate", "spec", "summaries"]
