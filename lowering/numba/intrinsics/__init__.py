"""All that a kernel may call, as Numba intrinsics over LLVM vectors, and their compiler."""
