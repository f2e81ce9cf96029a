"""What turns the IR into running code, one folder for each kind of processor."""
