"""Ridge, lasso and elastic net, for any family. Start at `driver`."""
