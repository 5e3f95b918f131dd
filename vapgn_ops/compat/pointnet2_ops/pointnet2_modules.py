"""PointNet++'s layers. Their parameter names match the peer's, so its checkpoints load."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from vapgn_ops.compat.pointnet2_ops import pointnet2_utils as utils


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    """1 x 1 convolutions between the given channel counts, each with batch norm and a ReLU."""
    mlp = nn.Sequential()
    for in_channels, out_channels in pairwise(mlp_spec):
        mlp.append(nn.Conv2d(in_channels, out_channels, 1, bias=not bn))
        if bn:
            mlp.append(nn.BatchNorm2d(out_channels))
        mlp.append(nn.ReLU(inplace=True))
    return mlp


class PointnetSAModuleMSG(nn.Module):
    """Set abstraction at several radii. With `npoint=None`, all points form one group."""

    def __init__(
        self,
        npoint: int | None,
        radii: Sequence[Any],
        nsamples: Sequence[Any],
        mlps: Sequence[Sequence[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        self.npoint, self.groupers, self.mlps = npoint, nn.ModuleList(), nn.ModuleList()
        for radius, nsample, (in_channels, *widths) in zip(radii, nsamples, mlps, strict=True):
            if npoint is None:
                self.groupers.append(utils.GroupAll(use_xyz))
            else:
                self.groupers.append(utils.QueryAndGroup(radius, nsample, use_xyz))
            self.mlps.append(build_shared_mlp([in_channels + 3 * use_xyz, *widths], bn))

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        """The centres, (B, npoint, 3), and their features, (B, C, npoint)."""
        centres = None
        if self.npoint is not None:
            rows = utils.furthest_point_sample(xyz, self.npoint)
            centres = utils.gather_operation(xyz.mT, rows).mT.contiguous()
        scales = zip(self.groupers, self.mlps, strict=True)
        pooled = [mlp(grouper(xyz, centres, features)).max(3).values for grouper, mlp in scales]
        return centres, torch.cat(pooled, 1)


class PointnetSAModule(PointnetSAModuleMSG):
    """Set abstraction at one radius."""

    def __init__(
        self,
        mlp: Sequence[int],
        npoint: int | None = None,
        radius: float | None = None,
        nsample: int | None = None,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Feature propagation, by inverse distance to the three nearest known points."""

    def __init__(self, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self,
        unknown: Tensor,
        known: Tensor | None,
        unknow_feats: Tensor | None,
        known_feats: Tensor,
    ) -> Tensor:
        """(B, C, n) features of `unknown`. Without `known`, known_feats is one global feature."""
        if known is None:
            features = known_feats.expand(-1, -1, unknown.shape[1])
        else:
            dist, idx = utils.three_nn(unknown, known)
            weight = (dist + 1e-8).reciprocal()
            features = utils.three_interpolate(known_feats, idx, weight / weight.sum(2, True))
        if unknow_feats is not None:
            features = torch.cat([features, unknow_feats], 1)
        output: Tensor = self.mlp(features[..., None])
        return output[..., 0]
