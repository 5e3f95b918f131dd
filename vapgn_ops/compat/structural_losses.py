"""A drop-in replacement for PointFlow's StructuralLosses. Its cost is Euclidean distance.

The capitalised functions are its compiled module, `StructuralLossesBackend`.
"""

import torch
from torch import Tensor

from vapgn_ops.compat import pointr
from vapgn_ops.compat._approxmatch import SHARPNESS_LEVELS, Variant

_VARIANT = Variant(SHARPNESS_LEVELS, has_squared_cost=False)

match_cost = _VARIANT.compute_loss
MatchCost = _VARIANT.compute_cost
MatchCostGrad = _VARIANT.compute_gradients
NNDistanceGrad = pointr.backward


def nn_distance(seta: Tensor, setb: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distances from each cloud to the other."""
    return pointr.forward(seta, setb)[:2]


def ApproxMatch(set_d: Tensor, set_q: Tensor) -> list[Tensor]:
    """The plan, (B, M, N), and zeros in place of the original's scratch."""
    plan = _VARIANT.compute_plan(set_d, set_q)
    return [plan, plan.new_zeros(len(plan), 2 * (plan.shape[1] + plan.shape[2]))]


def NNDistance(set_d: Tensor, set_q: Tensor) -> list[Tensor]:
    """The squared distances and int32 indices of the first cloud, and then of the second."""
    with torch.no_grad():
        dist1, dist2, idx1, idx2 = pointr.forward(set_d, set_q)
    return [dist1, idx1, dist2, idx2]
