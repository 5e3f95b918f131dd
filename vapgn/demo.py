"""The shipped model on new shapes, then the whole pipeline on them, small enough for a laptop."""

import shutil
from pathlib import Path

import numpy as np

from vapgn import load_model
from vapgn.config import GenerateConfig, PrepareConfig, TrainConfig
from vapgn.console import print_status
from vapgn.data.manifest import MANIFEST
from vapgn.data.prepare import prepare
from vapgn.errors import UserError
from vapgn.evaluate import evaluate
from vapgn.generate import generate
from vapgn.geometry.camera import compute_camera_axes
from vapgn.geometry.render import render_mesh
from vapgn.io.files import list_visible_files
from vapgn.io.images import composite_on_white
from vapgn.predict import predict
from vapgn.synthetic.procedural import generate_shape
from vapgn.train import train
from vapgn.viz.examples import draw_examples
from vapgn.viz.report import write_report
from vapgn.viz.tables import print_evaluation

_CLASSES = "airplane", "car", "chair", "lamp", "table"
_SEED = 1000  # not one that the shipped model trained with
_PREPARE_CONFIG = PrepareConfig(views=8, points=10_000, split=(70, 10, 20))
_TRAIN_CONFIG = TrainConfig(model="mobile", image_size=96, batch_size=16, minutes=2)


def demo(out: Path, shapes_each: int = 60, training: TrainConfig = _TRAIN_CONFIG) -> Path:
    """Generate, prepare, train, evaluate and predict in `out`. Returns the final plot's path."""
    marker, data, run, plot_path = out / ".demo", out / "data", out / "run", out / "demo.png"
    if list_visible_files(out) and not marker.exists():
        raise UserError(f"{out} is not empty; choose a new --out")
    out.mkdir(parents=True, exist_ok=True)
    marker.touch()

    example = out / "example.png"
    _render_example(example)
    [cloud_path] = predict(None, [example], out / "shipped")
    print_status(
        f"The shipped model's cloud for {example}: {cloud_path}, drawn in "
        f"{cloud_path.with_suffix('.png')}\nNext, a new model trains on generated shapes."
    )

    if not (out / "meshes" / MANIFEST).exists():
        shutil.rmtree(out / "meshes", ignore_errors=True)  # an interrupted demo's
        generate(out / "meshes", GenerateConfig(shapes_each * len(_CLASSES), _CLASSES, _SEED))
    store = prepare(out / "meshes", data, _PREPARE_CONFIG)
    train(data, run, training)
    evaluation = evaluate(run, data)
    write_report(evaluation, run, out / "report.html")
    [cloud_path] = predict(run, [example], out / "predictions")
    rows = store.interleave_by_class(store.rows("test"))[: len(_CLASSES)]
    models = {"shipped model": load_model(), "new model": evaluation.model}
    draw_examples(models, store, rows).savefig(plot_path)

    print_evaluation(evaluation.summary())
    print_status(f"The new model's cloud: {cloud_path}\nThe report: {out / 'report.html'}")
    print_status(f"Input, both models' predictions and truth for unseen shapes: {plot_path}")
    return plot_path


def _render_example(path: Path) -> None:
    chair = generate_shape("chair", np.random.default_rng(_SEED))
    composite_on_white(render_mesh(chair, compute_camera_axes(35, 20), 512)).save(path)
