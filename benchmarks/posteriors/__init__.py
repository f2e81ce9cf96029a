"""Eight models of posteriordb, each written for withgrad, for NumPyro and for Stan."""
