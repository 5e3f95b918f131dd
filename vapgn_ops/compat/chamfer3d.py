"""A drop-in replacement for ChamferDistancePytorch, which SnowflakeNet and many others include.

`forward` and `backward` are its compiled module, `chamfer_3D`.
"""

import torch
from torch import Tensor, nn

from vapgn_ops import chamfer
from vapgn_ops._core.checks import check_tensors
from vapgn_ops.compat import pointr


def forward(
    xyz1: Tensor, xyz2: Tensor, dist1: Tensor, dist2: Tensor, idx1: Tensor, idx2: Tensor
) -> int:
    """Fills the squared distances and the indices, and returns 1."""
    check_tensors(dist1=dist1, dist2=dist2, idx1=idx1, idx2=idx2)
    with torch.no_grad():
        results = chamfer(xyz1, xyz2)
        for output, result in zip((dist1, dist2, idx1, idx2), results, strict=True):
            output.copy_(result)
    return 1


def backward(
    xyz1: Tensor,
    xyz2: Tensor,
    gradxyz1: Tensor,
    gradxyz2: Tensor,
    graddist1: Tensor,
    graddist2: Tensor,
    idx1: Tensor,
    idx2: Tensor,
) -> int:
    """Adds the gradients into gradxyz1 and gradxyz2, and returns 1."""
    check_tensors(gradxyz1=gradxyz1, gradxyz2=gradxyz2)
    with torch.no_grad():
        grad1, grad2 = pointr.backward(xyz1, xyz2, idx1, idx2, graddist1, graddist2)
        gradxyz1.add_(grad1)
        gradxyz2.add_(grad2)
    return 1


class chamfer_3DFunction:
    apply = staticmethod(pointr.forward)


class chamfer_3DDist(nn.Module):
    def forward(self, input1: Tensor, input2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Squared distances from each cloud to the other, and int32 indices."""
        check_tensors(input1=input1, input2=input2)
        return pointr.forward(input1, input2)


chamfer_2DFunction = chamfer_5DFunction = chamfer_6DFunction = chamfer_3DFunction
chamfer_2DDist = chamfer_5DDist = chamfer_6DDist = chamfer_3DDist


def fscore(dist1: Tensor, dist2: Tensor, threshold: float = 0.001) -> tuple[Tensor, Tensor, Tensor]:
    """The F-score, and each cloud's fraction of squared distances that are below the threshold."""
    check_tensors(dist1=dist1, dist2=dist2)
    fraction1, fraction2 = ((dist < threshold).float().mean(1) for dist in (dist1, dist2))
    return (
        torch.nan_to_num(2 * fraction1 * fraction2 / (fraction1 + fraction2), 0),
        fraction1,
        fraction2,
    )
