"""The formulas of the one-dimensional distributions in `scipy.stats`."""
