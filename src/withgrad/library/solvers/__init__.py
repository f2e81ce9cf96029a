"""SciPy's solvers, as plain Python that is compiled together with the user's function."""
