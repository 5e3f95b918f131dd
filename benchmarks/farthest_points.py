"""The eager time of `sample_farthest_points` beside the fastest peer at its fastest setting."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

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

# (batch, points, samples)
CPU_CASES = {
    "64 of 1024": (1, 1024, 64),
    "512 of 2048": (1, 2048, 512),
    "2048 of 8192": (1, 8192, 2048),
    "4096 of 16,384": (1, 16384, 4096),
    "8192 of 100k": (1, 100_000, 8192),
    "16,384 of 1M": (1, 10**6, 16384),
}
CUDA_CASES = {
    "128 x 64 of 1024": (128, 1024, 64),
    "32 x 512 of 2048": (32, 2048, 512),
    "32 x 2048 of 8192": (32, 8192, 2048),
    "32 x 4096 of 16,384": (32, 16384, 4096),
    "8192 of 100k": (1, 100_000, 8192),
    "2048 of 1M": (1, 10**6, 2048),
}
CHECKED_SAMPLE_COUNT = 16
MAX_RADIUS_ERROR = 0.02  # rounding can decide a near tie differently, which changes later samples


def list_tree_heights(x: Tensor) -> list[int]:
    """The kd-tree heights to try: buckets of about 32 to 1000 points, or more in large clouds."""
    highest = min(x.shape[1].bit_length() - 6, 11)
    return sorted({max(highest - step, 1) for step in range(5)})


def list_fpsample_settings(module: Any, x: Tensor, k: int) -> list[Workload]:
    [cloud] = x.numpy()
    bucketed = partial(module.bucket_fps_kdline_sampling, cloud, k, start_idx=0)
    settings: list[Workload] = [partial(bucketed, height) for height in list_tree_heights(x)]
    if len(cloud) <= 16384:
        settings.append(partial(module.bucket_fps_kdtree_sampling, cloud, k, 0))
    if len(cloud) <= 2048:
        settings.append(partial(module.fps_sampling, cloud, k, 0))
    return settings


def list_quickfps_settings(module: Any, x: Tensor, k: int) -> list[Workload]:
    return [partial(module.sample_idx, x, k, height, 0) for height in list_tree_heights(x)]


def list_torch_fps_settings(module: Any, x: Tensor, k: int) -> list[Workload]:
    mask = torch.ones_like(x[..., 0], dtype=torch.bool)
    options = {"random_start": False, "validate": False, "assume_finite": True}
    return [partial(module.farthest_point_sampling, x, mask, k, **options)]


# For each device, each peer's module and the function that lists its settings.
PEERS: dict[str, dict[str, Callable[[Any, Tensor, int], list[Workload]]]] = {
    "cpu": {"fpsample": list_fpsample_settings, "torch_quickfps": list_quickfps_settings},
    "cuda": {
        "pointnet2_ops.pointnet2_utils": lambda m, x, k: [partial(m.furthest_point_sample, x, k)],
        "pytorch3d.ops": lambda m, x, k: [lambda: m.sample_farthest_points(x, K=k)[1]],
        "torch_fps": list_torch_fps_settings,
        "torchbvh": lambda m, x, k: [lambda: m.fps(x, k, mode="exact_bucketed").indices],
    },
}


def gather_samples(x: Tensor, rows: Tensor) -> Tensor:
    return x.take_along_dim(rows[..., None], dim=1)


def check_first_samples(x: Tensor, k: int) -> None:
    """Asserts that each is, to within rounding, the farthest from those before it."""
    rows = ops.sample_farthest_points(x, k)[:, :CHECKED_SAMPLE_COUNT]
    distances = torch.full_like(x[..., 0], torch.inf)
    for row in rows.split(1, dim=1):
        assert (distances.gather(1, row) >= (1 - 1e-5) * distances.amax(1, keepdim=True)).all()
        distances = distances.minimum((x - gather_samples(x, row)).square().sum(-1))


def is_exact(x: Tensor, result: Any) -> bool:
    """Whether a peer's samples cover `x` as closely as exact ones from the same first row do."""
    rows = torch.tensor(result.tolist(), device=x.device).view(len(x), -1)
    exact_rows = ops.sample_farthest_points(x, rows.shape[1], start=rows[:, 0])
    actual, expected = (
        ops.knn(x, gather_samples(x, samples), metric="euclidean").dist.amax(1).mean().item()
        for samples in (rows, exact_rows)
    )
    return abs(actual - expected) <= MAX_RADIUS_ERROR * expected


def collect_baselines(peers: dict[str, Any], x: Tensor, k: int) -> dict[str, Workload]:
    baselines: dict[str, Workload] = {}
    for module_name, module in peers.items():
        name, list_settings = module_name.partition(".")[0], PEERS[x.device.type][module_name]
        try:
            settings = list_settings(module, x, k)
            if is_exact(x, settings[-1]()):
                baselines |= {f"{name}:{i}": setting for i, setting in enumerate(settings)}
            else:
                print(f"{name}'s samples are not exact")
        except Exception as error:
            print(f"{name} failed: {error!r:.200}")
    return baselines


def measure_case(
    batch: int, size: int, k: int, peers: dict[str, Any], options: Options
) -> Iterator[Row]:
    generator = CloudGenerator.from_options(options)
    _, x = to_tensors(generator.make_noisy_pair(batch, 0, size), options.device)
    k = generator.scale_size(k) // 2 if options.quick else k
    check_first_samples(x, k)
    baselines = collect_baselines(peers, x, k)
    workload = partial(ops.sample_farthest_points, x, k)
    row = compare_with_fastest(workload, baselines, options.budget_ms)
    if baselines:
        row["baseline"] = row["baseline"].partition(":")[0]
    yield row


def main() -> None:
    options = parse_options(__doc__)
    peers = import_peers(PEERS[options.device], options)
    cases = CUDA_CASES if options.device == "cuda" else CPU_CASES
    measurements = {
        name: partial(measure_case, *case, peers, options) for name, case in cases.items()
    }
    run_benchmark("farthest_points", measurements, options)


if __name__ == "__main__":
    main()
