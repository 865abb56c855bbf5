"""Forward, backward and best-subset selection on a compressed copy of the data."""
