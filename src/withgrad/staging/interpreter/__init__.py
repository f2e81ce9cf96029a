"""Python's syntax, calls and attributes, run on staged values."""
