"""Trains `photo` on synthetic shapes with and without the voxel task, for equal steps."""

import argparse
from pathlib import Path

from joblib import Parallel, delayed

from benchmarks.harness.results import Row
from benchmarks.model.experiment import (
    get_config_fields,
    make_training_parser,
    save_experiment,
    summarize_scores,
)
from benchmarks.model.tables import format_ablation
from vapgn.config import TrainConfig
from vapgn.evaluate import evaluate
from vapgn.train import train

VOXEL_WEIGHTS = 0, 20


def train_and_score(args: argparse.Namespace, config: TrainConfig) -> Row:
    run = args.runs / f"w{config.voxel_weight:g}-seed{config.seed}"
    train(args.synthetic, run, config)
    row = {"predictor": f"w = {config.voxel_weight:g}", "seed": config.seed}
    return row | summarize_scores(evaluate(run, args.data, args.split).scores)


def main(arguments: list[str] | None = None) -> None:
    parser = make_training_parser(__doc__, has_steps=True)
    parser.add_argument("--synthetic", type=Path, required=True, help="the data to train on")
    parser.set_defaults(split="val")
    args = parser.parse_args(arguments)
    fields = get_config_fields(args)
    rows = Parallel(args.jobs)(
        delayed(train_and_score)(
            args, TrainConfig(recipe="photo", voxel_weight=weight, seed=seed, **fields)
        )
        for seed in range(args.seeds)
        for weight in VOXEL_WEIGHTS
    )
    save_experiment(args, "voxel_task", rows)
    print(format_ablation(rows))


if __name__ == "__main__":
    main()
