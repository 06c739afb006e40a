"""CUDA kernels, run through CuPy."""
