"""The libraries that the point-to-mesh search is compared with.

Each function converts its inputs to the library's own types, outside the timing, and returns a
search for each setting worth trying. A search builds the library's tree and runs all queries.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness.timing import Workload


@dataclass(frozen=True)
class MeshPeer:
    """`get_distances` maps a search's result to Euclidean distances."""

    name: str
    module: str
    list_searches: Callable[[Tensor, Tensor, Tensor], list[Workload]]
    get_distances: Callable[[Any], Tensor] = torch.as_tensor
    max_pair_count: float = np.inf  # above this it is far slower than a tree


def _list_fcpw_searches(points: Tensor, vertices: Tensor, faces: Tensor) -> list[Workload]:
    import fcpw

    queries, positions, indices = (np.asfortranarray(t) for t in (points, vertices, faces.int()))
    radii = np.full(len(queries), np.inf, np.float32)

    def search(aggregate: Any) -> Any:
        scene, interactions = fcpw.scene_3D(), fcpw.interaction_3D_list()
        scene.set_object_count(1)
        scene.set_object_vertices(positions, 0)
        scene.set_object_triangles(indices, 0)
        scene.build(aggregate, vectorize=True)
        scene.find_closest_points(queries, radii, interactions)
        return interactions

    types = fcpw.aggregate_type
    aggregates = types.bvh_surface_area, types.bvh_overlap_surface_area
    return [
        partial(search, aggregate) for aggregate in (*aggregates, types.bvh_longest_axis_center)
    ]


def _list_libigl_searches(points: Tensor, vertices: Tensor, faces: Tensor) -> list[Workload]:
    import igl

    arrays = points.double().numpy(), vertices.double().numpy(), faces.numpy()
    return [lambda: igl.point_mesh_squared_distance(*arrays)[0]]


def _list_open3d_searches(points: Tensor, vertices: Tensor, faces: Tensor) -> list[Workload]:
    import open3d

    arrays = points.numpy(), vertices.numpy(), faces.numpy().astype(np.uint32)
    queries, positions, indices = map(open3d.core.Tensor.from_numpy, arrays)

    def search() -> np.ndarray:
        scene = open3d.t.geometry.RaycastingScene(nthreads=torch.get_num_threads())
        scene.add_triangles(positions, indices)
        return np.asarray(scene.compute_distance(queries, torch.get_num_threads()).numpy())

    return [search]


def _list_pcu_searches(points: Tensor, vertices: Tensor, faces: Tensor) -> list[Workload]:
    import point_cloud_utils

    arrays = points.numpy(), vertices.numpy(), faces.int().numpy()
    return [lambda: point_cloud_utils.closest_points_on_mesh(*arrays)[0]]


def _list_kaolin_searches(points: Tensor, vertices: Tensor, faces: Tensor) -> list[Workload]:
    from kaolin.metrics.trianglemesh import point_to_mesh_distance

    corners = vertices[faces][None]
    return [lambda: point_to_mesh_distance(points[None], corners)[0][0]]


def _list_warp_searches(points: Tensor, vertices: Tensor, faces: Tensor) -> list[Workload]:
    import warp as wp

    def find_distances(mesh, queries, distances):  # type: ignore[no-untyped-def]
        i = wp.tid()
        hit = wp.mesh_query_point_no_sign(mesh, queries[i], 1e18)
        distances[i] = wp.length(queries[i] - wp.mesh_eval_position(mesh, hit.face, hit.u, hit.v))

    find_distances.__annotations__ = {
        "mesh": wp.uint64,
        "queries": wp.array(dtype=wp.vec3),
        "distances": wp.array(dtype=float),
    }
    wp.init()
    kernel = wp.kernel(find_distances)
    queries, positions = (wp.from_torch(tensor, wp.vec3) for tensor in (points, vertices))
    indices = wp.from_torch(faces.int().flatten())

    def search(constructor: str) -> Tensor:
        mesh = wp.Mesh(positions, indices, bvh_constructor=constructor)
        distances = wp.empty(len(queries), dtype=float, device=queries.device)
        wp.launch(kernel, len(queries), [mesh.id, queries, distances], device=queries.device)
        wp.synchronize()  # before the mesh is freed
        return torch.as_tensor(wp.to_torch(distances))

    return [partial(search, constructor) for constructor in ("lbvh", "sah")]


def _take_root(squares: Any) -> Tensor:
    return torch.as_tensor(squares).sqrt()


MESH_PEERS = {
    "cpu": [
        MeshPeer(
            "fcpw", "fcpw", _list_fcpw_searches, lambda hits: torch.tensor([h.d for h in hits])
        ),
        MeshPeer("libigl", "igl", _list_libigl_searches, _take_root),
        MeshPeer("open3d", "open3d", _list_open3d_searches),
        MeshPeer("point_cloud_utils", "point_cloud_utils", _list_pcu_searches),
    ],
    "cuda": [
        MeshPeer("kaolin", "kaolin", _list_kaolin_searches, _take_root, max_pair_count=2e10),
        MeshPeer("warp", "warp", _list_warp_searches),
    ],
}
