"""The arguments that the mesh ops share: vertices and faces."""

import torch
from torch import Tensor

from vapgn_ops import _C
from vapgn_ops._core.checks import check_dtype, check_same_device
from vapgn_ops._core.clouds import check_cloud
from vapgn_ops._core.gather import gather_rows


def check_mesh(vertices: Tensor, faces: Tensor) -> None:
    """Checks the shapes, dtypes and devices of a mesh or a batch. It reads no value."""
    if check_cloud("vertices", vertices)[-1] != 3:
        raise ValueError(f"vertices has shape {tuple(vertices.shape)} but must have 3 coordinates")
    check_dtype("faces", faces, (torch.int64, torch.int32))
    check_same_device("faces", faces, "vertices", vertices)
    is_shared_or_batched = faces.dim() == 2 or (
        faces.dim() == vertices.dim() and faces.shape[0] == vertices.shape[0]
    )
    if not is_shared_or_batched or faces.shape[-1] != 3:
        batched = f" or ({vertices.shape[0]}, F, 3)" if vertices.dim() == 3 else ""
        raise ValueError(
            f"faces has shape {tuple(faces.shape)} but must be (F, 3){batched}, "
            f"triangles of vertices with shape {tuple(vertices.shape)}"
        )
    face_count = faces.shape[-2]
    if type(face_count) is int and face_count > _C.MAX_FACES:
        raise ValueError(f"faces has {face_count} rows in a mesh, but the limit is {_C.MAX_FACES}")


def expand_faces(vertices: Tensor, faces: Tensor) -> Tensor:
    """Returns int64 faces with the batch axis of `vertices`, if it has one."""
    return faces.long().expand(*vertices.shape[:-2], -1, -1)


def gather_corners(vertices: Tensor, faces: Tensor) -> tuple[Tensor, ...]:
    """Returns each of the three corners of (..., F, 3) faces, with zeros at a bad index or -1."""
    indices = torch.where((faces >= 0) & (faces < vertices.shape[-2]), faces, -1)
    corners = gather_rows(vertices, indices.mT.flatten(-2))
    return corners.unflatten(-2, (3, faces.shape[-2])).unbind(-3)
