"""The exact distance from points to a triangle mesh, and its gradient.

The operator's last output, `saved_features`, holds all that backward needs, so the caller may edit
the others in place. For each point it has the nearest face and a bit for each corner in use.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from vapgn_ops import _C
from vapgn_ops._core.autograd import Derivative, Gradients, to_surrogate
from vapgn_ops._core.checks import (
    FLOATING_DTYPES,
    check_dtype,
    check_same_device,
    check_same_shape_and_device,
    check_tensor,
    get_compute_dtype,
    is_plain,
    parse_choice,
    to_contiguous,
)
from vapgn_ops._core.clouds import (
    METRICS,
    Lengths,
    check_clouds,
    prepare_lengths,
    to_lengths_tensor,
    unflatten_batches,
)
from vapgn_ops._core.gather import gather_rows
from vapgn_ops._core.launch import get_launcher
from vapgn_ops._core.meshes import check_mesh, expand_faces, gather_corners
from vapgn_ops._core.operators import register_operator
from vapgn_ops._core.torch_internals import is_eager_mode

MeshMetric = Literal["squared", "euclidean"]
_METRICS = {name: METRICS[name] for name in ("squared", "euclidean")}


class NearestFaces(NamedTuple):
    """The result of `compute_point_mesh_distance` and `MeshIndex.query`.

    Attributes:
        dist: The distance from each point to the mesh. Differentiable.
        face: The nearest face's row in `faces`, as int64, or -1 where there is none.
        barycentric: The weights of that face's three vertices at its nearest point. They are
            exactly 0 for the vertices that an edge or a corner does not use, and have no gradient.
    """

    dist: Tensor
    face: Tensor
    barycentric: Tensor


def compute_point_mesh_distance(
    points: Tensor,
    vertices: Tensor,
    faces: Tensor,
    *,
    lengths: Lengths = None,
    metric: MeshMetric = "squared",
) -> NearestFaces:
    """Finds the nearest point of a triangle mesh to each of `points`.

    Gradients reach `points` and `vertices`. Ties go to the lowest face, and a degenerate face
    counts as its segment or point. Rows past a length have distance 0 and face -1.

    Args:
        points: The queries, `(B, N, 3)` or `(N, 3)`.
        vertices: `(B, V, 3)` or `(V, 3)`. A vertex that no face uses is never read.
        faces: Vertex indices as int64 or int32: `(F, 3)` for every mesh, or `(B, F, 3)`. A row of
            -1 is padding.
        lengths: `(B,)`, the number of rows in use in each cloud of `points`. By default, all.
        metric: `"squared"` or `"euclidean"`.

    Returns:
        `NearestFaces`, whose fields are `(B, N)`, `(B, N)` and `(B, N, 3)`, or the same without B.

    Example:
        >>> vertices = torch.tensor([[0.0, 0.0, 0.0], [4.0, 0.0, 0.0], [0.0, 4.0, 0.0]])
        >>> points, faces = torch.tensor([[1.0, 2.0, 3.0]]), torch.tensor([[0, 1, 2]])
        >>> dist, face, barycentric = ops.compute_point_mesh_distance(points, vertices, faces)
        >>> dist, face, barycentric
        (tensor([9.]), tensor([0]), tensor([[0.2500, 0.2500, 0.5000]]))
    """
    return _find_nearest_faces(points, vertices, faces, lengths, None, metric)


class MeshIndex:
    """Triangle meshes whose BVH is built once, for many queries.

    The index holds a copy, so later changes to the mesh do not affect it. Gradients do reach
    `vertices`.

    Args:
        vertices: `(B, V, 3)` or `(V, 3)`.
        faces: `(F, 3)`, or `(B, F, 3)` padded with rows of -1.

    Example:
        >>> index = ops.MeshIndex(torch.rand(500, 3), torch.randint(500, (1000, 3)))
        >>> index.query(torch.rand(50, 3)).barycentric.shape
        torch.Size([50, 3])
    """

    def __init__(self, vertices: Tensor, faces: Tensor) -> None:
        check_tensor("vertices", vertices)
        check_tensor("faces", faces)
        check_mesh(vertices, faces)
        dtype = get_compute_dtype(vertices, vertices)
        self._vertices = vertices.to(dtype, copy=True, memory_format=torch.contiguous_format)
        self._faces = faces.to(torch.int64, copy=True, memory_format=torch.contiguous_format)
        self._targets_by_dtype: dict[torch.dtype, tuple[Tensor, Tensor | None]] = {}
        self._get_targets(dtype)

    def query(
        self, points: Tensor, *, lengths: Lengths = None, metric: MeshMetric = "squared"
    ) -> NearestFaces:
        """Finds the nearest point of the mesh to each point, as `compute_point_mesh_distance` does.

        The first float64 query of a float32 index builds and keeps a float64 copy of it.

        Args:
            points: The queries, `(B, N, 3)`, or `(N, 3)` if the index has no batch axis.
            lengths: `(B,)`, the number of rows in use in each cloud. By default, all.
            metric: `"squared"` or `"euclidean"`.

        Returns:
            `NearestFaces`.

        Example:
            >>> index = ops.MeshIndex(torch.eye(3), torch.tensor([[0, 1, 2]]))
            >>> index.query(torch.tensor([[3.0, 0.0, 0.0]]), metric="euclidean").dist
            tensor([2.])
        """
        is_float64 = isinstance(points, Tensor) and points.dtype is torch.float64
        vertices, bvh = self._get_targets(torch.float64 if is_float64 else self._vertices.dtype)
        return _find_nearest_faces(points, vertices, self._faces, lengths, bvh, metric)

    def _get_targets(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        """Returns the vertices in `dtype`, and their BVH if one can be built now."""
        if dtype not in self._targets_by_dtype:
            if not (is_eager_mode() and is_plain(self._vertices) and is_plain(self._faces)):
                return self._vertices, None
            with torch.inference_mode(False), torch.enable_grad():  # later queries may need both
                vertices = self._vertices.to(dtype)
            bvh = vertices.new_empty(
                _get_bvh_shape(vertices, self._faces, dtype), dtype=torch.uint8
            )
            get_launcher(vertices).build_mesh_index(vertices, self._faces, bvh)
            self._targets_by_dtype[dtype] = vertices, bvh
        return self._targets_by_dtype[dtype]

    def __reduce__(self) -> tuple[Any, ...]:
        """The layout of a BVH depends on the machine, so a pickle holds only the mesh."""
        return type(self), (self._vertices.detach(), self._faces)


def _find_nearest_faces(
    points: Tensor,
    vertices: Tensor,
    faces: Tensor,
    lengths: Lengths,
    bvh: Tensor | None,
    metric: str,
) -> NearestFaces:
    lengths = to_lengths_tensor(lengths, points)
    dist, face, barycentric, _ = _call_search(points, vertices, faces, lengths, bvh, metric)
    return NearestFaces(dist, face, barycentric.detach())


# Forward


def _check_pairs(points: Tensor, vertices: Tensor, faces: Tensor) -> None:
    check_mesh(vertices, faces)
    check_clouds("vertices", vertices, "points", points)


def _prepare_pairs(
    points: Tensor, vertices: Tensor, faces: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Checks the tensors, and returns them as a kernel reads them."""
    _check_pairs(points, vertices, faces)
    dtype = get_compute_dtype(points, vertices)
    faces = to_contiguous(faces, torch.int64)
    return to_contiguous(points, dtype), to_contiguous(vertices, dtype), faces


def _compute_nearest_faces(
    launcher: _C.Launcher,
    points: Tensor,
    vertices: Tensor,
    faces: Tensor,
    lengths: Tensor | None,
    bvh: Tensor | None,
    metric: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    metric_id = parse_choice("metric", metric, _METRICS)
    points, vertices, faces = _prepare_pairs(points, vertices, faces)
    if lengths is not None:
        lengths = prepare_lengths("lengths", lengths, "points", points)
    dist, barycentric = points.new_empty(points.shape[:-1]), points.new_empty(points.shape)
    face = torch.empty_like(dist, dtype=torch.int64)
    saved_features = torch.empty_like(dist, dtype=torch.int32)
    launcher.point_mesh_distance(
        points, vertices, faces, lengths, bvh, dist, face, barycentric, saved_features, metric_id
    )
    return dist, face, barycentric, saved_features


def _get_bvh_shape(vertices: Tensor, faces: Tensor, dtype: torch.dtype) -> tuple[int, ...]:
    byte_count = get_launcher(vertices).get_mesh_index_bytes(
        faces.shape[-2], dtype is torch.float64
    )
    return *vertices.shape[:-2], byte_count


def _check_bvh(
    points: Tensor,
    vertices: Tensor,
    faces: Tensor,
    lengths: Tensor | None,
    bvh: Tensor | None,
    metric: str,
) -> None:
    if bvh is None:
        return
    _check_pairs(points, vertices, faces)
    check_same_device("bvh", bvh, "vertices", vertices)
    is_buffer = bvh.dtype is torch.uint8 and bvh.is_contiguous() and bvh.data_ptr() % 64 == 0
    expected_shape = _get_bvh_shape(vertices, faces, get_compute_dtype(points, vertices))
    if not is_buffer or bvh.shape != expected_shape:
        raise ValueError("bvh was not built from this mesh by this build, on this device")


def _map_nearest_faces(
    points: Tensor,
    vertices: Tensor,
    faces: Tensor,
    lengths: Tensor | None,
    bvh: Tensor | None,
    metric: str,
) -> tuple[Tensor, ...]:
    _check_pairs(*(tensor.new_empty(tensor.shape[1:]) for tensor in (points, vertices, faces)))
    if faces.dim() < vertices.dim():
        faces = expand_faces(vertices, faces.unsqueeze(1))
    outputs = _call_search(
        points.flatten(0, -3),
        vertices.flatten(0, -3),
        faces.flatten(0, -3),
        None if lengths is None else lengths.flatten(),
        None,
        metric,
    )
    return unflatten_batches(outputs, points)


# Backward


def _backward(
    grad_outputs: Gradients,
    needs_input_grad: Sequence[bool],
    points: Tensor,
    vertices: Tensor,
    faces: Tensor,
    saved_features: Tensor,
    metric: str,
) -> Gradients:
    if grad_outputs[0] is None:
        return None, None, None
    points_need_grad, vertices_need_grad, _ = needs_input_grad
    points_grad, vertices_grad = _call_backward(
        grad_outputs[0],
        points,
        vertices,
        faces,
        saved_features,
        metric,
        points_need_grad,
        vertices_need_grad,
    )
    return (
        points_grad if points_need_grad else None,
        vertices_grad if vertices_need_grad else None,
        None,
    )


def _compute_gradients(
    launcher: _C.Launcher,
    grad_output: Tensor,
    points: Tensor,
    vertices: Tensor,
    faces: Tensor,
    saved_features: Tensor,
    metric: str,
    points_need_grad: bool,
    vertices_need_grad: bool,
) -> tuple[Tensor | None, Tensor | None]:
    points_dtype, vertices_dtype = points.dtype, vertices.dtype
    points, vertices, faces = _prepare_pairs(points, vertices, faces)
    points_grad = torch.empty_like(points) if points_need_grad else None
    vertices_grad = torch.empty_like(vertices) if vertices_need_grad else None
    launcher.point_mesh_distance_backward(
        points,
        vertices,
        faces,
        saved_features.contiguous(),
        to_contiguous(grad_output, points.dtype),
        points_grad,
        vertices_grad,
        parse_choice("metric", metric, _METRICS),
    )
    return (
        None if points_grad is None else to_contiguous(points_grad, points_dtype),
        None if vertices_grad is None else to_contiguous(vertices_grad, vertices_dtype),
    )


def _check_backward_inputs(
    grad_output: Tensor,
    points: Tensor,
    vertices: Tensor,
    faces: Tensor,
    saved_features: Tensor,
    metric: str,
    points_need_grad: bool,
    vertices_need_grad: bool,
) -> None:
    _check_pairs(points, vertices, faces)
    check_dtype("grad_output", grad_output, FLOATING_DTYPES)
    check_dtype("saved_features", saved_features, (torch.int32,))
    for name, tensor in ("grad_output", grad_output), ("saved_features", saved_features):
        check_same_shape_and_device(name, tensor, "dist", points[..., 0])


def _compute_surrogate(
    points: Tensor, vertices: Tensor, faces: Tensor, saved_features: Tensor, metric: str
) -> list[Tensor]:
    """The distance to the point, line or plane through the corners in use."""
    dtype = get_compute_dtype(points, vertices)
    points, vertices, faces = points.to(dtype), vertices.to(dtype), expand_faces(vertices, faces)
    has_face = saved_features >= 0
    face = torch.where(has_face, saved_features // 2**_C.CORNER_BITS, -1).long()
    corners = gather_corners(vertices, gather_rows(faces, face))
    is_used = [(has_face & (saved_features & 2**i != 0))[..., None] for i in range(3)]

    origin = torch.where(is_used[0], corners[0], torch.where(is_used[1], corners[1], corners[2]))
    offset = torch.where(has_face[..., None], points - origin, 0)
    first_edge, second_edge = (torch.where(is_used[i], corners[i] - origin, 0) for i in (1, 2))
    offset = _remove_component(offset, first_edge)
    offset = _remove_component(offset, _remove_component(second_edge, first_edge))
    distance = offset.square().sum(-1)
    if metric == "euclidean":
        distance = torch.where(distance > 0, distance, 1).sqrt()
    invalid_pair_term = _compute_invalid_pair_term(points, vertices, faces, saved_features)
    return [to_surrogate(distance) + invalid_pair_term[..., None]]


def _remove_component(vector: Tensor, direction: Tensor) -> Tensor:
    """The part of `vector` that is orthogonal to `direction`, which may be 0."""
    square = direction.square().sum(-1, keepdim=True)
    coordinate = (vector * direction).sum(-1, keepdim=True) / torch.where(square > 0, square, 1)
    return vector - coordinate * direction


def _compute_invalid_pair_term(
    points: Tensor, vertices: Tensor, faces: Tensor, saved_features: Tensor
) -> Tensor:
    """0 for each pair, with a NaN gradient at the used points and vertices of an invalid one."""
    is_invalid = saved_features == _C.INVALID_FEATURE
    point_factor = torch.where(is_invalid, torch.nan, 0).to(points.dtype)
    pair_factor = point_factor.sum(-1)
    a, b, c = gather_corners(vertices, faces)
    total = (points.sum(-1) * point_factor).sum(-1) + (a + b + c).sum((-2, -1)) * pair_factor
    return torch.where(pair_factor > 0, total, 0)  # the factor is 0 or NaN


_call_search = register_operator(
    "point_mesh_distance(Tensor points, Tensor vertices, Tensor faces, Tensor? lengths, "
    "Tensor? bvh, str metric) -> (Tensor, Tensor, Tensor, Tensor)",
    _compute_nearest_faces,
    derivative=Derivative(3, _backward, _compute_surrogate),
    vmap=_map_nearest_faces,
    check=_check_bvh,
)
_call_backward = register_operator(
    "point_mesh_distance_backward(Tensor grad_output, Tensor points, Tensor vertices, "
    "Tensor faces, Tensor saved_features, str metric, bool points_need_grad, "
    "bool vertices_need_grad) -> (Tensor, Tensor)",
    _compute_gradients,
    check=_check_backward_inputs,
)
