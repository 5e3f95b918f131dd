"""The paper's Table 4: trains at each voxel weight and seed, and scores those and the baselines."""

import argparse
from dataclasses import replace

from joblib import Parallel, delayed

from benchmarks.harness.results import Row, round_values
from benchmarks.model.baselines import create_retrieval_predictor, fit_constant_predictor
from benchmarks.model.experiment import (
    get_config_fields,
    make_training_parser,
    save_experiment,
    select_unseen_rows,
    summarize_scores,
)
from benchmarks.model.tables import format_ablation
from vapgn.config import TrainConfig
from vapgn.data.store import Store
from vapgn.evaluate import evaluate, validate
from vapgn.scores import TRUE_POINT_COUNT, compute_scores
from vapgn.train import train
from vapgn_ops.chamfer import Metric

VOXEL_WEIGHTS = 0, 10, 20
CONSTANT_BASELINES: dict[str, Metric] = {
    "one shape, squared loss": "squared",
    "one shape, Euclidean loss": "euclidean",
}
MAX_FITTING_STEPS = 1500


def train_and_score(args: argparse.Namespace, config: TrainConfig) -> Row:
    run = args.runs / f"w{config.voxel_weight:g}-seed{config.seed}"
    state = train(args.data, run, config)
    row = {
        "predictor": f"w = {config.voxel_weight:g}",
        "seed": config.seed,
        "val_chamfer_l1": state.best_chamfer_l1,
    }
    return round_values(row) | summarize_scores(evaluate(run, args.data, args.split).scores)


def score_baseline(args: argparse.Namespace, name: str, config: TrainConfig) -> Row:
    store = Store(args.data)
    if name in CONSTANT_BASELINES:
        step_count = min(args.steps, MAX_FITTING_STEPS)
        predict, view_count = fit_constant_predictor(store, CONSTANT_BASELINES[name], step_count), 1
    else:
        predict, view_count = create_retrieval_predictor(store, config), store.config.views
    *_, threshold = validate(predict, store, select_unseen_rows(store, "val"))
    rows = select_unseen_rows(store, args.split)
    scores = compute_scores(predict, store, rows, view_count, TRUE_POINT_COUNT, [threshold])
    return {"predictor": name} | summarize_scores(scores)


def main(arguments: list[str] | None = None) -> None:
    args = make_training_parser(__doc__, has_steps=True).parse_args(arguments)
    config = TrainConfig(recipe="paper", **get_config_fields(args))
    jobs = [
        delayed(train_and_score)(args, replace(config, voxel_weight=weight, seed=seed))
        for seed in range(args.seeds)
        for weight in VOXEL_WEIGHTS
    ]
    jobs += [delayed(score_baseline)(args, n, config) for n in (*CONSTANT_BASELINES, "retrieval")]
    rows = Parallel(args.jobs)(jobs)
    save_experiment(args, "ablation", rows)
    print(format_ablation(rows))


if __name__ == "__main__":
    main()
