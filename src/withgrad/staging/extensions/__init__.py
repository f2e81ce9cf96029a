"""What `withgrad.extend` offers that needs a meaning of its own in compiled code."""
