"""The wording of the diagnostics, and the public views of their records."""
