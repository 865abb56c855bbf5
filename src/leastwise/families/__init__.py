"""Response distributions and links. A new distribution is one module here and one entry in `registry.FAMILIES`."""
