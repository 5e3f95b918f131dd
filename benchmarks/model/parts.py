"""An ablation of the `plus` recipe: trains without one part at a time, for equal steps."""

import argparse
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from joblib import Parallel, delayed
from torch import Tensor

import vapgn_ops as ops
from benchmarks.harness.results import Row, round_values
from benchmarks.model.experiment import (
    get_config_fields,
    make_training_parser,
    save_experiment,
    score_point_subset,
    select_unseen_rows,
    summarize_scores,
)
from benchmarks.model.tables import format_parts
from vapgn.config import TrainConfig
from vapgn.data.augment import augment
from vapgn.data.store import Store
from vapgn.model import SPARSE_POINT_COUNT, volume
from vapgn.scores import TRUE_POINT_COUNT, compute_scores
from vapgn.train import train
from vapgn.training import losses, recipes
from vapgn.training.checkpoint import load_checkpoint

SCORED_VIEW_COUNT = 8
TYPICAL_DISTANCE = 0.03
NO_VOXEL_TASK = "no voxel task"
UNWIDENED_RECIPE = replace(
    recipes.RECIPES["plus"], augment=partial(augment, max_width_scale=1, max_elevation_scale=1.14)
)
original_chamfer_distance = ops.chamfer_distance
original_volume_forward = volume.Volume.forward


def compute_squared_chamfer(x: Tensor, y: Tensor, metric: str) -> Tensor:
    """Scaled so that its gradient at TYPICAL_DISTANCE equals that of the Euclidean loss."""
    return original_chamfer_distance(x, y, metric="squared") / (2 * TYPICAL_DISTANCE)


def forward_without_pixels(
    self: volume.Volume, code: Tensor, features: Tensor, silhouettes: Tensor, *rest: Tensor
) -> tuple[Tensor, Tensor]:
    return original_volume_forward(self, code, 0 * features, 0 * silhouettes, *rest)


# Each patches through a module, since a worker gets only a copy of this script's other globals.
VARIANTS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "all of plus": nullcontext,
    "only 1024 points": lambda: patch.object(volume, "POINTS_PER_SEED", 2),
    "squared Chamfer": lambda: patch.object(ops, "chamfer_distance", compute_squared_chamfer),
    "no loss on the first 1024": lambda: patch.object(losses, "SPARSE_WEIGHT", 0),
    "no pixels in the volume": lambda: patch.object(
        volume.Volume, "forward", forward_without_pixels
    ),
    "no widening": lambda: patch.dict(recipes.RECIPES, plus=UNWIDENED_RECIPE),
    NO_VOXEL_TASK: nullcontext,
}


def train_and_score(args: argparse.Namespace, variant: str, config: TrainConfig) -> Row:
    run = args.runs / f"{variant.replace(' ', '-')}-seed{config.seed}"
    config = replace(config, voxel_weight=0) if variant == NO_VOXEL_TASK else config
    store = Store(args.data)
    with VARIANTS[variant]():
        train(args.data, run, config)
        model, state = load_checkpoint(run)
        rows, thresholds = select_unseen_rows(store, args.split), [state.iou_threshold]
        scores = compute_scores(model, store, rows, SCORED_VIEW_COUNT, TRUE_POINT_COUNT, thresholds)
        sparse_error = score_point_subset(model, torch.arange(SPARSE_POINT_COUNT), store, scores)
    row = {"variant": variant, "seed": config.seed, "first_1024": sparse_error}
    return round_values(row) | summarize_scores(scores)


def main(arguments: list[str] | None = None) -> None:
    parser = make_training_parser(__doc__, has_steps=True)
    parser.set_defaults(split="val")
    args = parser.parse_args(arguments)
    rows = Parallel(args.jobs)(
        delayed(train_and_score)(args, variant, TrainConfig(seed=seed, **get_config_fields(args)))
        for seed in range(args.seeds)
        for variant in VARIANTS
    )
    save_experiment(args, "parts", rows)
    print(format_parts(rows))


if __name__ == "__main__":
    main()
