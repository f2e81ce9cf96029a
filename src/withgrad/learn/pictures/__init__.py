"""Drawings of composites, networks and training runs. They need Matplotlib."""
