"""The time of `compute_point_mesh_distance`, build included, beside the fastest installed peer."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec

import torch
from torch import Tensor

import vapgn_ops as ops
from benchmarks.harness.mesh_cases import Mesh, MeshGenerator
from benchmarks.harness.mesh_peers import MESH_PEERS
from benchmarks.harness.options import Options, parse_options
from benchmarks.harness.results import Row
from benchmarks.harness.runner import run_benchmark
from benchmarks.harness.timing import Workload, time_interleaved

MAX_ERROR = 1e-4  # relative, in the mean distance. A peer that is further off is not ranked


def time_on_cpu(search: Workload, budget_ms: float) -> tuple[object, float]:
    """The result and the least CPU time of all threads. fcpw and libigl ignore thread limits."""
    times: list[float] = []
    while sum(times) < budget_ms:
        start = time.process_time()
        result = search()
        times.append((time.process_time() - start) * 1e3)
    return result, min(times)


def time_search(search: Workload, options: Options) -> tuple[object, float]:
    if options.device == "cpu":
        return time_on_cpu(search, options.budget_ms)
    return search(), time_interleaved({"ms": search}, options.budget_ms)["ms"]


def measure_peers(
    inputs: tuple[Tensor, ...], expected: Tensor, options: Options
) -> dict[str, float]:
    """Each installed peer's time at its fastest setting whose distances agree with `expected`."""
    times: dict[str, float] = {}
    for peer in MESH_PEERS[options.device]:
        is_feasible = len(inputs[0]) * len(inputs[2]) <= peer.max_pair_count
        if not (is_feasible and options.includes_peer(peer.name) and find_spec(peer.module)):
            continue
        for search in peer.list_searches(*inputs):
            result, ms = time_search(search, options)
            error = (peer.get_distances(result) - expected).abs().mean() / expected.mean()
            if error <= MAX_ERROR:
                times[peer.name] = min(ms, times.get(peer.name, ms))
            else:
                print(f"{peer.name}'s distances differ from vapgn's by {error:.1e} of their mean")
    return times


def measure_case(
    generator: MeshGenerator, make_mesh: Callable[[], Mesh], distribution: str, options: Options
) -> Iterator[Row]:
    mesh = make_mesh()
    points = generator.make_queries(mesh, distribution, options.seed)
    inputs = tuple(torch.from_numpy(array).to(options.device) for array in (points, *mesh))
    search = partial(ops.compute_point_mesh_distance, *inputs, metric="euclidean")
    times = measure_peers(inputs, search().dist, options)
    row: Row = {"faces": len(mesh.faces), "ms": time_search(search, options)[1]}
    if times:
        baseline = min(times, key=times.__getitem__)
        row |= {"baseline": baseline, "baseline_ms": times[baseline]}
    yield row | {f"{name}_ms": ms for name, ms in times.items()}


def main() -> None:
    options = parse_options(__doc__)
    options = replace(options, threads=options.threads or [1])
    generator = MeshGenerator(options.data, options.quick)
    meshes = {name: cache(make_mesh) for name, make_mesh in generator.list_meshes().items()}
    measurements = {
        f"{name}, {distribution}": partial(
            measure_case, generator, make_mesh, distribution, options
        )
        for name, make_mesh in meshes.items()
        for distribution in ("near", "far")
    }
    run_benchmark("point_mesh", measurements, options)


if __name__ == "__main__":
    main()
