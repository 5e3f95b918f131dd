"""Muon (Jordan et al., 2024) for weight matrices, with AdamW for the other parameters.

torch.optim.Muon takes no convolutions and computes in bfloat16, which most CPUs emulate slowly.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_MIN_SIDE = 16  # narrower matrices, such as depthwise filters and small heads, use AdamW
_BLOCK_ROWS = 64  # orthogonalizing costs this many multiplications for each weight, ten times
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5
_ADAMW_UPDATE_RMS = 0.2  # Muon's updates are scaled to it, so that one learning rate suits both


class MuonAdamW(torch.optim.AdamW):
    def __init__(
        self, model: nn.Module, parameters: Iterable[Tensor], *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(parameters, *args, **kwargs)
        weights = [m.weight for m in model.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        self._matrices = [w for w in weights if min(len(w), w[0].numel()) >= _MIN_SIDE]

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        [group] = self.param_groups
        for weight in self._matrices:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            update = orthogonalize(weight.grad.lerp_(state["momentum"], _MOMENTUM).flatten(1))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * _ADAMW_UPDATE_RMS)
            weight.grad = None  # AdamW skips it
        super().step()


def orthogonalize(matrix: Tensor) -> Tensor:
    """Makes the singular values of each block of rows about equal, with entries of RMS about 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize(matrix.mT).mT
    row_count = len(matrix) if len(matrix) <= _BLOCK_ROWS else math.gcd(len(matrix), _BLOCK_ROWS)
    blocks = matrix.unflatten(0, (-1, row_count))
    blocks = blocks / (torch.linalg.matrix_norm(blocks, keepdim=True) + 1e-12)
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = blocks @ blocks.mT
        blocks = torch.baddbmm(
            blocks, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), blocks, beta=a
        )
    return blocks.flatten(0, 1) * math.sqrt(matrix.shape[1])
