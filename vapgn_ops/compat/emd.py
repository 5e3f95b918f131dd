"""A drop-in replacement for the auction of MSN, which PoinTr and SnowflakeNet include.

`forward` and `backward` are its compiled module, `emd`. The assignment is not one to one, so the
result can be below the true distance. `vapgn_ops.compute_emd` has a proven error.
"""

import torch
from torch import Tensor, nn

from vapgn_ops._core.checks import check_tensors
from vapgn_ops._core.gather import gather_rows
from vapgn_ops.emd import run_auction_rounds


def _compute_assignment(
    xyz1: Tensor, xyz2: Tensor, eps: float, iters: int
) -> tuple[Tensor, Tensor]:
    """Squared distances, with a gradient only for xyz1, and int32 rows of xyz2."""
    check_tensors(xyz1=xyz1, xyz2=xyz2)
    assignment = run_auction_rounds(xyz1, xyz2, float(eps), int(iters))
    return _compute_differences(xyz1, xyz2, assignment).square().sum(-1), assignment.int()


def _compute_differences(xyz1: Tensor, xyz2: Tensor, assignment: Tensor) -> Tensor:
    return xyz1.float() - gather_rows(xyz2.detach().float(), assignment.long())


def forward(
    xyz1: Tensor,
    xyz2: Tensor,
    dist: Tensor,
    assignment: Tensor,
    price: Tensor,
    assignment_inv: Tensor,
    bid: Tensor,
    bid_increments: Tensor,
    max_increments: Tensor,
    unass_idx: Tensor,
    unass_cnt: Tensor,
    unass_cnt_sum: Tensor,
    cnt_tmp: Tensor,
    max_idx: Tensor,
    eps: float,
    iters: int,
) -> int:
    """Fills `dist` and `assignment`, and returns 1. The ten scratch tensors are not used."""
    check_tensors(dist=dist, assignment=assignment)
    with torch.no_grad():
        squares, rows = _compute_assignment(xyz1, xyz2, eps, iters)
        dist.copy_(squares)
        assignment.copy_(rows)
    return 1


def backward(xyz1: Tensor, xyz2: Tensor, gradxyz: Tensor, graddist: Tensor, idx: Tensor) -> int:
    """Adds the gradient of xyz1 into `gradxyz`, and returns 1."""
    check_tensors(xyz1=xyz1, xyz2=xyz2, gradxyz=gradxyz, graddist=graddist, idx=idx)
    with torch.no_grad():
        gradxyz.add_(2 * graddist[..., None] * _compute_differences(xyz1, xyz2, idx))
    return 1


class emdFunction:
    apply = staticmethod(_compute_assignment)


class emdModule(nn.Module):
    def forward(
        self, input1: Tensor, input2: Tensor, eps: float, iters: int
    ) -> tuple[Tensor, Tensor]:
        """Squared distances, (B, N), and the int32 assignment."""
        return _compute_assignment(input1, input2, eps, iters)
