"""Finding ties in compiled code, and making the programs that look beside them."""
