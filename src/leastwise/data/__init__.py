"""Columns, blocks of rows, sources, and the reduction that runs over their blocks."""
