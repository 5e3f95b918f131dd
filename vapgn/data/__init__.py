"""Data sets, the stores that are prepared from them, and batches of tensors."""
