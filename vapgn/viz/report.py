"""An evaluation as one self-contained HTML file."""

import base64
import io
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from vapgn.evaluate import Evaluation
from vapgn.io.files import write_atomically
from vapgn.scores import Scores
from vapgn.training.metrics_log import read_metrics
from vapgn.viz.examples import draw_examples
from vapgn.viz.tables import get_evaluation_titles

_WORST_CASE_COUNT = 6
_CURVE_TITLES = {
    "loss": "training loss",
    "val_chamfer_l1": "validation Chamfer-L1",
    "val_iou": "validation IoU",
}


def write_report(evaluation: Evaluation, run: Path, path: Path) -> None:
    """`run` is the directory whose metrics give the training curves."""
    scores, summary = evaluation.scores, evaluation.summary()
    environment = jinja2.Environment(loader=jinja2.PackageLoader("vapgn.viz", ""), autoescape=True)
    page = environment.get_template("report.html").render(
        **summary,
        titles=get_evaluation_titles(summary),
        name=run.resolve().name,
        settings=asdict(evaluation.state.config) | {"step": evaluation.state.step},
        shape_counts=Counter(evaluation.store.shapes[row].category for row in set(scores.rows)),
        curves=_to_data_url(_draw_curves(read_metrics(run), scores)),
        typical=[_describe_case(evaluation, image) for image in find_median_images(scores)],
        worst=[_describe_case(evaluation, image) for image in find_worst_images(scores)],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary:
        temporary.write_text(page, "utf-8", "replace")


def find_median_images(scores: Scores) -> list[int]:
    """The index of each class's image with the median Chamfer-L1."""
    order = scores.metrics["chamfer_l1"].argsort()
    classes = (order[scores.categories[order] == name] for name in np.unique(scores.categories))
    return [images[len(images) // 2] for images in classes]


def find_worst_images(scores: Scores) -> list[int]:
    """The indices of the images with the highest Chamfer-L1, at most one per shape."""
    order = scores.metrics["chamfer_l1"].argsort()[::-1]
    _, first_indices = np.unique(scores.rows[order], return_index=True)
    return list(order[np.sort(first_indices)[:_WORST_CASE_COUNT]])


def _describe_case(evaluation: Evaluation, image: int) -> dict[str, Any]:
    store, scores = evaluation.store, evaluation.scores
    rows, views = scores.rows[[image]], scores.views[[image]]
    return {
        "shape": store.shapes[rows[0]],
        "view": views[0],
        "error": scores.metrics["chamfer_l1"][image],
        "plot": _to_data_url(
            draw_examples({"prediction": evaluation.model}, store, rows, views, transpose=True)
        ),
    }


def _draw_curves(log: list[dict[str, float]], scores: Scores) -> Figure:
    names = [name for name in _CURVE_TITLES if log and name in log[0]]
    figure = Figure((3.2 * (len(names) + 1), 2.8), dpi=110, layout="constrained")
    *curves, distribution = figure.subplots(1, len(names) + 1, squeeze=False)[0]
    for axes, name in zip(curves, names, strict=True):
        axes.plot([entry["step"] for entry in log], [entry[name] for entry in log], marker=".")
        axes.set(title=_CURVE_TITLES[name], xlabel="step")
    distribution.ecdf(scores.metrics["chamfer_l1"])
    distribution.set(title="fraction of images", xlabel="Chamfer-L1")
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    return figure


def _to_data_url(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
