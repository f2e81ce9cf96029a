"""Transformations from IR to IR; `pipeline` puts them in order."""
