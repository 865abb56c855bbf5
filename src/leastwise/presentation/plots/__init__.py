"""The matplotlib figures of `lw.plot`, which the report also embeds."""
