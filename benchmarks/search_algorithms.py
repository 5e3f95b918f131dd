"""Each search algorithm when forced, the automatic choice, and the backward pass alone.

On a GPU these are device times, from graph replays. On a CPU they are wall times.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

import vapgn_ops as ops
from benchmarks.harness.cases import CloudGenerator, Pair, to_tensors
from benchmarks.harness.options import Options, parse_options
from benchmarks.harness.results import Row
from benchmarks.harness.runner import run_benchmark
from benchmarks.harness.timing import measure_device_time, measure_wall_time, use_side_stream
from vapgn_ops.testing import Algorithm, force_algorithm

Search = Callable[[Tensor, Tensor], Tensor]
MAX_BRUTE_FORCE_PAIRS = {"cpu": 2e9, "cuda": 1e11}
MAX_TREE_DIM = 3
# (batch, points) on both sides of the size where the tree overtakes brute force.
CROSSOVER_SHAPES = (1, 8192), (1, 32768), (8, 4096), (8, 8192), (8, 16384), (128, 256), (128, 2048)


def measure_case(search: Search, make_pair: Callable[[], Pair], options: Options) -> Iterator[Row]:
    x, y = to_tensors(make_pair(), options.device)
    measure_time = (
        measure_device_time
        if x.is_cuda
        else partial(measure_wall_time, budget_ms=options.budget_ms)
    )
    algorithms: dict[str, Algorithm] = {"automatic_ms": "auto"}
    if len(x) * x.shape[1] * y.shape[1] <= MAX_BRUTE_FORCE_PAIRS[options.device]:
        algorithms["brute_force_ms"] = "brute_force"
    if x.shape[2] <= MAX_TREE_DIM:
        algorithms["tree_ms"] = "bvh"

    row, expected = {}, search(x, y)
    for column, algorithm in algorithms.items():
        with force_algorithm(algorithm):
            assert torch.equal(search(x, y), expected), f"{algorithm} changes the result"
            row[column] = measure_time(partial(search, x, y))

    leaf = x.detach().requires_grad_()
    output = search(leaf, y)
    grad_output = torch.ones_like(output)
    backward = partial(torch.autograd.grad, output, leaf, grad_output, retain_graph=True)
    yield row | {"backward_ms": measure_time(backward)}


def list_cases(generator: CloudGenerator) -> dict[str, tuple[Search, Callable[[], Pair]]]:
    def convert_pair(convert: Callable[[np.ndarray], np.ndarray]) -> Pair:
        x, y = make_training_pair()
        return convert(x), convert(y)

    def compute_knn_distances(k: int, x: Tensor, y: Tensor) -> Tensor:
        return ops.knn(x, y, k).dist

    loss = ops.chamfer_distance
    make_training_pair = partial(generator.make_noisy_pair, 32, 2048, 2048)
    variants = {
        "D = 2": partial(convert_pair, lambda cloud: cloud[..., :2].copy()),
        "D = 6": partial(generator.make_volume_pair, "normal", 32, 2048, 2048, 6),
        "float64": partial(convert_pair, lambda cloud: cloud.astype(np.float64)),
    }
    return {
        **{name: (loss, case.make_pair) for name, case in generator.list_chamfer_cases().items()},
        **{f"32 x 2048 x 2048, {name}": (loss, make) for name, make in variants.items()},
        "32 x 2048 x 2048, one direction": (
            partial(loss, single_directional=True),
            make_training_pair,
        ),
        **{
            f"{batch} x {n} x {n}": (loss, partial(generator.make_noisy_pair, batch, n, n))
            for batch, n in CROSSOVER_SHAPES
        },
        **{
            f"knn, {name}": (partial(compute_knn_distances, case.k), case.make_pair)
            for name, case in generator.list_knn_cases().items()
        },
    }


def main() -> None:
    options = parse_options(__doc__)
    if options.device == "cuda":
        use_side_stream()
    cases = list_cases(CloudGenerator.from_options(options))
    measurements = {name: partial(measure_case, *case, options) for name, case in cases.items()}
    run_benchmark("search_algorithms", measurements, options)


if __name__ == "__main__":
    main()
