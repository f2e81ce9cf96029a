"""Numbers and arrays: their operations, as IR."""
