"""The CPU back end: numba kernels on a thread pool of their own."""
