"""A drop-in replacement for the chamfer_dist extension of PoinTr and GRNet.

`forward` and `backward` are its compiled module, `chamfer`.
"""

import torch
from torch import Tensor, nn

from vapgn_ops import _C, chamfer, chamfer_distance
from vapgn_ops._core.checks import check_tensors
from vapgn_ops.knn import backpropagate_search


def forward(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Squared distances from each cloud to the other, and int32 indices."""
    check_tensors(xyz1=xyz1, xyz2=xyz2)
    dist1, dist2, idx1, idx2 = chamfer(xyz1, xyz2)
    return dist1, dist2, idx1.int(), idx2.int()


def backward(
    xyz1: Tensor, xyz2: Tensor, idx1: Tensor, idx2: Tensor, grad_dist1: Tensor, grad_dist2: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of both clouds, from the indices that `forward` returned."""
    check_tensors(xyz1=xyz1, xyz2=xyz2, idx1=idx1, idx2=idx2)
    header = idx1.new_zeros(len(xyz1), _C.HEADER_WORDS)
    header[:, _C.HEADER_LENGTHS].fill_(xyz1.shape[1])
    header[:, _C.HEADER_LENGTHS + 1].fill_(xyz2.shape[1])
    saved_indices = torch.cat([header, idx1, idx2], 1).int()
    state = xyz1.detach(), xyz2.detach(), saved_indices, "squared"
    grad1, grad2 = backpropagate_search((grad_dist1, grad_dist2), (True, True), *state)
    assert grad1 is not None and grad2 is not None
    return grad1, grad2


class ChamferFunction:
    @staticmethod
    def apply(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor]:
        """Squared distances from each cloud to the other."""
        check_tensors(xyz1=xyz1, xyz2=xyz2)
        dist1, dist2, _, _ = chamfer(xyz1, xyz2)
        return dist1, dist2


class _Loss(nn.Module):
    def __init__(self, ignore_zeros: bool = False) -> None:
        super().__init__()
        self.ignore_zeros = ignore_zeros

    def _prepare_clouds(self, xyz1: Tensor, xyz2: Tensor) -> list[Tensor]:
        """Published scores depend on the quirks of ignore_zeros: a batch of 1, and a sum of 0."""
        check_tensors(xyz1=xyz1, xyz2=xyz2)
        is_enabled = self.ignore_zeros and xyz1.shape[0] == 1
        return [cloud[cloud.sum(2) != 0][None] if is_enabled else cloud for cloud in (xyz1, xyz2)]


class ChamferDistanceL2(_Loss):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> Tensor:
        return chamfer_distance(*self._prepare_clouds(xyz1, xyz2))


class ChamferDistanceL2_split(_Loss):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor]:
        dist1, dist2, _, _ = chamfer(*self._prepare_clouds(xyz1, xyz2))
        return dist1.mean(), dist2.mean()


class ChamferDistanceL1(_Loss):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> Tensor:
        return chamfer_distance(*self._prepare_clouds(xyz1, xyz2), metric="euclidean") / 2


class ChamferDistanceL1_PM(_Loss):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> Tensor:
        return chamfer_distance(
            *self._prepare_clouds(xyz1, xyz2), metric="euclidean", single_directional=True
        )


ChamferDistance = ChamferDistanceL2
