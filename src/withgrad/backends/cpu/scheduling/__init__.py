"""Passes that fit a program to a processor: its lanes, threads, caches and BLAS."""
