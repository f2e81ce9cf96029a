"""From scheduled IR to machine code: LLVM text, linking, threads and the disk cache."""
