"""The intermediate representation: scalars in structured loops over n-dimensional buffers."""
