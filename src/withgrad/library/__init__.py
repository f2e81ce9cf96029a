"""NumPy, SciPy and `math`, spelled in plain Python over the core operations.

Both modes treat this code exactly as they treat the user's: eager mode runs it rewritten whenever
an argument is tracked, and `jit` compiles it. See `withgrad.ops.registry` for when each part loads.
"""
