"""A drop-in replacement for chrdiller's pyTorchChamferDistance."""

from torch import Tensor, nn

from vapgn_ops.compat.pointr import ChamferFunction

ChamferDistanceFunction = ChamferFunction


class ChamferDistance(nn.Module):
    def forward(self, xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor]:
        """Squared distances from each cloud to the other."""
        return ChamferDistanceFunction.apply(xyz1, xyz2)
