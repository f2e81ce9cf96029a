"""Branches, loops and `try`, and the merging of values where their paths meet."""
