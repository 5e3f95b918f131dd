"""Trained runs: their test scores, and the size, latency and accuracy of their ONNX files."""

import argparse
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from benchmarks.harness import results
from benchmarks.harness.timing import measure_wall_time
from benchmarks.model.experiment import summarize_scores
from vapgn.evaluate import Evaluation, evaluate
from vapgn.export import export
from vapgn.model import Prediction
from vapgn.predict import predict_points
from vapgn.scores import TRUE_POINT_COUNT, compute_scores
from vapgn.training.checkpoint import LAST, load_checkpoint


def measure_onnx(path: Path, evaluation: Evaluation) -> dict[str, float]:
    """Runs on one core. The latency is for one stored view, including preprocessing."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def predict(images: Tensor) -> Prediction:
        [points] = session.run(None, {"images": images.cpu().numpy()})
        return Prediction(torch.from_numpy(points).to(images.device), None)

    store, rows = evaluation.store, np.unique(evaluation.scores.rows)
    images = torch.tensor(store.images[rows, 0])
    difference = predict(images).points.numpy() - predict_points(evaluation.model, images.numpy())
    scores = compute_scores(predict, store, rows, store.config.views, TRUE_POINT_COUNT, [])
    return {
        "mb": path.stat().st_size / 1e6,
        "ms": measure_wall_time(lambda: predict(images[:1]), 1000),
        "largest_difference": float(np.abs(difference).max()),
        "chamfer_l1": scores.mean()["chamfer_l1"].item(),
    }


def measure_run(run: Path, evaluation: Evaluation) -> dict[str, Any]:
    last_state = load_checkpoint(run / LAST)[1]
    row = {
        "config": asdict(last_state.config),
        "steps": last_state.step,
        "seconds": round(last_state.seconds),
    }
    row |= summarize_scores(evaluation.scores)
    with tempfile.TemporaryDirectory() as directory:
        for name in "float32", "int8":
            export(run, path := Path(directory, "model.onnx"), int8=name == "int8")
            row[name] = results.round_values(measure_onnx(path, evaluation))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--out", type=Path, default=results.RESULTS_DIRECTORY)
    args = parser.parse_args()

    rows = []
    for run in args.runs:
        rows.append(measure_run(run, evaluate(run, args.data, args.split)))
        print(rows[-1], flush=True)
    results.save_results(args.out, "reconstruction", "cpu", rows, split=args.split)


if __name__ == "__main__":
    main()
