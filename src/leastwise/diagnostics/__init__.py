"""One module or package per assumption, on the statistics in `core`. `run.run_diagnostics` runs them."""
