"""Noticing ties in uncompiled code, and looking beside them."""
