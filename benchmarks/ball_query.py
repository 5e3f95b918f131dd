"""The eager time of `query_ball` beside the fastest peer at its fastest setting.

A kd-tree's k nearest within the radius also count as a peer. They are as many as `query_ball`
finds, and the same rows wherever a ball holds at most k.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import vapgn_ops as ops
from benchmarks.harness.cases import CloudGenerator, to_tensors
from benchmarks.harness.options import Options, parse_options
from benchmarks.harness.peers import import_peers
from benchmarks.harness.results import Row
from benchmarks.harness.runner import run_benchmark
from benchmarks.harness.timing import Workload
from benchmarks.harness.workloads import compare_with_fastest

K = 32
# (batch, queries, targets), and the radii. The first leaves most balls with fewer than K targets.
CPU_CASES = {
    "32 x 512 of 1024": ((32, 512, 1024), (0.05, 0.2)),
    "4 x 2048 of 16,384": ((4, 2048, 16384), (0.02, 0.05, 0.2)),
    "25,000 of 100k": ((1, 25_000, 100_000), (0.008, 0.02, 0.1)),
    "50,000 of 1M": ((1, 50_000, 10**6), (0.003,)),
}
CUDA_CASES = {
    "32 x 512 of 1024": ((32, 512, 1024), (0.05, 0.2)),
    "32 x 2048 of 16,384": ((32, 2048, 16384), (0.02, 0.05, 0.2)),
    "25,000 of 100k": ((1, 25_000, 100_000), (0.008, 0.02, 0.1)),
}
CHECKED_QUERY_COUNT = 16
MAX_MISMATCH_FRACTION = 1e-3  # rounding decides targets on a ball's surface

# One setting of a peer: its workload, and a function from that result to each query's hit count.
Setting = tuple[Workload, Callable[[Any], Any]]


def search_each_cloud(search: Callable[..., Any], x: Tensor, y: Tensor) -> list[Any]:
    """Calls search(queries, targets, thread_count). Threads share the clouds, or else one cloud."""
    thread_count = torch.get_num_threads()
    if len(x) == 1 or thread_count == 1:
        return [search(*pair, thread_count) for pair in zip(x.numpy(), y.numpy(), strict=True)]
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(search, x.numpy(), y.numpy(), [1] * len(x)))


def count_finite(distances: list[np.ndarray]) -> np.ndarray:
    return np.isfinite(distances).sum(-1)


def list_scipy_settings(module: Any, x: Tensor, y: Tensor, radius: float) -> list[Setting]:
    def search(leaf_size: int, finds_all: bool, queries: Any, targets: Any, workers: int) -> Any:
        tree = module.KDTree(targets, leaf_size, balanced_tree=False, compact_nodes=False)
        if finds_all:
            return tree.query_ball_point(queries, radius, workers=workers, return_sorted=True)
        return tree.query(queries, K, distance_upper_bound=radius, workers=workers)[0]

    def count_listed(lists: list[np.ndarray]) -> list[list[int]]:
        return [[min(len(rows), K) for rows in cloud] for cloud in lists]

    has_short_lists = y.shape[1] * radius**2 < 100  # otherwise listing every hit is far slower
    counters = {False: count_finite} | ({True: count_listed} if has_short_lists else {})
    return [
        (partial(search_each_cloud, partial(search, leaf_size, finds_all), x, y), count_hits)
        for finds_all, count_hits in counters.items()
        for leaf_size in (16, 32)
    ]


def list_pykdtree_settings(module: Any, x: Tensor, y: Tensor, radius: float) -> list[Setting]:
    def search(leaf_size: int, queries: Any, targets: Any, _: int) -> Any:
        tree = module.KDTree(targets, leaf_size)
        return tree.query(queries, K, distance_upper_bound=radius, sqr_dists=True)[0]

    return [
        (partial(search_each_cloud, partial(search, leaf_size), x, y), count_finite)
        for leaf_size in (16, 32)
    ]


def list_pytorch3d_settings(module: Any, x: Tensor, y: Tensor, radius: float) -> list[Setting]:
    search = partial(module.ball_query, x, y, K=K, radius=radius, return_nn=False)
    return [(search, lambda result: (result.idx >= 0).sum(-1))]


def list_pointnet2_settings(module: Any, x: Tensor, y: Tensor, radius: float) -> list[Setting]:
    def count_hits(rows: Tensor) -> Tensor:  # unused slots repeat the first hit, or are 0
        first = y.take_along_dim(rows[..., :1].long(), dim=1)
        return (rows.diff() > 0).sum(-1) + ((x - first).norm(dim=-1) < radius)

    return [(partial(module.ball_query, radius, K, y, x), count_hits)]


# For each device, each peer's module and the function that lists its settings.
PEERS = {
    "cpu": {
        "scipy.spatial": list_scipy_settings,
        "pykdtree.kdtree": list_pykdtree_settings,
        "pytorch3d.ops": list_pytorch3d_settings,
    },
    "cuda": {
        "pointnet2_ops.pointnet2_utils": list_pointnet2_settings,
        "pytorch3d.ops": list_pytorch3d_settings,
    },
}


def check_first_queries(x: Tensor, y: Tensor, radius: float, index: Tensor) -> None:
    for query, rows in zip(x[0, :CHECKED_QUERY_COUNT], index[0], strict=False):
        hits = ((y[0] - query).square().sum(-1) < radius**2).nonzero()[:K, 0]
        assert torch.equal(rows[rows >= 0], hits)


def collect_baselines(
    peers: dict[str, Any], x: Tensor, y: Tensor, radius: float, hit_counts: Tensor
) -> dict[str, Workload]:
    """Every setting of each peer that finds `hit_counts` neighbours for the queries."""
    baselines: dict[str, Workload] = {}
    for module_name, module in peers.items():
        name, list_settings = module_name.partition(".")[0], PEERS[x.device.type][module_name]
        try:
            settings = list_settings(module, x, y, radius)
            search, count_hits = settings[-1]
            mismatches = torch.as_tensor(count_hits(search()), device=x.device) != hit_counts
            if mismatches.float().mean() <= MAX_MISMATCH_FRACTION:
                baselines |= {f"{name}:{i}": setting[0] for i, setting in enumerate(settings)}
            else:
                print(f"{name} finds other numbers of hits for {mismatches.sum()} queries")
        except Exception as error:
            print(f"{name} failed: {error!r:.200}")
    return baselines


def measure_case(
    shape: tuple[int, int, int], radius: float, peers: dict[str, Any], options: Options
) -> Iterator[Row]:
    """The queries are points of the target cloud, as in PointNet++."""
    generator, (batch, query_count, size) = CloudGenerator.from_options(options), shape
    _, y = to_tensors(generator.make_noisy_pair(batch, 0, size), options.device)
    x = y[:, : generator.scale_size(query_count)].contiguous()
    workload = partial(ops.query_ball, x, y, radius, K)
    index = workload().index
    check_first_queries(x, y, radius, index)
    hit_counts = (index >= 0).sum(-1)
    baselines = collect_baselines(peers, x, y, radius, hit_counts)
    row = compare_with_fastest(workload, baselines, options.budget_ms)
    if baselines:
        row["baseline"] = row["baseline"].partition(":")[0]
    yield row | {"mean_hits": hit_counts.float().mean().item()}


def main() -> None:
    options = parse_options(__doc__)
    peers = import_peers(PEERS[options.device], options)
    cases = CUDA_CASES if options.device == "cuda" else CPU_CASES
    measurements = {
        f"{name}, radius {radius}": partial(measure_case, shape, radius, peers, options)
        for name, (shape, radii) in cases.items()
        for radius in radii
    }
    run_benchmark("ball_query", measurements, options)


if __name__ == "__main__":
    main()
