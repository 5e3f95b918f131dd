"""A drop-in replacement for the chamferdist package."""

import warnings
from typing import Any

from torch import Tensor, nn

from vapgn_ops import chamfer, chamfer_distance, knn
from vapgn_ops._core.checks import check_tensors


class ChamferDistance(nn.Module):
    def forward(
        self,
        source_cloud: Tensor,
        target_cloud: Tensor,
        bidirectional: bool = False,
        reverse: bool = False,
        batch_reduction: Any = "mean",  # "sum", None
        point_reduction: Any = "sum",  # "mean", None
    ) -> Tensor:
        """Squared distances from source to target, from target to source, or both added."""
        for name, value in (
            ("point_reduction", point_reduction),
            ("batch_reduction", batch_reduction),
        ):
            if value not in ("sum", "mean", None):
                raise ValueError(f"{name} is {value!r} but must be 'sum', 'mean' or None")
        if bidirectional and reverse:
            warnings.warn("reverse has no effect when bidirectional is set", stacklevel=2)
        check_tensors(source_cloud=source_cloud, target_cloud=target_cloud)
        x, y = source_cloud, target_cloud
        if reverse and not bidirectional:
            x, y = y, x
        if point_reduction is not None:
            return chamfer_distance(
                x,
                y,
                point_reduction=point_reduction,
                batch_reduction=batch_reduction or "none",
                single_directional=not bidirectional,
            )
        sides = [*chamfer(x, y)][:2] if bidirectional else [knn(x, y).dist.squeeze(-1)]
        if batch_reduction is not None:  # which then runs over the points too
            sides = [d.mean() if batch_reduction == "mean" else d.sum() for d in sides]
        return sum(sides[1:], sides[0])
