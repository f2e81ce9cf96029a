"""What passes between the caller and compiled code, in either direction."""
