"""The eager time of `knn` beside the fastest installed peer at its fastest setting.

The CPU's cases are a grid of k and D. A GPU's are larger: batches of surfaces, and features.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from torch import Tensor

import vapgn_ops as ops
from benchmarks.harness.cases import CloudGenerator, KnnCase, to_tensors
from benchmarks.harness.options import Options, parse_options
from benchmarks.harness.peers import MAX_RELATIVE_ERROR, Peer, find_installed_peers
from benchmarks.harness.results import Row
from benchmarks.harness.runner import run_benchmark
from benchmarks.harness.timing import Workload, time_call
from benchmarks.harness.workloads import compare_with_fastest

MAX_SAMPLE_SLOWDOWN = 3


def drop_slow_peers(peers: Sequence[Peer], x: Tensor, y: Tensor, k: int) -> list[Peer]:
    """The CPU peers that are near the fastest on a sample. Some would take minutes on a case."""
    sample = x[:1, : max(1, x.shape[1] // 8)], y[:1], k
    times = {}
    for peer in (peer for peer in peers if peer.searches and peer.accepts(x, y)):
        with suppress(Exception):  # `collect_baselines` reports it
            times[peer.name] = time_call(partial(peer.searches[0], *sample))
    max_time = MAX_SAMPLE_SLOWDOWN * min(times.values(), default=0)
    return [peer for peer in peers if times.get(peer.name, 0) <= max_time]


def collect_baselines(peers: Sequence[Peer], x: Tensor, y: Tensor, k: int) -> dict[str, Workload]:
    """Every setting of each peer that can run the case and whose distances agree with `knn`."""
    expected = ops.knn(x, y, k).dist.double().sum().item()
    baselines: dict[str, Workload] = {}
    for peer in (peer for peer in peers if peer.searches and peer.accepts(x, y)):
        try:
            actual = peer.searches[0](x, y, k)[0].double().sum().item()
        except Exception as error:
            print(f"{peer.name} failed: {error!r:.200}")
            continue
        if abs(actual - expected) <= MAX_RELATIVE_ERROR * expected:
            for index, search in enumerate(peer.searches):
                baselines[f"{peer.name}:{index}"] = partial(search, x, y, k)
        else:
            print(f"{peer.name}'s distances sum to {actual}, and vapgn's to {expected}")
    return baselines


def measure_case(case: KnnCase, peers: Sequence[Peer], options: Options) -> Iterator[Row]:
    x, y = to_tensors(case.make_pair(), options.device)
    if x.is_cpu:
        peers = drop_slow_peers(peers, x, y, case.k)
    baselines = collect_baselines(peers, x, y, case.k)
    row = compare_with_fastest(partial(ops.knn, x, y, case.k), baselines, options.budget_ms)
    if baselines:
        row["baseline"] = row["baseline"].partition(":")[0]
    yield row


def main() -> None:
    options = parse_options(__doc__)
    peers = find_installed_peers(options)
    generator = CloudGenerator.from_options(options)
    cases = generator.list_knn_cases() if options.device == "cuda" else generator.list_knn_grid()
    measurements = {name: partial(measure_case, c, peers, options) for name, c in cases.items()}
    run_benchmark("knn", measurements, options)


if __name__ == "__main__":
    main()
