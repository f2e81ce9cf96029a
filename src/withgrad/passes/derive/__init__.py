"""Reverse mode on the IR. Its output is ordinary IR, so it can be differentiated again."""
