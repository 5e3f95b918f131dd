"""A query of a prebuilt `PointIndex`, beside `knn`, which builds its tree in every call."""

from collections.abc import Iterator
from functools import partial

import torch

import vapgn_ops as ops
from benchmarks.harness.cases import CloudGenerator, to_tensors
from benchmarks.harness.options import Options, parse_options
from benchmarks.harness.results import Row
from benchmarks.harness.runner import run_benchmark
from benchmarks.harness.workloads import compare_with_fastest


def measure_case(options: Options) -> Iterator[Row]:
    pair = CloudGenerator.from_options(options).make_noisy_pair(1, 1000, 10**6)
    x, y = to_tensors(pair, options.device)
    query, search = partial(ops.PointIndex(y).query, x, 1), partial(ops.knn, x, y)
    assert torch.equal(query().index, search().index)
    yield compare_with_fastest(query, {"knn": search}, options.budget_ms)


def main() -> None:
    options = parse_options(__doc__)
    run_benchmark("point_index", {"1000 queries of 1M": partial(measure_case, options)}, options)


if __name__ == "__main__":
    main()
