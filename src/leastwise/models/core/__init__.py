"""The spec of a model, the record of a fit, and the parts that every kind of model shares."""
