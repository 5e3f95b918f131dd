"""Every public function on other dtypes, layouts and dimensions, beside torch or SciPy on a CPU."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

import vapgn_ops as ops
from benchmarks.compat import make_compat_losses
from benchmarks.harness.options import parse_options
from benchmarks.harness.results import Row
from benchmarks.harness.runner import run_benchmark
from benchmarks.harness.timing import Workload
from benchmarks.harness.workloads import compare_with_fastest, make_backward_workload
from benchmarks.voxel_iou import compute_torch_iou

# A name, vapgn's workload, and the baselines, of which the fastest counts.
BenchmarkCase = tuple[str, Workload, dict[str, Workload]]
# (x, y, p) to the nearest-neighbour distances of x and of y, in the p-norm.
DistanceFunction = Callable[..., list[Tensor]]

# The clouds' (batch, N, M) and the grids' (batch, side).
SHAPES = {"small": ((3, 170, 90), (3, 13)), "large": ((2, 70_000, 45_000), (5, 110))}
DTYPES = {"float64": torch.float64, "float16": torch.float16, "bfloat16": torch.bfloat16}
MAX_CDIST_PAIRS = 10**8  # above this the matrix takes gigabytes
MAX_KD_TREE_DIM = 8  # above this a query takes minutes


def build_kd_tree(cloud: Tensor) -> Any:
    return KDTree(cloud.detach().double(), balanced_tree=False)


def query_kd_tree(tree: Any, cloud: Tensor, k: int = 1, p: int = 2) -> Any:
    return tree.query(cloud.detach().double(), k, p=p, workers=torch.get_num_threads())


def compute_cdist_distances(x: Tensor, y: Tensor, p: int = 2) -> list[Tensor]:
    dtype = torch.promote_types(x.dtype, torch.float32)
    matrix = torch.cdist(x.to(dtype), y.to(dtype), p)
    return [matrix.min(-1).values, matrix.min(-2).values]


def compute_kd_tree_distances(x: Tensor, y: Tensor, p: int = 2) -> list[Tensor]:
    def compute_direction(queries: Tensor, targets: Tensor) -> Tensor:
        pairs = zip(queries, targets, strict=True)
        indices = np.stack([query_kd_tree(build_kd_tree(t), q, p=p)[1] for q, t in pairs])
        nearest = targets.take_along_dim(torch.from_numpy(indices)[..., None], 1)
        return (queries - nearest).norm(p, 2)

    return [compute_direction(x, y), compute_direction(y, x)]


def make_baselines(
    x: Tensor, y: Tensor, make_workload: Callable[[DistanceFunction], Workload]
) -> dict[str, Workload]:
    """A workload for each library that can process clouds of this shape."""
    baselines = {}
    if x[..., 0].numel() * y.shape[1] <= MAX_CDIST_PAIRS:
        baselines["torch.cdist"] = make_workload(compute_cdist_distances)
    if x.shape[2] <= MAX_KD_TREE_DIM:
        baselines["SciPy"] = make_workload(compute_kd_tree_distances)
    return baselines


def make_loss_baselines(
    x: Tensor, y: Tensor, p: int = 2, x_lengths: list[int] | None = None
) -> dict[str, Workload]:
    def compute_loss(compute_distances: DistanceFunction, x: Tensor, y: Tensor) -> Any:
        pairs = [(a[None, :n], b[None]) for a, b, n in zip(x, y, x_lengths or [], strict=False)]
        return sum(d.mean() for pair in pairs or [(x, y)] for d in compute_distances(*pair, p))

    return make_baselines(x, y, lambda f: make_backward_workload(partial(compute_loss, f), x, y))


def make_knn_baselines(x: Tensor, y: Tensor, k: int) -> dict[str, Workload]:
    workloads: dict[DistanceFunction, Workload] = {
        compute_cdist_distances: lambda: torch.cdist(x, y).topk(k, largest=False),
        compute_kd_tree_distances: lambda: [
            query_kd_tree(build_kd_tree(b), a, k) for a, b in zip(x, y, strict=True)
        ],
    }
    return make_baselines(x, y, workloads.__getitem__)


def compute_metrics(compute_distances: DistanceFunction, x: Tensor, y: Tensor) -> list[Tensor]:
    distances = compute_distances(x, y)
    means = [[d.mean(1), d.square().mean(1), (d <= 0.01).float().mean(1)] for d in distances]
    (accuracy, x_squares, precision), (completeness, y_squares, recall) = means
    f_score = 2 * precision * recall / (precision + recall)
    hausdorff = torch.maximum(*(d.amax(1) for d in distances))
    return [(accuracy + completeness) / 2, (x_squares + y_squares) / 2, f_score, hausdorff]


def iterate_cloud_cases(batch: int, n: int, m: int) -> Iterator[BenchmarkCase]:
    def make_clouds(dim: int = 3) -> tuple[Tensor, Tensor]:
        """Above three dimensions the search is quadratic, so those clouds are smaller."""
        sizes = (size if dim <= 3 else min(size, size // 20 + 200) for size in (n, m))
        x, y = (torch.randn(batch, size, dim) for size in sizes)
        return x, y

    x, y = make_clouds()
    inputs = {
        **{name: (x.to(dtype), y.to(dtype)) for name, dtype in DTYPES.items()},
        "strided": (x.mT.contiguous().mT, y.repeat(1, 1, 2)[..., ::2]),
        **{f"D = {dim}": make_clouds(dim) for dim in (1, 2, 6, 64, 512)},
    }
    for name, pair in inputs.items():
        workload = make_backward_workload(ops.chamfer_distance, *pair)
        yield f"loss, {name}", workload, make_loss_baselines(*pair)
    manhattan = partial(ops.chamfer_distance, metric="manhattan")
    yield "loss, Manhattan", make_backward_workload(manhattan, x, y), make_loss_baselines(x, y, 1)
    lengths = [n // (b + 2) + 1 for b in range(batch)]
    ragged = partial(ops.chamfer_distance, x_lengths=torch.tensor(lengths))
    workload = make_backward_workload(ragged, x, y)
    yield "loss, ragged", workload, make_loss_baselines(x, y, 2, lengths)
    for name, loss in make_compat_losses(x, y).items():
        yield f"compat {name}", make_backward_workload(loss, x, y), make_loss_baselines(x, y)

    yield "chamfer", partial(ops.chamfer, x, y), make_baselines(x, y, lambda f: partial(f, x, y))
    baselines = make_baselines(x, y, lambda f: partial(compute_metrics, f, x, y))
    yield "point_metrics", partial(ops.point_metrics, x, y), baselines
    for k, dim in (3, 2), (32, 3), (80, 3), (20, 6), (20, 64), (20, 512):
        pair = make_clouds(dim)
        yield f"knn, k = {k}, D = {dim}", partial(ops.knn, *pair, k), make_knn_baselines(*pair, k)
    baselines = {"SciPy": partial(query_kd_tree, build_kd_tree(y[0]), x[0])}
    yield "PointIndex.query", partial(ops.PointIndex(y[0]).query, x[0]), baselines
    xs, ys = (cloud.flatten(0, 1)[: len(cloud[0]) // 9 * 9].view(9, -1, 3) for cloud in (x, y))
    baselines = make_baselines(xs, ys, lambda f: lambda: [f(a.expand(9, -1, -1), ys) for a in xs])
    yield "pairwise_chamfer", partial(ops.pairwise_chamfer, xs, ys), baselines


def sum_torch_bce(logits: Tensor, target: Tensor, **options: Any) -> Tensor:
    return binary_cross_entropy_with_logits(logits, target.to(logits.dtype), **options).sum()


def iterate_voxel_cases(batch: int, side: int) -> Iterator[BenchmarkCase]:
    logits = torch.randn(batch, side, side, side)
    target = torch.rand_like(logits) < 0.2
    inputs = {
        **{name: (logits.to(dtype), target) for name, dtype in DTYPES.items()},
        "strided": (logits.transpose(1, 3), target.transpose(1, 3)),
    }
    for name, pair in inputs.items():
        baselines = {"torch": make_backward_workload(sum_torch_bce, *pair)}
        yield f"voxel_bce, {name}", make_backward_workload(ops.voxel_bce, *pair), baselines
        workload = partial(ops.voxel_iou, *pair, from_logits=True)
        yield f"voxel_iou, {name}", workload, {"torch": partial(compute_torch_iou, *pair)}
    options: Any = {"pos_weight": torch.tensor(3.0), "reduction": "none"}
    pair = logits, torch.rand_like(logits)
    yield (
        "voxel_bce, soft, weighted, unreduced",
        make_backward_workload(lambda x, t: ops.voxel_bce(x, t, **options).sum(), *pair),
        {"torch": make_backward_workload(partial(sum_torch_bce, **options), *pair)},
    )


def main() -> None:
    options = parse_options(__doc__)
    torch.manual_seed(options.seed)
    cases_by_size = {
        size: {
            name: (workload, baselines)
            for name, workload, baselines in (
                *iterate_cloud_cases(*cloud_shape),
                *iterate_voxel_cases(*grid_shape),
            )
        }
        for size, (cloud_shape, grid_shape) in SHAPES.items()
        if size == "small" or not options.quick
    }

    def measure_case(name: str) -> Iterator[Row]:
        for size, cases in cases_by_size.items():
            yield {"size": size} | compare_with_fastest(*cases[name], options.budget_ms / 5)

    measurements = {name: partial(measure_case, name) for name in cases_by_size["small"]}
    run_benchmark("input_variants", measurements, options)


if __name__ == "__main__":
    main()
