"""Models on a few linear combinations of the design columns: PCR, PLS and LDA."""
