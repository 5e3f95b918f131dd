"""A drop-in replacement for PyTorchEMD, which PVD and LION include. Its cost is squared distance.

All but `earth_mover_distance` are its compiled module, `emd_cuda`.
"""

from torch import Tensor

from vapgn_ops._core.checks import check_tensors
from vapgn_ops.compat._approxmatch import SHARPNESS_LEVELS, Variant

_VARIANT = Variant((*SHARPNESS_LEVELS, 0.0), has_squared_cost=True)

approxmatch_forward = _VARIANT.compute_plan
matchcost_forward = _VARIANT.compute_cost


def matchcost_backward(
    grad_cost: Tensor, xyz1: Tensor, xyz2: Tensor, match: Tensor
) -> list[Tensor]:
    """The gradients of xyz1 and xyz2."""
    check_tensors(grad_cost=grad_cost)
    gradients = _VARIANT.compute_gradients(xyz1, xyz2, match)
    return [gradient * grad_cost.reshape(-1, 1, 1) for gradient in gradients]


def earth_mover_distance(xyz1: Tensor, xyz2: Tensor, transpose: bool = True) -> Tensor:
    """The total cost of each pair, (B,). With `transpose`, clouds are (B, 3, N) or (3, N)."""
    check_tensors(xyz1=xyz1, xyz2=xyz2)
    x, y = (cloud[None] if cloud.dim() == 2 else cloud for cloud in (xyz1, xyz2))
    return _VARIANT.compute_loss(x.mT, y.mT) if transpose else _VARIANT.compute_loss(x, y)
