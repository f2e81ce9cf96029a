"""Compiled functions: choosing, building and calling the native code for a call's arguments."""
