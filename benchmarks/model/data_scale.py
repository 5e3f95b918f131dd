"""Peak memory and speed of preparing and loading, for several copies of a directory of meshes."""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import results
from benchmarks.harness.results import Row


def get_peak_mb(who: int) -> float:
    return resource.getrusage(who).ru_maxrss * 1024 / 1e6


def measure_prepare(source: Path, data: Path) -> Row:
    from joblib.externals.loky import get_reusable_executor

    from vapgn.data.prepare import prepare

    start = time.perf_counter()
    shape_count = len(prepare(source, data).shapes)
    seconds = time.perf_counter() - start
    get_reusable_executor(reuse=True).shutdown()  # a worker's peak is known once it has exited
    return {
        "shapes": shape_count,
        "store_mb": sum(file.stat().st_size for file in data.iterdir()) / 1e6,
        "prepare_seconds": seconds,
        "prepare_peak_mb": get_peak_mb(resource.RUSAGE_SELF),
        "worker_peak_mb": get_peak_mb(resource.RUSAGE_CHILDREN),
    }


def measure_loading(source: Path, data: Path) -> Row:
    """Loads every training image once, on one core."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    import torch

    from vapgn.data.batches import iterate_training_batches
    from vapgn.data.store import Store

    store = Store(data)
    steps = len(store.rows("train")) * store.config.views // 32
    batches = iterate_training_batches(store, store.rows("train"), 32, 1024, 0, torch.device("cpu"))
    start = time.perf_counter()
    samples = sum(len(next(batches).images) for _ in range(steps))
    rate = samples / (time.perf_counter() - start)
    return {"samples_per_second": rate, "load_peak_mb": get_peak_mb(resource.RUSAGE_SELF)}


def run_in_subprocess(function: Callable[[Path, Path], Row], source: Path, data: Path) -> Row:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, source, data).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--out", type=Path, default=results.RESULTS_DIRECTORY)
    args = parser.parse_args()
    rows = []
    for copies in args.copies:
        with tempfile.TemporaryDirectory() as directory:
            source, data = Path(directory, "source"), Path(directory, "data")
            source.mkdir()
            for copy in range(copies):
                (source / str(copy)).symlink_to(args.meshes.resolve())
            row = run_in_subprocess(measure_prepare, source, data)
            row |= run_in_subprocess(measure_loading, source, data)
        rows.append({"copies": copies} | results.round_values(row))
        print(rows[-1], flush=True)
    results.save_results(args.out, "data_scale", "cpu", rows)


if __name__ == "__main__":
    main()
