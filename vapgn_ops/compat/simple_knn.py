"""A drop-in replacement for simple_knn._C, which initialises Gaussian splatting."""

from torch import Tensor

from vapgn_ops import knn
from vapgn_ops._core.checks import check_tensors


def distCUDA2(points: Tensor) -> Tensor:
    """(P, 3) to (P,): the mean squared distance to the three nearest other rows."""
    check_tensors(points=points)
    points = points.detach().float()
    return knn(points, points, 4).dist[:, 1:].mean(1)
