"""Passes that make a program smaller or faster on any processor."""
