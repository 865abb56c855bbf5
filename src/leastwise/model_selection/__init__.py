"""Procedures that choose among models: `compare`, `select`, `curve` and `growth`."""
