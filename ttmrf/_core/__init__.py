"""Compiled kernels. They see integers and contiguous arrays, and release the GIL."""
