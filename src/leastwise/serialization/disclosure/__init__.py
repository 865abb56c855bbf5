"""Whether a model file would disclose a training row, or the labels of `groups=`."""
