"""The options, scoring and result rows that the training experiments share."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from benchmarks.harness.results import RESULTS_DIRECTORY, Row, round_values, save_results
from vapgn.config import Split
from vapgn.data.holdout import exclude_trained_rows
from vapgn.data.store import Store
from vapgn.devices import get_default_device
from vapgn.model import VAPGN, Prediction
from vapgn.scores import TRUE_POINT_COUNT, Scores, compute_scores

_CONFIG_OPTIONS = "model", "image_size", "steps", "minutes", "batch_size", "pretrained"


def make_training_parser(description: str | None, *, has_steps: bool) -> argparse.ArgumentParser:
    """Runs last for --steps if `has_steps`, and otherwise for --minutes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="prepared data, with validation shapes")
    parser.add_argument("runs", type=Path, help="the directory for the runs, which resume")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--model", choices=["mobile", "full"], default="mobile")
    parser.add_argument("--image-size", type=int, default=128)
    parser.add_argument("--no-pretrained", dest="pretrained", action="store_false")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--jobs", type=int, default=1, help="parallel runs, which share the cores")
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY)
    if has_steps:
        parser.add_argument("--steps", type=int, required=True)
        parser.add_argument("--batch-size", type=int, default=32)
    else:
        parser.add_argument("--minutes", type=float, default=20)
    return parser


def get_config_fields(args: argparse.Namespace) -> dict[str, Any]:
    """The options that are fields of TrainConfig."""
    return {name: getattr(args, name) for name in _CONFIG_OPTIONS if name in args}


def save_experiment(args: argparse.Namespace, name: str, rows: list[Row]) -> None:
    metadata = {"split": args.split, "jobs": args.jobs, **get_config_fields(args)}
    save_results(args.out, name, get_default_device().type, rows, **metadata)


def select_unseen_rows(store: Store, split: Split) -> np.ndarray:
    """The rows of `split` that `evaluate` would score for a run that trained on `store`."""
    trained_shapes = store.read_identities(store.rows("train")).tolist()
    return exclude_trained_rows(store, store.rows(split), trained_shapes)


def summarize_scores(scores: Scores) -> Row:
    """The means over classes, and Chamfer-L1 over shapes and for each class."""
    means = {name: value.item() for name, value in scores.mean().items()}
    means["chamfer_l1_over_shapes"] = scores.metrics["chamfer_l1"].mean()
    classes = {name: m["chamfer_l1"].item() for name, m in scores.average_by_class().items()}
    return round_values(means) | {"classes": round_values(classes)}


def score_point_subset(model: VAPGN, indices: Tensor, store: Store, scores: Scores) -> float:
    """Chamfer-L1 of only the predicted points at `indices`, on the images of `scores`."""
    subset_scores = compute_scores(
        lambda images: Prediction(model(images).points[:, indices], None),
        store,
        rows=scores.rows[scores.views == 0],
        view_count=scores.views.max() + 1,
        point_count=TRUE_POINT_COUNT,
        iou_thresholds=[],
    )
    return float(subset_scores.mean()["chamfer_l1"])
