"""From a `ModelSpec` to a `FittedModel`: one module or package for each estimator. Start at `fitting`."""
