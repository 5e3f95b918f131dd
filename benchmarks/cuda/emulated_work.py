"""Distances that the CUDA tree search evaluates per query, counted in the emulator.

Distances to boxes are included, and so are those that inactive lanes compute.
"""

from pathlib import Path

import torch

import vapgn_ops as ops
from benchmarks.harness import results
from benchmarks.harness.generator import CloudGenerator
from benchmarks.harness.options import make_parser
from tests.emulator import library
from vapgn_ops.testing import force_algorithm, force_backend


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--data", type=Path, help="a directory with meshes.tar.xz")
    args = parser.parse_args()
    emulator = library.load_fast_emulator().configure("forward")
    generator, rows = CloudGenerator(args.data), []
    for batch, size in [(1, 1000)] if args.quick else [(8, 16384), (1, 10**5), (1, 10**6)]:
        x, y = map(torch.from_numpy, generator.make_noisy_pair(batch, size, size))
        expected, initial_count = ops.chamfer(x, y), emulator.count_distance_evaluations()
        with force_backend(emulator.launcher), force_algorithm("bvh"):
            assert all(map(torch.equal, ops.chamfer(x, y), expected))
        per_query = (emulator.count_distance_evaluations() - initial_count) / (2 * batch * size)
        rows.append({"clouds": batch, "points": size, "evaluations": round(per_query)})
        print(rows[-1], flush=True)
    results.save_results(
        args.out, "emulated_work", "cpu", rows, surfaces="real" if args.data else "generated"
    )


if __name__ == "__main__":
    main()
