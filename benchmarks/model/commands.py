"""Each command's wall time from start to exit, and that of a SciPy script for `compare`."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from benchmarks.harness import results
from benchmarks.harness.timing import measure_wall_time, time_call
from vapgn.data.store import Store
from vapgn.io.mesh_formats.ply import write_ply

BASELINE_SCRIPT = """
import sys, trimesh
from scipy.spatial import KDTree
a, b = map(trimesh.load, sys.argv[1:])
a, b = (s.sample(100_000) if hasattr(s, "faces") else s.vertices for s in (a, b))
print(KDTree(b).query(a, workers=-1)[0].mean() + KDTree(a).query(b, workers=-1)[0].mean())
"""


def run_python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def run_vapgn(*arguments: object) -> None:
    run_python("-m", "vapgn", *arguments)


def write_file_pairs(directory: Path) -> dict[str, list[Path]]:
    rng, pairs = np.random.default_rng(0), {}
    for count in 5000, 3_000_000:
        paths = pairs[f"{count:,} points"] = [directory / f"{count}{side}.ply" for side in "ab"]
        for path in paths:
            write_ply(path, rng.standard_normal((count, 3), np.float32))
    paths = pairs["meshes of 330,000 faces"] = [directory / "a.obj", directory / "b.stl"]
    for path, radius in zip(paths, (1, 1.02), strict=True):
        trimesh.creation.icosphere(7, radius).export(path)
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=results.RESULTS_DIRECTORY)
    args = parser.parse_args()

    import_script = (
        "import time, torch; t = time.perf_counter(); import vapgn_ops;"
        "print(1e3 * (time.perf_counter() - t))"
    )
    import_times = [
        float(subprocess.check_output([sys.executable, "-c", import_script])) for _ in range(3)
    ]
    times = {
        "`import vapgn_ops`, after torch": {"ms": float(np.median(import_times))},
        "`vapgn --help`": {"ms": measure_wall_time(partial(run_vapgn, "--help"))},
    }
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for label, paths in write_file_pairs(directory).items():
            times[f"`vapgn compare`, {label}"] = {
                "ms": measure_wall_time(partial(run_vapgn, "compare", *paths)),
                "baseline_ms": measure_wall_time(
                    partial(run_python, "-c", BASELINE_SCRIPT, *paths)
                ),
            }
        (photos := directory / "photos").mkdir()
        for view, image in enumerate(Store(args.data).images[0, :20]):
            Image.fromarray(image).resize((4000, 3000)).save(photos / f"{view}.jpg")
        commands = {
            "`vapgn predict`, a 12 MP photo": ("predict", photos / "0.jpg", "--out", directory),
            "`vapgn predict`, 20 of them": ("predict", photos, "--out", directory),
            "`vapgn evaluate --split val`": (
                *("evaluate", args.data, "--split", "val", "--report", directory / "a.html"),
            ),
            "`vapgn export`": ("export", "--out", directory / "a.onnx"),
        }
        for label, (command, *options) in commands.items():
            times[label] = {"ms": time_call(partial(run_vapgn, command, args.run, *options))}
    rows = [{"command": label} | results.round_values(columns) for label, columns in times.items()]
    print(*rows, sep="\n")
    results.save_results(args.out, "commands", "cpu", rows)


if __name__ == "__main__":
    main()
