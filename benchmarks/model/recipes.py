"""Compares the `plus` and `paper` recipes at equal training time."""

import argparse
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed

from benchmarks.harness.results import Row, round_values
from benchmarks.model.experiment import (
    get_config_fields,
    make_training_parser,
    save_experiment,
    score_point_subset,
    summarize_scores,
)
from benchmarks.model.tables import format_recipes
from vapgn.config import TrainConfig
from vapgn.data.store import Store
from vapgn.evaluate import evaluate
from vapgn.model import SPARSE_POINT_COUNT
from vapgn.train import train
from vapgn.training.checkpoint import load_checkpoint
from vapgn.training.metrics_log import read_metrics
from vapgn.viz.examples import draw_examples


def score_run(run: Path, args: argparse.Namespace) -> Row:
    evaluation, log = evaluate(run, args.data, args.split), read_metrics(run)
    model, config, scores = evaluation.model, evaluation.state.config, evaluation.scores
    row: Row = {"recipe": config.recipe, "seed": config.seed, "steps": log[-1]["step"]}
    row |= summarize_scores(scores)
    orders = {
        "first_1024": torch.arange(model.point_count),
        "random_1024": torch.randperm(model.point_count, generator=torch.manual_seed(0)),
    }
    for name, order in orders.items():
        row[name] = (
            score_point_subset(model, order[:SPARSE_POINT_COUNT], evaluation.store, scores)
            if model.point_count > SPARSE_POINT_COUNT
            else row["chamfer_l1"]
        )
    row["curve"] = [[entry["seconds"], round(entry["val_chamfer_l1"], 5)] for entry in log]
    return round_values(row)


def plot_predictions(args: argparse.Namespace) -> None:
    """Plots the first shape of each class, as each recipe's first seed predicts it."""
    store = Store(args.data)
    rows = np.array([row for row in store.rows(args.split) if args.only in store.shapes[row].name])
    class_count = len({store.shapes[row].category for row in rows})
    models = {
        recipe: load_checkpoint(args.runs / f"{recipe}-seed0")[0] for recipe in ("paper", "plus")
    }
    figure = draw_examples(models, store, store.interleave_by_class(rows)[:class_count])
    figure.savefig(args.picture)


def main(arguments: list[str] | None = None) -> None:
    parser = make_training_parser(__doc__, has_steps=False)
    parser.add_argument("--picture", type=Path, help="plot each class's first shape to this file")
    parser.add_argument("--only", default="", help="plot only shapes whose names contain this")
    args = parser.parse_args(arguments)

    fields = get_config_fields(args)
    runs = {
        args.runs / f"{recipe}-seed{seed}": TrainConfig(recipe=recipe, seed=seed, **fields)
        for seed in range(args.seeds)
        for recipe in ("paper", "plus")
    }
    Parallel(args.jobs)(delayed(train)(args.data, run, config) for run, config in runs.items())
    rows = [score_run(run, args) for run in runs]
    save_experiment(args, "recipes", rows)
    print(format_recipes(rows))
    if args.picture:
        plot_predictions(args)


if __name__ == "__main__":
    main()
