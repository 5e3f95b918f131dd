"""`compute_emd` beside POT and SciPy on a CPU, and beside the drop-in approximations on a GPU."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor

import vapgn_ops as ops
from benchmarks.harness.cases import CloudGenerator, to_tensors
from benchmarks.harness.memory import track_peak_memory
from benchmarks.harness.options import Options, parse_options
from benchmarks.harness.results import Row
from benchmarks.harness.runner import Measurement, run_benchmark
from benchmarks.harness.timing import measure_wall_time
from vapgn_ops.compat import emd, structural_losses

TOLERANCE = 1e-3
KINDS = "alike", "unlike", "collapsed", "zero-padded"
MAX_MATRIX_SIZE = 4096  # the peers and approxmatch store every cost
# Above this, SciPy is several times slower than POT on unlike and collapsed pairs.
MAX_SCIPY_DISTANT_SIZE = 1024
PAIRS_PER_CASE = 3


def make_clouds(kind: str, batch: int, size: int, options: Options) -> tuple[Tensor, Tensor]:
    generator = CloudGenerator.from_options(options)
    if kind in ("collapsed", "zero-padded"):
        return to_tensors(generator.make_degenerate_pair(kind, batch, size), options.device)
    x, y = to_tensors(generator.make_noisy_pair(batch + 1, size, size), options.device)
    return x[1:] if kind == "unlike" else x[:-1], y[:-1]


def solve_with_scipy(x: np.ndarray, y: np.ndarray) -> float:
    costs = cdist(x, y)
    return float(costs[linear_sum_assignment(costs)].mean())


def solve_with_pot(x: np.ndarray, y: np.ndarray) -> float:
    return float(import_module("ot").emd2([], [], cdist(x, y), numItermax=10**9))


def list_peers(kind: str, size: int, options: Options) -> dict[str, Callable[..., float]]:
    peers: dict[str, Callable[..., float]] = {}
    if size <= MAX_MATRIX_SIZE and options.includes_peer("pot") and find_spec("ot"):
        peers["pot"] = solve_with_pot
    max_scipy_size = MAX_SCIPY_DISTANT_SIZE if kind in ("unlike", "collapsed") else MAX_MATRIX_SIZE
    if size <= max_scipy_size and options.includes_peer("scipy"):
        peers["scipy"] = solve_with_scipy
    return peers


def measure_cpu_time(solve: Callable[..., float | Tensor], *clouds: object) -> tuple[float, float]:
    """The result of one call, and its milliseconds of CPU time."""
    start = time.thread_time()
    return float(solve(*clouds)), 1e3 * (time.thread_time() - start)


def measure_pair(kind: str, size: int, options: Options) -> Iterator[Row]:
    """The time of the first pair beside the peers, and the mean time of all pairs."""
    if torch.get_num_threads() > 1:  # no solver uses a second thread for one pair
        return
    xs, ys = make_clouds(kind, PAIRS_PER_CASE, size, options)
    solve = partial(ops.compute_emd, tolerance=TOLERANCE)
    solve(xs[0, :64], ys[0, :64])
    with track_peak_memory("cpu") as get_peak_megabytes:
        results, times = zip(*map(partial(measure_cpu_time, solve), xs, ys), strict=True)
        row: Row = {"kind": kind, "points": size, "ms": times[0], "peak_mb": get_peak_megabytes()}
    row["mean_ms"] = statistics.mean(times)
    x, y = xs[0].numpy(), ys[0].numpy()
    for name, solve_exactly in list_peers(kind, size, options).items():
        solve_exactly(x[:64], y[:64])
        optimum, row[f"{name}_ms"] = measure_cpu_time(solve_exactly, x, y)
        row["error"] = results[0] / optimum - 1
        assert -1e-6 <= row["error"] <= TOLERANCE, f"{name} gives {optimum}, not {results[0]}"
    yield row


def measure_batch(kind: str, batch: int, size: int, options: Options) -> Iterator[Row]:
    x, y = make_clouds(kind, batch, size, options)
    solve = partial(ops.compute_emd, tolerance=TOLERANCE, batch_reduction="none")
    distances = solve(x, y)
    assert distances.isfinite().all()
    torch.testing.assert_close(
        distances[:1].cpu(), solve(x[:1].cpu(), y[:1].cpu()), rtol=TOLERANCE, atol=0
    )
    workloads = {"ms": partial(solve, x, y)}
    if x.is_cuda:
        workloads["msn_ms"] = partial(emd.emdModule(), x, y, 0.005, 50)
    if x.is_cuda and size <= MAX_MATRIX_SIZE:
        workloads["approxmatch_ms"] = partial(structural_losses.match_cost, x, y)
    yield {column: measure_wall_time(call, options.budget_ms) for column, call in workloads.items()}


def list_cases(options: Options) -> dict[str, Measurement]:
    cases: dict[str, Measurement] = {}
    if options.device == "cuda":
        batches = [(kind, 32, size) for size in (2048, 1024, 8192) for kind in KINDS[:2]]
        batches += [(kind, 32, 2048) for kind in KINDS[2:]]
    else:
        batches = [("alike", 32, 2048)]
        pairs = [(kind, size) for size in (1024, 2048, 4096) for kind in KINDS]
        for kind, size in pairs + [(kind, 16384) for kind in KINDS[:3]]:
            cases[f"{size}, {kind}"] = partial(measure_pair, kind, size, options)
    for kind, batch, size in batches:
        cases[f"{batch} x {size}, {kind}"] = partial(measure_batch, kind, batch, size, options)
    return cases


def main() -> None:
    options = parse_options(__doc__)
    run_benchmark("emd", list_cases(options), options)


if __name__ == "__main__":
    main()
