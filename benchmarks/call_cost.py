"""The fixed cost of a call: each op on 8 points, beside torch's `mse_loss` on the same tensors."""

from collections.abc import Iterator
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

import vapgn_ops as ops
from benchmarks.harness.options import Options, parse_options
from benchmarks.harness.results import Row
from benchmarks.harness.runner import run_benchmark
from benchmarks.harness.timing import Workload
from benchmarks.harness.workloads import Loss, compare_with_each, make_loss_workloads


@cache
def get_faces(device: torch.device) -> Tensor:
    return torch.arange(6, device=device).view(2, 3)


def compute_mesh_distances(x: Tensor, y: Tensor) -> Tensor:
    return ops.compute_point_mesh_distance(x, y, get_faces(x.device)).dist


CALLS: dict[str, Loss] = {
    "chamfer_distance": ops.chamfer_distance,
    "chamfer": lambda x, y: ops.chamfer(x, y).x_dist,
    "knn": lambda x, y: ops.knn(x, y, 2).dist,
    "query_ball": lambda x, y: ops.query_ball(x, y, 0.5, 2).dist,
    "sample_farthest_points": lambda x, _: ops.sample_farthest_points(x, 2),
    "compute_point_mesh_distance": compute_mesh_distances,
    "compute_emd": ops.compute_emd,
    "point_metrics": lambda x, y: ops.point_metrics(x, y).chamfer_l1,
    "pairwise_chamfer": ops.pairwise_chamfer,
    "voxel_bce": ops.voxel_bce,
    "voxel_iou": partial(ops.voxel_iou, from_logits=True),
}


def make_workloads(call: Loss, x: Tensor, y: Tensor) -> dict[str, Workload]:
    """The output's gradient is given, so that an unreduced op needs no second autograd node."""
    output = call(x.detach().requires_grad_(), y)
    workloads = make_loss_workloads(call, x, y, torch.ones_like(output))
    return workloads if output.requires_grad else {"forward_ms": workloads["forward_ms"]}


def measure_case(call: Loss, options: Options) -> Iterator[Row]:
    x, y = torch.rand(2, 1, 8, 3, device=options.device)
    workloads = {"vapgn": make_workloads(call, x, y), "mse_loss": make_workloads(mse_loss, x, y)}
    return compare_with_each(workloads, options.budget_ms)


def main() -> None:
    options = parse_options(__doc__)
    cases = {name: partial(measure_case, call, options) for name, call in CALLS.items()}
    run_benchmark("call_cost", cases, options)


if __name__ == "__main__":
    main()
