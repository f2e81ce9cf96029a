"""Runs a function's syntax tree on stand-ins for its numbers and arrays, emitting IR."""
