def jit(f):  # replaced by the compiler
    return f
