"""Checks of the CUDA kernels: sanitizer input, SASS statistics and emulated work."""
