"""Each operation once: its NumPy meaning and its derivative, for eager and compiled code alike."""
