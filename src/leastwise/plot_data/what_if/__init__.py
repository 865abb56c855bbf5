"""The inputs and the intervals of the report's what-if panel."""
