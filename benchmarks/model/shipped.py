"""Scores the shipped model on stored views, from other elevations and on photo-like views."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.harness.results import RESULTS_DIRECTORY, Row, round_values, save_results
from benchmarks.model.experiment import summarize_scores
from benchmarks.model.tables import format_shipped_latency, format_shipped_scores
from vapgn.config import EvaluateConfig
from vapgn.data.samples import OVERSAMPLING
from vapgn.data.sources import find_sources
from vapgn.data.store import Sample, Store
from vapgn.evaluate import Evaluation, evaluate
from vapgn.geometry.appearance import render_varied_view
from vapgn.geometry.camera import compute_camera_axes, sample_varied_cameras
from vapgn.geometry.mesh import Mesh
from vapgn.geometry.render import render_mesh
from vapgn.io.images import composite_on_white, pad_to_white_square
from vapgn.model import SPARSE_POINT_COUNT, VAPGN
from vapgn.scores import TRUE_POINT_COUNT, compute_scores
from vapgn.synthetic.procedural import generate_shape
from vapgn.training.checkpoint import SHIPPED_NAME
from vapgn.viz.examples import draw_examples

Renderer = Callable[[Mesh, float, int, np.random.Generator], Image.Image]
"""Renders a mesh from an azimuth, at a size."""


def render_at_any_elevation(
    mesh: Mesh, azimuth: float, size: int, rng: np.random.Generator
) -> Image.Image:
    return render_mesh(mesh, compute_camera_axes(azimuth, rng.uniform(5, 45)), size)


def render_like_training(
    mesh: Mesh, azimuth: float, size: int, rng: np.random.Generator
) -> Image.Image:
    [camera] = sample_varied_cameras(1, rng)
    return render_varied_view(mesh, np.r_[azimuth, camera[1:]], size, rng)


RENDERERS: dict[str, Renderer] = {
    "elevations of 5 to 45°": render_at_any_elevation,
    "`--varied-views`": render_like_training,
}


class RerenderedStore(Store):
    """Reads the stored shapes with new images, from the stored azimuths."""

    def __init__(self, directory: Path, meshes: dict[int, Mesh], render: Renderer) -> None:
        super().__init__(directory)
        self._meshes, self._render = meshes, render

    def read(self, rows: np.ndarray, views: np.ndarray, starts: np.ndarray, points: int) -> Sample:
        sample, size = super().read(rows, views, starts, points), self.config.image_size
        for index, (row, view) in enumerate(zip(rows, views, strict=True)):
            rng, azimuth = np.random.default_rng([row, view]), float(sample.cameras[index, 0])
            image = self._render(self._meshes[row], azimuth, round(size * OVERSAMPLING), rng)
            sample.images[index] = pad_to_white_square(image, size)
        return sample


def score_other_views(evaluation: Evaluation, source_directory: Path) -> list[Row]:
    store, rows = evaluation.store, np.unique(evaluation.scores.rows)
    sources = {source.name: source for source in find_sources(source_directory, store.config)}
    meshes = {row: sources[store.shapes[row].name].read_mesh() for row in rows}
    results = []
    for name, render in RENDERERS.items():
        scores = compute_scores(
            evaluation.model,
            RerenderedStore(store.directory, meshes, render),
            rows,
            store.config.views,
            TRUE_POINT_COUNT,
            [evaluation.state.iou_threshold],
        )
        results.append({"case": name} | summarize_scores(scores))
    return results


def time_prediction(model: VAPGN) -> list[Row]:
    """The median time of `predict_points` on one thread, from a file to the points."""
    torch.set_num_threads(1)
    chair, results = generate_shape("chair", np.random.default_rng(0)), []
    with tempfile.TemporaryDirectory() as directory:
        for size, suffix in (137, "png"), (512, "jpg"), (1024, "jpg"), (4000, "jpg"):
            path, seconds = Path(directory, f"chair.{suffix}"), []
            image = render_mesh(chair, compute_camera_axes(35, 20), min(size, 1024))
            composite_on_white(image).resize((size, size)).save(path)
            for _ in range(31):
                start = time.perf_counter()
                model.predict_points(path)
                seconds.append(time.perf_counter() - start)
            row = {
                "image": f"{suffix.upper()}, {size} x {size}",
                "ms": 1e3 * statistics.median(seconds),
            }
            results.append(round_values(row))
    return results


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("data", type=Path, help="`meshes`, prepared with the default settings")
    parser.add_argument("--run", type=Path, default=Path(SHIPPED_NAME))
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--picture", type=Path, help="draw the first shape of each class here")
    parser.add_argument("--only", default="", help="draw only shapes whose names contain this")
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY)
    args = parser.parse_args(arguments)

    dense = evaluate(args.run, args.data, args.split)
    sparse_config = EvaluateConfig(points=SPARSE_POINT_COUNT, true_points=dense.config.true_points)
    sparse = evaluate(args.run, args.data, args.split, sparse_config)
    rows = [
        {"case": "standard views"} | summarize_scores(dense.scores),
        {"case": "the same, of the first 1024 points"} | summarize_scores(sparse.scores),
        *score_other_views(dense, args.meshes),
    ]
    if args.picture:
        store, first_rows = dense.store, {}
        for row in np.unique(dense.scores.rows)[::-1]:
            if args.only in store.shapes[row].name:
                first_rows[store.shapes[row].category] = row
        pictured_rows = np.sort([*first_rows.values()])
        draw_examples({"prediction": dense.model}, store, pictured_rows).savefig(args.picture)
    latencies = time_prediction(dense.model.cpu())
    save_results(args.out, "shipped", "cpu", rows + latencies, split=args.split)
    print(format_shipped_scores(rows), format_shipped_latency(latencies), sep="\n\n")


if __name__ == "__main__":
    main()
