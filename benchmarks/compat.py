"""Each drop-in module with backward, beside `chamfer_distance`, at 32 x 2048 x 2048."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import vapgn_ops as ops
from benchmarks.harness.cases import CloudGenerator, to_tensors
from benchmarks.harness.options import parse_options
from benchmarks.harness.results import Row
from benchmarks.harness.runner import run_benchmark
from benchmarks.harness.workloads import Loss, compare_with_fastest, make_backward_workload
from vapgn_ops.compat import chamfer3d, chamferdist, chrdiller, dcd, kaolin, pointr, pytorch3d


def make_compat_losses(x: Tensor, y: Tensor) -> dict[str, Loss]:
    def sum_means(module: Callable[..., Any], x: Tensor, y: Tensor) -> Any:
        x_dist, y_dist, *_ = module(x, y)
        return x_dist.mean() + y_dist.mean()

    normals = {"x_normals": torch.randn_like(x), "y_normals": torch.randn_like(y)}
    lengths = [torch.full(c.shape[:1], c.shape[1], device=x.device) for c in (x, y)]
    return {
        "pytorch3d": lambda x, y: pytorch3d.chamfer_distance(x, y)[0],
        "pytorch3d, lengths and weights": lambda x, y: pytorch3d.chamfer_distance(
            x, y, lengths[0], lengths[1], weights=lengths[0].float()
        )[0],
        "pytorch3d, normals": lambda x, y: sum(pytorch3d.chamfer_distance(x, y, **normals)),  # type: ignore
        "kaolin": lambda x, y: kaolin.chamfer_distance(x, y).mean(),
        "chamfer3d": partial(sum_means, chamfer3d.chamfer_3DDist()),
        "chamferdist": partial(chamferdist.ChamferDistance(), bidirectional=True),
        "pointr L2": pointr.ChamferDistanceL2(),
        "pointr L1": pointr.ChamferDistanceL1(),
        "chrdiller": partial(sum_means, chrdiller.ChamferDistance()),
        "dcd": lambda x, y: dcd.calc_dcd(x, y)[0].mean(),
    }


def main() -> None:
    options = parse_options(__doc__)
    pair = CloudGenerator.from_options(options).make_noisy_pair(32, 2048, 2048)
    x, y = to_tensors(pair, options.device)
    baselines = {"chamfer_distance": make_backward_workload(ops.chamfer_distance, x, y)}

    def measure_case(loss: Loss) -> Iterator[Row]:
        yield compare_with_fastest(make_backward_workload(loss, x, y), baselines, options.budget_ms)

    cases = {name: partial(measure_case, loss) for name, loss in make_compat_losses(x, y).items()}
    run_benchmark("compat", cases, options)


if __name__ == "__main__":
    main()
