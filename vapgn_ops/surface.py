"""Uniform samples of a triangle mesh's surface, in plain torch with no host-device sync."""

from typing import NamedTuple

import torch
from torch import Tensor

from vapgn_ops._core.checks import check_tensor, get_compute_dtype, is_plain
from vapgn_ops._core.gather import gather_rows
from vapgn_ops._core.meshes import check_mesh, expand_faces, gather_corners
from vapgn_ops._core.torch_internals import is_eager_mode
from vapgn_ops.knn import to_integer

_MAX_FACE_WEIGHT = 2.0**34  # integers sum to the same bits in any order, and 2^28 of these fit


class SurfaceSamples(NamedTuple):
    """The result of `sample_surface`.

    Attributes:
        points: The samples. Differentiable.
        normals: The unit normal of each sample's face by the right-hand rule, or 0 if that face
            has no area. Differentiable.
        face: Each sample's row in `faces`, as int64.
    """

    points: Tensor
    normals: Tensor
    face: Tensor


def sample_surface(
    vertices: Tensor, faces: Tensor, count: int, *, generator: torch.Generator | None = None
) -> SurfaceSamples:
    """Draws independent points, uniformly by area, from the surface of each mesh.

    Gradients reach `vertices`, with each sample's face and barycentric coordinates held fixed. If
    no face has area, all are equally likely. A mesh without faces gives NaN and face -1. One with
    a NaN or inf in a face's vertex gives NaN and face 0.

    Args:
        vertices: `(B, V, 3)` or `(V, 3)`.
        faces: Vertex indices as int64 or int32: `(F, 3)` for every mesh, or `(B, F, 3)`. A row of
            -1 is padding.
        count: The number of samples of each mesh.
        generator: The source of randomness, on the device of `vertices`. By default, torch's own.

    Returns:
        `SurfaceSamples`, whose fields are `(B, count, 3)`, `(B, count, 3)` and `(B, count)`, or the
        same without B.

    Example:
        >>> vertices = torch.tensor([[0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]])
        >>> points, normals, face = ops.sample_surface(vertices, torch.tensor([[0, 1, 2]]), 100)
        >>> points.shape, normals[0]
        (torch.Size([100, 3]), tensor([0., 0., 1.]))
    """
    check_tensor("vertices", vertices)
    check_tensor("faces", faces)
    check_mesh(vertices, faces)
    if (count := to_integer(count)) < 0:
        raise ValueError(f"count is {count} but must be at least 0")
    vertices = vertices.to(get_compute_dtype(vertices, vertices))
    # One more row of padding gives every mesh a last face to reduce over and to search.
    faces = torch.nn.functional.pad(expand_faces(vertices, faces), (0, 0, 0, 1), value=-1)
    weights, is_invalid = _compute_face_weights(vertices.detach(), faces)

    options = {} if generator is None else {"generator": generator}
    shape = 3, *vertices.shape[:-2], count
    uniform = torch.rand(shape, dtype=torch.float64, device=vertices.device, **options)  # type: ignore[call-overload]
    cumulative = weights.cumsum(-1)
    total = cumulative[..., -1:]
    position = torch.minimum((uniform[0] * total).long(), total - 1)
    face = torch.searchsorted(cumulative, position, right=True)

    a, b, c = gather_corners(vertices, gather_rows(faces, face))
    # A point of the parallelogram that is outside the triangle is reflected into it.
    u, v = torch.where(uniform[1] + uniform[2] > 1, 1 - uniform[1:], uniform[1:]).to(a.dtype)
    points = a + (u[..., None] * (b - a) + v[..., None] * (c - a))
    normals = _normalize(torch.linalg.cross(_scale_to_unit(b - a), _scale_to_unit(c - a)))
    factor = torch.where(is_invalid | (total == 0), torch.nan, 1).to(a.dtype)[..., None]
    face = torch.where(is_invalid, 0, torch.where(total == 0, -1, face))
    return SurfaceSamples((points * factor).contiguous(), (normals * factor).contiguous(), face)


def _compute_face_weights(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    """Returns (..., F) integers in proportion to area, and (..., 1): whether a mesh is invalid."""
    is_face = (faces != -1).any(-1)
    has_bad_index = is_face & ((faces < 0) | (faces >= vertices.shape[-2])).any(-1)
    if is_eager_mode() and faces.is_cpu and is_plain(faces) and has_bad_index.any():
        position = has_bad_index.nonzero()[0].tolist()
        raise ValueError(
            f"faces{position} is {tuple(faces[tuple(position)].tolist())} but there are "
            f"{vertices.shape[-2]} vertices; indices start at 0, and padding is all -1"
        )
    a, b, c = gather_corners(vertices, faces)
    edges = torch.stack([b - a, c - a], -3)
    size = edges.abs().amax((-3, -2, -1), keepdim=True)
    is_invalid = has_bad_index.any(-1, keepdim=True) | ~size[..., 0, 0].isfinite()
    first, second = (edges / size).double().unbind(-3)  # in which no area underflows
    areas = torch.linalg.vector_norm(torch.linalg.cross(first, second), dim=-1)
    relative_areas = (areas / areas.amax(-1, keepdim=True)).nan_to_num(1)
    return (relative_areas * _MAX_FACE_WEIGHT).ceil().long() * is_face, is_invalid


def _scale_to_unit(vectors: Tensor) -> Tensor:
    """Divides each vector by a constant, its largest magnitude, so that products stay in range."""
    magnitude = vectors.detach().abs().amax(-1, keepdim=True)
    return vectors / torch.where(magnitude > 0, magnitude, 1)


def _normalize(vectors: Tensor) -> Tensor:
    """Unit vectors, or 0 with no gradient for a vector of 0."""
    vectors = _scale_to_unit(vectors)
    square = vectors.square().sum(-1, keepdim=True)
    return torch.where(square > 0, vectors / torch.where(square > 0, square, 1).sqrt(), 0)
