"""The stages of `lw.analyze`, as data: preparation, model search, held-out validation and findings."""
