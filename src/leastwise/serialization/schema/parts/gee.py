"""The schema of a GEE fit's part, whose figures are all among the fit's statistics."""

from leastwise.models.gee import GeePart
from leastwise.serialization.schema.parts.registry import define_part

define_part("gee", GeePart)
