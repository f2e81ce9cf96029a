"""Which stand-ins take complex values, and those that only complex values need."""
