"""Launches every kernel at sizes around its tile edges, for compute-sanitizer to check."""

from itertools import product

import torch
from torch import Tensor

import vapgn_ops as ops
from benchmarks.harness.options import make_parser
from vapgn_ops.compat.emd import emdModule
from vapgn_ops.testing import force_algorithm

FLOAT_DTYPES = torch.float32, torch.float64
# (batch, n, m): one block of small clouds, several groups of them, and the sweep's edges.
SMALL_SHAPES = [(1, 1, 1), (33, 31, 65), (2, 1025, 129)]
# The three block sorts, and the device-wide one with a gradient in global memory.
TREE_SHAPES = [(2, 31, 4096), (1, 300, 4097), (1, 300, 8193), (1, 3, 150_001), (1, 20_001, 33_000)]


def run_searches(x: Tensor, y: Tensor) -> None:
    lengths = [x.shape[1] // (1 + b % 2) for b in range(len(x))]
    few_queries = x[:, :40]
    outputs = [
        ops.chamfer_distance(x, y, x_lengths=lengths, metric="euclidean"),
        ops.chamfer_distance(x, y, single_directional=True, point_reduction="max"),
        ops.chamfer(x, y, metric="manhattan").y_dist,
        ops.knn(few_queries, y, 33).dist.nan_to_num(posinf=0),
        ops.knn(few_queries, y, 4, metric="manhattan", max_distance=1.0).dist.nan_to_num(posinf=0),
        ops.PointIndex(y).query(few_queries).dist,
        ops.pairwise_chamfer(few_queries[:2], y[:2]),
    ]
    torch.stack([output.sum() for output in outputs]).sum().backward()


def run_point_kernels(is_quick: bool) -> None:
    def make_clouds(batch: int, n: int, m: int, dim: int, dtype: torch.dtype) -> list[Tensor]:
        return [torch.randn(batch, size, dim, dtype=dtype, requires_grad=True) for size in (n, m)]

    for dtype in FLOAT_DTYPES:
        for shape, dim in product(SMALL_SHAPES, (2, 3, 5)):
            with force_algorithm("brute_force"):
                run_searches(*make_clouds(*shape, dim, dtype))
        ops.chamfer_distance(*make_clouds(0, 4, 4, 3, dtype))
        x, y = make_clouds(1, 270, 4000, 3, dtype)
        ops.knn(x[:, :5] * 1e30, y[:, :99] * 1e30, 3)  # squares that overflow float32
        with force_algorithm("bvh"):
            for shape in TREE_SHAPES[: 1 if is_quick else None]:
                run_searches(*make_clouds(*shape, 3, dtype))
            # Packets that exceed the work limit: inside a sphere, and inside half of a cloud.
            sphere = 1000 * torch.nn.functional.normalize(y.detach(), dim=2)
            ops.knn(x, sphere)
            sphere[:, ::2, 0] += 1e5
            ops.knn(x, sphere)


def run_sampling_kernels() -> None:
    """Each sampler, and each scan of a ball query with and without a BVH."""
    for dtype, dim in product(FLOAT_DTYPES, (3, 5)):
        for size in (129, 2049, 4097, 8193, 16385, 131_073)[: None if dim == 3 else 2]:
            points = torch.randn(2, size, dim, dtype=dtype)
            ops.sample_farthest_points(points, 8, lengths=[size, 5]).tolist()
        points = points[:, :1025]
        ops.sample_farthest_points(points * 1e30, 8).tolist()  # squares that overflow float32
        for algorithm, radius in product(("brute_force", "bvh"), (1.0, torch.inf)):
            with force_algorithm(algorithm):  # type: ignore[arg-type]
                ops.query_ball(points[:, :17], points, radius, 33, x_lengths=[17, 2]).index.tolist()


def run_mesh_kernels(is_quick: bool) -> None:
    # (points, faces): around a leaf and a block of leaves, wide packets, and three levels.
    shapes = [(1, 1), (33, 31), (257, 1025), (40_001, 33), (31, 33_000)]
    for (point_count, face_count), dtype in product(
        shapes[: 3 if is_quick else None], FLOAT_DTYPES
    ):
        points, vertices = (
            torch.randn(2, size, 3, dtype=dtype, requires_grad=True) for size in (point_count, 50)
        )
        faces = torch.randint(50, (2, face_count, 3))
        faces[1, face_count // 2 :] = -1
        lengths = [point_count, point_count // 2]
        ops.compute_point_mesh_distance(
            points, vertices, faces, lengths=lengths
        ).dist.sum().backward()
        ops.MeshIndex(vertices * 1e30, faces).query(points[:, :3])  # squares that overflow float32


def run_auction_kernels() -> None:
    """Each metric and precision, with the targets in shared and in global memory."""
    for dtype, (size, dim) in product(FLOAT_DTYPES, [(1, 3), (33, 3), (12_000, 3), (33, 5)]):
        x, y = torch.randn(2, 2, size, dim, dtype=dtype, requires_grad=True)
        lengths = [min(size, 33), 0]
        ops.compute_emd(x, y, lengths=lengths, tolerance=0.1).backward()
        ops.compute_emd(x, y, lengths=lengths, tolerance=0.1, metric="manhattan").item()
        emdModule()(x[:, :65], y[:, :65], 0.005, 3)[1].tolist()
    y = torch.randn(1025, 3)
    ops.compute_emd(y.flip(0), y).item()  # a full block, and float32 repeated in float64


def run_voxel_kernels() -> None:
    dtypes = *FLOAT_DTYPES, torch.float16, torch.bfloat16
    for size, dtype in product((1, 2047, 2049, 100_000), dtypes):
        logits = torch.randn(3, size, dtype=dtype, requires_grad=True)
        target = torch.rand(3, size) < 0.5
        loss = ops.voxel_bce(logits, target) + ops.voxel_bce(logits, target, reduction="none").sum()
        loss.backward()
        ops.voxel_iou(logits, target, threshold=[0.3, 0.5], from_logits=True).tolist()


def main() -> None:
    args = make_parser(__doc__).parse_args()
    torch.set_default_device(args.device)
    run_point_kernels(args.quick)
    run_sampling_kernels()
    run_mesh_kernels(args.quick)
    run_auction_kernels()
    run_voxel_kernels()


if __name__ == "__main__":
    main()
