"""`pairwise_chamfer` beside a loop that calls `chamfer_distance` for each row of the matrix."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import vapgn_ops as ops
from benchmarks.harness.cases import CloudGenerator, to_tensors
from benchmarks.harness.options import Options, parse_options
from benchmarks.harness.results import Row
from benchmarks.harness.runner import run_benchmark
from benchmarks.harness.workloads import compare_with_fastest


def compute_by_rows(xs: Tensor, ys: Tensor) -> Tensor:
    rows = [ops.chamfer_distance(x.expand_as(ys), ys, batch_reduction="none") for x in xs]
    return torch.stack(rows)


def measure_case(options: Options) -> Iterator[Row]:
    generator = CloudGenerator.from_options(options)
    pair = generator.make_noisy_pair(generator.scale_size(400), 2048, 2048)
    xs, ys = to_tensors(pair, options.device)[0].chunk(2)
    torch.testing.assert_close(ops.pairwise_chamfer(xs[:2], ys), compute_by_rows(xs[:2], ys))
    baselines = {"a loop of chamfer_distance": partial(compute_by_rows, xs, ys)}
    yield compare_with_fastest(partial(ops.pairwise_chamfer, xs, ys), baselines, options.budget_ms)


def main() -> None:
    options = parse_options(__doc__)
    run_benchmark("pairwise_chamfer", {"200 x 200 x 2048": partial(measure_case, options)}, options)


if __name__ == "__main__":
    main()
