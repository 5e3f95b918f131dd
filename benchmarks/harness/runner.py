"""The main loop of a script that times an op."""

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping

import torch
from threadpoolctl import threadpool_limits

from benchmarks.harness.memory import retain_freed_memory
from benchmarks.harness.options import Options
from benchmarks.harness.results import Row, get_hardware, round_values, save_results

# Creates one case's inputs, times it, and returns its rows.
Measurement = Callable[[], Iterable[Row]]


def iterate_thread_counts(options: Options) -> Iterator[Row]:
    """Limits torch and every OpenMP library to each thread count in turn, and yields its column.

    A GPU is measured once, without that column.
    """
    if options.device == "cuda":
        yield {}
        return
    for thread_count in options.threads or ([1] if options.quick else [1, 2]):
        torch.set_num_threads(thread_count)
        with threadpool_limits(thread_count):
            yield {"threads": thread_count}


def run_benchmark(name: str, cases: Mapping[str, Measurement], options: Options) -> None:
    """Measures the selected cases, saving after each. A failing case does not stop the others.

    The file is <name>-cuda.json, or on a CPU is named for the SIMD level, as in <name>-avx2.json.
    """
    if unknown := [case for case in options.cases or [] if case not in cases]:
        sys.exit(f"--cases has {unknown}, but the cases are {list(cases)}")
    retain_freed_memory()
    backend = "cuda" if options.device == "cuda" else get_hardware("cpu")["simd"]
    metadata = {"surfaces": "real" if options.data else "generated", "seed": options.seed}
    rows, failed_cases = [], []
    for case in options.cases or cases:
        try:
            for thread_column in iterate_thread_counts(options):
                torch.manual_seed(options.seed)
                for row in cases[case]():
                    rows.append({"case": case} | thread_column | round_values(row))
                    print(*(f"{key}={value}" for key, value in rows[-1].items()), flush=True)
        except Exception:
            traceback.print_exc()
            failed_cases.append(case)
        save_results(options.out, name, backend, rows, **metadata)
    if failed_cases:
        sys.exit(f"failed cases: {failed_cases}")
