"""The wall time of `vapgn compare` on two directories, and that of a SciPy and trimesh script."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count

from benchmarks.harness.results import RESULTS_DIRECTORY, Row, round_values, save_results
from benchmarks.model.tables import format_compare_times
from vapgn.io.mesh_formats.ply import write_ply
from vapgn.synthetic.procedural import BUILDERS, generate_shape

CLOUD_POINT_COUNT = 16_384
PREDICTIONS = {"meshes": "meshes", "clouds": f"clouds of {CLOUD_POINT_COUNT:,} points"}


def write_pairs(directory: Path, pair_count: int) -> None:
    """A prediction is its reference with 64 times the faces, rescaled by 2% and with noise."""
    rng = np.random.default_rng(0)
    for index, category in zip(range(pair_count), cycle(BUILDERS)):
        reference = generate_shape(category, rng).to_trimesh()
        prediction = reference.subdivide().subdivide().subdivide()
        noise = rng.normal(0, 0.003, prediction.vertices.shape)
        prediction.vertices = prediction.vertices * rng.normal(1, 0.02, 3) + noise
        paths = [
            directory / name / category / f"{index}.ply" for name in ("references", *PREDICTIONS)
        ]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        reference.export(paths[0])
        prediction.export(paths[1])
        points = prediction.sample(CLOUD_POINT_COUNT, seed=index)
        write_ply(paths[2], np.asarray(points, np.float32))


def time_module(name: str, *arguments: object) -> tuple[Row, Any]:
    """The wall and CPU seconds of `python -m` with its workers, and the JSON that it printed."""
    start = os.times()
    output = subprocess.check_output([sys.executable, "-m", *map(str, arguments)])
    _, _, user, system, wall = np.subtract(os.times(), start)
    return {f"{name}_seconds": wall, f"{name}_cpu_seconds": user + system}, json.loads(output)


def measure_case(a: Path, b: Path) -> Row:
    script = "benchmarks.model.compare_baseline"
    baseline, (chamfer_l1, f_score, _) = time_module("baseline", script, a, b, cpu_count())
    sampled, results = time_module("sampled", "vapgn", "compare", a, b, "--json", "--sampled")
    means = results["mean_over_shapes"]
    actual = [means["chamfer_l1"], *means["f_score"]]
    np.testing.assert_allclose(actual, [chamfer_l1, f_score], rtol=0.01)
    triangles, _ = time_module("triangles", "vapgn", "compare", a, b, "--json")
    return baseline | sampled | triangles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_pairs(directory, args.pairs)
        rows = [
            {"predictions": label, "pairs": args.pairs, "cores": cpu_count()}
            | round_values(measure_case(directory / kind, directory / "references"))
            for kind, label in PREDICTIONS.items()
        ]
    print(format_compare_times(rows))
    save_results(args.out, "compare_directories", "cpu", rows)


if __name__ == "__main__":
    main()
