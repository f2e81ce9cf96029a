"""Python source to IR, by running it on stand-ins: what is known is done now, the rest is emitted."""
