"""Complex values, as pairs of real ones. So derivatives, the IR and SIMD code all stay real.

Each mode has a thin class for a pair. What an operation does to pairs is written here, once.
"""
