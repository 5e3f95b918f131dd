"""A drop-in replacement for the pointnet2_ops package of Pointnet2_PyTorch."""

__version__ = "3.0.0"  # the release whose interface this follows
